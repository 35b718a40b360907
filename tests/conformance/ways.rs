//! The routes, and the settings that change how a route moves bytes.

use std::{env, time::Duration};

use nearwire::RouteKind;
use nearwire_testbed::{DEADLINE, Spawn, seccomp::Verdict};

pub struct Way {
    pub name: &'static str,
    pub kind: RouteKind,
    settings: &'static [(&'static str, &'static str)],
}

const WAYS: &[Way] = &[
    Way { name: "shm", kind: RouteKind::ShmFile, settings: &[] },
    Way { name: "memfd", kind: RouteKind::Memfd, settings: &[("NEARWIRE_SHM_DIR", "none")] },
    Way { name: "shm-copy", kind: RouteKind::ShmFile, settings: &[("NEARWIRE_CROSS_MEMORY", "off")] },
    Way { name: "shm-checksum", kind: RouteKind::ShmFile, settings: &[("NEARWIRE_CHECKSUM", "on")] },
    Way { name: "tcp", kind: RouteKind::Tcp, settings: &[] },
    Way { name: "tcp-checksum", kind: RouteKind::Tcp, settings: &[("NEARWIRE_CHECKSUM", "on")] },
    Way { name: "tcp-encrypted", kind: RouteKind::Tcp, settings: &[("NEARWIRE_ENCRYPT", "on")] },
    Way { name: "tcp-resumable", kind: RouteKind::Tcp, settings: &[("NEARWIRE_RESUME", "30s")] },
    Way { name: "rdma", kind: RouteKind::Rdma, settings: &[] },
    Way { name: "rdma-checksum", kind: RouteKind::Rdma, settings: &[("NEARWIRE_CHECKSUM", "on")] },
];

impl Way {
    pub fn named(name: &str) -> &'static Self {
        WAYS.iter().find(|way| way.name == name).unwrap_or_else(|| {
            let names: Vec<_> = WAYS.iter().map(|way| way.name).collect();
            panic!("NEARWIRE_TEST_ROUTES takes a list out of {}, not {name:?}", names.join(", "))
        })
    }

    pub fn chosen() -> Vec<&'static Self> {
        match env::var("NEARWIRE_TEST_ROUTES") {
            Ok(list) if !list.is_empty() => list.split(',').map(|name| Self::named(name.trim())).collect(),
            _ => WAYS.iter().filter(|way| way.kind != RouteKind::Rdma).collect(),
        }
    }

    /// Whether a receiver may read its sender's memory.
    pub fn crosses_memory(&self) -> bool {
        matches!(self.kind, RouteKind::ShmFile | RouteKind::Memfd) && self.name != "shm-copy" && !is_under_qemu_user()
    }

    /// Whether shared buffers are read in place.
    pub fn lends_buffers(&self) -> bool {
        matches!(self.kind, RouteKind::ShmFile | RouteKind::Memfd) && self.name != "shm-checksum"
    }

    /// A rank that can take this route and no other.
    pub fn spawn(&self, role: &str) -> Spawn {
        let transport = self.kind.transport().expect("a route between processes");
        let mut spawn = Spawn::new(format!("{role}/{}", self.name))
            .deadline(patience())
            .env("RUST_BACKTRACE", "0")
            .env("NEARWIRE_ROUTES", transport.to_string())
            .env("NEARWIRE_TEST_WAY", self.name)
            .env("NEARWIRE_TEST_BRIEF", if is_brief() { "1" } else { "0" });
        if !self.crosses_memory() && !is_under_qemu_user() {
            spawn = spawn.seccomp(libc::SYS_process_vm_readv, Verdict::Kill);
        }
        self.settings.iter().fold(spawn, |spawn, (name, value)| spawn.env(name, value))
    }

    /// The way of the rank that calls this.
    pub fn of_this_rank() -> &'static Self {
        Self::named(&env::var("NEARWIRE_TEST_WAY").expect("a rank that `spawn` made"))
    }
}

/// That has neither `process_vm_readv` nor seccomp. `tools/emulate-aarch64` sets the variable, and ranks inherit it.
fn is_under_qemu_user() -> bool {
    cfg!(target_arch = "aarch64") && env::var_os("QEMU_LD_PREFIX").is_some()
}

pub fn is_brief() -> bool {
    env::var_os("NEARWIRE_TEST_BRIEF").is_some_and(|value| value == "1")
}

/// Ranks inherit the variable.
pub fn wants_all_cases() -> bool {
    env::var_os("TEST_ALL_CASES").is_some_and(|value| value == "1")
}

/// How long any one step of a test may take.
pub fn patience() -> Duration {
    if is_brief() || wants_all_cases() { 5 * DEADLINE } else { DEADLINE }
}

/// `full`, or a tenth of it in a brief run.
pub fn scaled(full: usize) -> usize {
    if is_brief() { full.div_ceil(10) } else { full }
}
