//! Whether a job fits the limits on descriptors, threads and memory.

use std::fs;

use nearwire::internals::cgroup;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::getuid;

use super::finding::Finding;
use super::{read_number, shared_memory};
use crate::units::bytes;
use nearwire::internals::available_memory;

/// An endpoint's own descriptors, those of handshakes under way, and a few for the program.
const SPARE_DESCRIPTORS: u64 = 32;
/// The program's thread, and its endpoint's.
const THREADS_A_RANK: u64 = 2;

fn limit(resource: Resource) -> (u64, u64) {
    getrlimit(resource).unwrap_or((RLIM_INFINITY, RLIM_INFINITY))
}

pub fn descriptors(ranks: u64) -> Finding {
    let (need, (soft, hard)) = (ranks - 1 + SPARE_DESCRIPTORS, limit(Resource::RLIMIT_NOFILE));
    let state = format!("the limit is {soft}; each of {ranks} ranks needs {need}");
    let enough = need.next_power_of_two().max(1024);
    if soft >= need {
        Finding::ok(state)
    } else if hard >= need {
        Finding::failure(state).fix(format!("ulimit -n {}", enough.min(hard)))
    } else {
        Finding::failure(format!("{state}, and the hard limit is {hard}"))
            .fix(format!("as root: ulimit -n {enough}"))
            .fix(format!("Docker: docker run --ulimit nofile={enough}"))
            .fix(format!("systemd: LimitNOFILE={enough}"))
    }
}

pub fn threads(ranks: u64) -> Finding {
    let need = ranks * THREADS_A_RANK;
    // Each is a limit's name, its value, how much of it is in use, and the commands that would raise it.
    let mut limits: Vec<(&str, u64, u64, &[&str])> = Vec::new();
    let of_user = limit(Resource::RLIMIT_NPROC).0;
    if of_user != RLIM_INFINITY && !getuid().is_root() {
        limits.push(("the user's limit", of_user, threads_of_user(), &["ulimit -u "]));
    }
    if let Some((most, used)) = cgroup::pids() {
        limits.push(("the cgroup's limit", most, used, &["Docker: docker run --pids-limit=", "systemd: TasksMax="]));
    }
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let running = load.split(['/', ' ']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0);
    for (name, fix) in [("threads-max", &["sysctl kernel.threads-max="]), ("pid_max", &["sysctl kernel.pid_max="])] {
        limits.extend(read_number(format!("/proc/sys/kernel/{name}")).map(|most| (name, most, running, &fix[..])));
    }

    let started = std::thread::Builder::new().spawn(|| ()).map(|thread| drop(thread.join()));
    let Some((name, most, used, fixes)) =
        limits.into_iter().min_by_key(|&(_, most, used, _)| most.saturating_sub(used))
    else {
        return match started {
            Ok(()) => Finding::ok("started one, and found no limit"),
            Err(error) => Finding::failure(format!("cannot start one: {error}")).fix("ulimit -u unlimited"),
        };
    };
    let state = format!("{name} is {most}, with {used} in use; {ranks} ranks need {need}");
    let failure = match started {
        Ok(()) if used + need <= most => return Finding::ok(state),
        Ok(()) => Finding::failure(state),
        Err(error) => Finding::failure(format!("cannot start one: {error}\n{state}")),
    };
    fixes.iter().fold(failure, |finding, fix| finding.fix(format!("{fix}{}", (2 * (used + need)).next_power_of_two())))
}

fn threads_of_user() -> u64 {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = processes.filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit());
    let statuses = processes.filter_map(|entry| fs::read_to_string(entry.path().join("status")).ok());
    let own = statuses.filter(|status| field(status, "Uid:") == Some(getuid().as_raw().into()));
    own.filter_map(|status| field(&status, "Threads:")).sum()
}

/// Pools take memory only when they are used, and stop short of what is free. So no limit is a fault.
pub fn shared_buffers(ranks: u64, pool_limit: u64) -> Finding {
    let most = pool_limit.saturating_mul(ranks);
    let in_cgroup = cgroup::memory().map(|(most, used)| most.saturating_sub(used));
    let state = format!("a pool may grow to {}, and those of {ranks} ranks to {}", bytes(pool_limit), bytes(most));
    match in_cgroup.into_iter().chain(available_memory()).min().filter(|&free| free < most) {
        Some(free) => Finding::ok(format!(
            "{state}\nonly {} is free, so they would stop short of that; NEARWIRE_POOL_LIMIT keeps room for the programs",
            bytes(free)
        )),
        None => Finding::ok(state),
    }
}

pub fn memory(ranks: u64) -> Finding {
    let need = shared_memory::needed(ranks);
    let wanted = format!("{ranks} ranks share up to {}, besides their own", bytes(need));
    let available = available_memory();
    let in_cgroup = cgroup::memory().map(|(most, used)| (most, most.saturating_sub(used)));
    let in_cgroup = in_cgroup.filter(|&(_, free)| free < available.unwrap_or(u64::MAX));
    let state = |most, free| format!("the cgroup has {} free of a limit of {}; {wanted}", bytes(free), bytes(most));
    let used = in_cgroup.map_or(0, |(most, free)| most - free);
    let enough = (used + 2 * need).next_power_of_two().max(256 << 20) >> 20;
    let address_space = limit(Resource::RLIMIT_AS).0;
    match (in_cgroup, available) {
        (Some((most, free)), _) if free < need => Finding::failure(state(most, free))
            .fix(format!("Docker: docker run --memory={enough}m"))
            .fix(format!("Kubernetes: resources: {{limits: {{memory: {enough}Mi}}}}")),
        (_, Some(free)) if free < need => {
            Finding::failure(format!("{} is available; {wanted}", bytes(free))).fix("spread the ranks over more nodes")
        }
        // A rank maps its own share and its peers' shares for it.
        _ if address_space < 2 * need / ranks + (64 << 20) => {
            Finding::warning(format!("a process may map only {}; {wanted}", bytes(address_space)))
                .fix("ulimit -v unlimited")
        }
        (Some((most, free)), _) => Finding::ok(state(most, free)),
        (None, Some(free)) => Finding::ok(format!("{} is available; {wanted}", bytes(free))),
        (None, None) => {
            Finding::warning(format!("/proc/meminfo cannot be read; {wanted}")).fix("mount -t proc proc /proc")
        }
    }
}

pub fn locked_memory() -> Finding {
    const COMFORTABLE: u64 = 64 << 20;
    match limit(Resource::RLIMIT_MEMLOCK).0 {
        RLIM_INFINITY => Finding::ok("no limit"),
        most if !super::has_rdma_device() => {
            Finding::ok(format!("the limit is {}; only RDMA locks memory, and there is no device", bytes(most)))
        }
        _ if nearwire::internals::locked_memory_limit() == usize::MAX => Finding::ok("no limit, under CAP_IPC_LOCK"),
        most if most >= COMFORTABLE => Finding::ok(format!("the limit is {}", bytes(most))),
        most => Finding::warning(format!("the limit is {}, and RDMA locks the memory that it moves", bytes(most)))
            .fix("ulimit -l unlimited")
            .fix("Docker: docker run --ulimit memlock=-1")
            .fix("Kubernetes: add IPC_LOCK to the container's securityContext.capabilities"),
    }
}

/// The first number on the line that starts with `name`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
