//! Resource limits, and what to tell a user who has hit one.

use std::io;

pub(crate) use nix::sys::resource::Resource;

use crate::{Error, ErrorKind};

/// The soft limit. `u64::MAX` if there is none.
pub(crate) fn soft(resource: Resource) -> u64 {
    nix::sys::resource::getrlimit(resource).map_or(u64::MAX, |(soft, _)| soft)
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// The system's error, and what to change: a limit, with its name and value, or a mistake of the program's.
pub(crate) fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE) => format!(
            "{error}. RLIMIT_NOFILE is {}, and nearwire needs one descriptor a peer and about ten an endpoint. \
             Raise it with `ulimit -n`",
            soft(Resource::RLIMIT_NOFILE)
        ),
        Some(libc::ETOOMANYREFS) => format!(
            "{error}. Its user has more descriptors waiting in Unix sockets than its RLIMIT_NOFILE of {}. \
             Raise that with `ulimit -n`",
            soft(Resource::RLIMIT_NOFILE)
        ),
        Some(libc::ENFILE) => format!("{error}. Raise the sysctl fs.file-max"),
        Some(libc::EBADF | libc::ENOTSOCK) => format!(
            "{error}. The program has closed a descriptor of nearwire's. If it closes all that it does not know, it \
             must do that before it opens an endpoint"
        ),
        Some(libc::EFAULT) => format!(
            "{error}. A buffer has been freed, or is not memory that the kernel can read or write, such as a GPU's"
        ),
        _ => error.to_string(),
    }
}

/// The failure of `what`, [explained](explain).
pub(crate) fn system_error(what: &str, error: &io::Error) -> Error {
    Error::new(ErrorKind::System, format!("{what}: {}", explain(error))).caused_by(error)
}

pub(crate) fn explain_thread_failure(error: &io::Error) -> String {
    let show = |limit: u64| if limit == u64::MAX { "unlimited".into() } else { limit.to_string() };
    format!(
        "{error}. An endpoint needs one thread. RLIMIT_NPROC is {}, for all of this user's threads: raise it with \
         `ulimit -u`. The cgroup's pids.max is {}: raise it with `docker run --pids-limit`",
        show(soft(Resource::RLIMIT_NPROC)),
        show(super::cgroup::tightest_pids().map_or(u64::MAX, |pids| pids.limit))
    )
}
