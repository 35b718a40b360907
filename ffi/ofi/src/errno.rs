//! libfabric's error numbers. A number alone explains little, so the reason goes to the log.

use std::{ffi::c_int, fmt};

use nearwire::{Error, ErrorKind, raw::Severity};

use crate::{abi::*, host};

/// A positive error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T = ()> = std::result::Result<T, Errno>;

impl Errno {
    pub const AGAIN: Self = Self(FI_EAGAIN);

    pub fn of(error: &Error) -> Self {
        Self(match error.kind() {
            ErrorKind::InvalidInput => FI_EINVAL,
            ErrorKind::Cancelled => FI_ECANCELED,
            ErrorKind::TimedOut => FI_ETIMEDOUT,
            ErrorKind::Truncated => FI_ETRUNC,
            ErrorKind::Closed => FI_ESHUTDOWN,
            ErrorKind::Died | ErrorKind::Reset => FI_ECONNRESET,
            ErrorKind::Unreachable => FI_EHOSTUNREACH,
            ErrorKind::Refused => FI_ECONNREFUSED,
            ErrorKind::Denied => FI_EACCES,
            ErrorKind::Corrupt => FI_ECRC,
            ErrorKind::Abandoned | ErrorKind::Disconnected => FI_ECONNABORTED,
            ErrorKind::Declined | ErrorKind::Remote => FI_EREMOTEIO,
            ErrorKind::TooLarge => FI_EMSGSIZE,
            ErrorKind::Unsupported => FI_EOPNOTSUPP,
            // A caller would try again for ever.
            _ => error.raw_os_error().filter(|&number| number != FI_EAGAIN).unwrap_or(FI_EIO),
        })
    }
}

/// Logs why a call is refused.
#[cold]
pub fn refuse(number: c_int, why: impl fmt::Display) -> Errno {
    host::log(Severity::Warn, format_args!("{why}"));
    Errno(number)
}

/// Refuses the flags that are not among those `allowed`.
#[inline]
pub fn check_flags(flags: u64, allowed: u64, call: &str) -> Result {
    match flags & !allowed {
        0 => Ok(()),
        others => Err(refuse(FI_EBADFLAGS, format_args!("{call} does not support the flags {others:#x}"))),
    }
}

/// MPI libraries show the number and abort, so the explanation is printed without being asked for.
impl From<Error> for Errno {
    #[cold]
    fn from(error: Error) -> Self {
        host::log(Severity::Error, format_args!("{error}"));
        Self::of(&error)
    }
}

impl From<std::io::Error> for Errno {
    fn from(error: std::io::Error) -> Self {
        refuse(error.raw_os_error().unwrap_or(libc::EIO), format_args!("cannot make a descriptor to wait on: {error}"))
    }
}

impl From<nix::Error> for Errno {
    fn from(error: nix::Error) -> Self {
        std::io::Error::from(error).into()
    }
}
