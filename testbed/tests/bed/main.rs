//! The test bed's own tests: each condition that it claims to make is really there.

mod cgroups;
mod networks;
mod nodes;
mod ranks;

/// Whether `pid` has ended. A zombie has: whoever inherits an orphan may be slow to reap it.
fn has_ended(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}
