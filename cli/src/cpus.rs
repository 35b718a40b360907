//! Which CPUs to bind processes to.

use std::collections::HashMap;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// The CPUs that this process may use: one of each core first, and then their hardware-thread siblings.
pub fn allowed() -> Result<Vec<usize>> {
    let set = sched_getaffinity(Pid::this()).context("cannot learn which CPUs this process may use")?;
    let cpus = (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true));
    Ok(cores_first(cpus, |cpu| {
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
            .unwrap_or_else(|_| cpu.to_string())
    }))
}

/// The `index`th run of `count` CPUs, starting over when they run out.
pub fn share(cpus: &[usize], index: usize, count: usize) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    for at in index * count..(index + 1) * count {
        set.set(cpus[at % cpus.len()])?;
    }
    Ok(set)
}

/// Binds this thread, and those that it starts later, to one CPU.
pub fn pin(cpu: usize) -> Result<()> {
    sched_setaffinity(Pid::this(), &share(&[cpu], 0, 1)?).with_context(|| format!("cannot bind to CPU {cpu}"))
}

fn cores_first(cpus: impl Iterator<Item = usize>, core_of: impl Fn(usize) -> String) -> Vec<usize> {
    let mut threads_seen = HashMap::new();
    let mut ranked: Vec<_> =
        cpus.map(|cpu| (*threads_seen.entry(core_of(cpu)).and_modify(|seen| *seen += 1).or_insert(0), cpu)).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, cpu)| cpu).collect()
}

#[test]
fn siblings_come_after_every_core() {
    assert_eq!(cores_first(0..6, |cpu| (cpu / 2).to_string()), [0, 2, 4, 1, 3, 5]);
    assert_eq!(cores_first(0..6, |cpu| (cpu % 3).to_string()), [0, 1, 2, 3, 4, 5]);
}
