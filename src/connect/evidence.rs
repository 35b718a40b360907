//! What can be said of a peer's death beyond the fact. No cause is given without evidence.

use std::{cell::RefCell, os::unix::process::ExitStatusExt, process::ExitStatus, sync::Arc};

use nix::sys::signal::Signal;

use crate::{
    Error, ErrorKind,
    log::Size,
    sys::{
        Moment, Socket,
        cgroup::{Group, Membership, Memory},
        process::{Process, status_once_reaped},
    },
};

/// What must be noted about a local peer while it lives.
pub(crate) struct PeerProcess {
    process: Process,
    /// Its memory cgroup, and how many kills that had counted.
    group: Option<(Arc<Group>, u64)>,
}

/// Makes each [`PeerProcess`]. Peers of one cgroup that connect together, as the ranks of a job do, share one count of its kills.
#[derive(Default)]
pub(super) struct PeerProcesses(RefCell<Option<Count>>);

struct Count {
    membership: Membership,
    taken: Moment,
    group: Arc<Group>,
    kills: u64,
}

impl PeerProcesses {
    /// For a peer whose connection began at `connected`.
    pub fn of(&self, pid: i32, connected: Moment) -> Option<Box<PeerProcess>> {
        Some(Box::new(PeerProcess { process: Process::find(pid)?, group: self.count(pid, connected) }))
    }

    fn count(&self, pid: i32, connected: Moment) -> Option<(Arc<Group>, u64)> {
        let (membership, mut last) = (Membership::of(pid)?, self.0.borrow_mut());
        if last.as_ref().is_none_or(|last| last.membership != membership || last.taken < connected) {
            let (taken, group) = (Moment::now(), Arc::new(Group::within(&membership)?));
            *last = Some(Count { membership, taken, kills: group.kills()?, group });
        }
        last.as_ref().map(|last| (last.group.clone(), last.kills))
    }
}

impl PeerProcess {
    pub fn is_gone(&self) -> bool {
        self.process.is_gone()
    }

    /// How many processes of its cgroup the kernel has killed for memory since, if any, and the cgroup's limit.
    fn kills_for_memory(&self) -> Option<(u64, Option<u64>)> {
        let (group, before) = self.group.as_ref()?;
        let kills = group.kills()?.checked_sub(*before).filter(|&kills| kills > 0)?;
        Some((kills, group.tightest_memory().map(|memory| memory.limit)))
    }
}

/// The ending of a peer whose socket closed with no goodbye, worded to follow its name.
pub(crate) fn explain_death(process: Option<&PeerProcess>, socket: Option<&Socket>, reported: Option<Memory>) -> Error {
    let status = process.and_then(|process| process.process.status_while_zombie());
    let status = status.or_else(|| status_once_reaped(socket?));
    Error::new(ErrorKind::Died, describe(status, process.and_then(PeerProcess::kills_for_memory), reported))
}

fn describe(status: Option<ExitStatus>, kills: Option<(u64, Option<u64>)>, reported: Option<Memory>) -> String {
    let how = match (status.and_then(|status| status.signal()), status.and_then(|status| status.code())) {
        (Some(number), _) => match Signal::try_from(number) {
            Ok(signal) => format!("died of {signal}"),
            Err(_) => format!("died of signal {number}"),
        },
        (None, Some(code)) => format!("exited with status {code} without closing its endpoint"),
        _ => "went away without closing its endpoint: it was killed, crashed, exited, or gave up on the link".into(),
    };
    let may_be_memory = status.is_none_or(|status| status.signal() == Some(libc::SIGKILL));
    match (kills, reported) {
        (Some((kills, limit)), _) if may_be_memory => {
            let advice = limit.map_or("The cgroup shows no limit, so the node may have run out".into(), |limit| {
                format!("The cgroup's limit is {}: raise it (`docker run --memory`), or use less", Size(limit))
            });
            format!(
                "{how}. It was probably killed for memory: its cgroup's count of such kills has risen by {kills} since \
                 it connected, though the kernel does not say which process each was. {advice}"
            )
        }
        (_, Some(Memory { limit, used })) if may_be_memory => {
            format!("{how}. It last reported {} in use of its cgroup's memory limit of {}", Size(used), Size(limit))
        }
        _ => how,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_blamed_only_for_an_ending_that_could_be_its_doing() {
        let blames =
            |status: Option<i32>, kills| describe(status.map(ExitStatus::from_raw), kills, None).contains("for memory");
        let counted = Some((1, Some(1 << 30)));
        assert!(blames(Some(libc::SIGKILL), counted) && blames(None, counted));
        assert!(
            !blames(Some(libc::SIGKILL), None)
                && !blames(Some(libc::SIGSEGV), counted)
                && !blames(Some(3 << 8), counted)
        );
    }
}
