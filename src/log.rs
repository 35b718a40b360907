//! Events go to `tracing`, and with `NEARWIRE_LOG` to standard error as well.

use std::{
    fmt,
    hash::{DefaultHasher, Hasher},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use tracing::{Level, level_filters::LevelFilter};

static STDERR_LEVEL: OnceLock<LevelFilter> = OnceLock::new();

/// Logs at `ERROR`, `WARN`, `INFO` or `DEBUG`.
macro_rules! log {
    ($level:ident, $($message:tt)+) => {{
        tracing::event!(tracing::Level::$level, $($message)+);
        if $crate::log::reaches_stderr(tracing::Level::$level) {
            $crate::log::print(tracing::Level::$level, format_args!($($message)+));
        }
    }};
}
pub(crate) use log;

pub(crate) fn set_stderr_level(level: LevelFilter) {
    STDERR_LEVEL.get_or_init(|| level);
}

pub(crate) fn reaches_stderr(level: Level) -> bool {
    STDERR_LEVEL.get().is_some_and(|&limit| level <= limit)
}

/// For what the user must see even if `NEARWIRE_LOG` is not set. It follows a [`log!`] of the same words.
pub(crate) fn print_by_default(level: Level, message: fmt::Arguments<'_>) {
    if STDERR_LEVEL.get().is_none() {
        print(level, message);
    }
}

pub(crate) fn print(level: Level, message: fmt::Arguments<'_>) {
    // One write, so that the lines of many ranks do not mix.
    let line = format!("nearwire[{}] {level}: {message}\n", std::process::id());
    // A pipe with no reader, a file at its limit and a terminal in the background would each raise one of these.
    let signals = SigSet::from_iter([Signal::SIGPIPE, Signal::SIGXFSZ, Signal::SIGTTOU]);
    let Ok(before) = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return };
    match write_to_stderr(line.as_bytes()) {
        Err(nix::Error::EPIPE) => discard_pending(Signal::SIGPIPE),
        Err(nix::Error::EFBIG) => discard_pending(Signal::SIGXFSZ),
        _ => {}
    }
    let _ = before.thread_set_mask();
}

fn write_to_stderr(mut rest: &[u8]) -> nix::Result<()> {
    while !rest.is_empty() {
        // Not through `Write`, whose lock a forked child could inherit from a thread that was printing.
        match nix::unistd::write(std::io::stderr(), rest) {
            Ok(0) => break,
            Err(nix::Error::EINTR) => {}
            written => rest = &rest[written?..],
        }
    }
    Ok(())
}

fn discard_pending(signal: Signal) {
    let no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel only reads the set and the time.
    unsafe { libc::sigtimedwait(SigSet::from(signal).as_ref(), std::ptr::null_mut(), &no_time) };
}

/// Whether this process meets `cause` for the first time. Hex digits are ignored, as numbers, segments'
/// names and containers' host names vary from peer to peer.
pub(crate) fn first_time(cause: &str) -> bool {
    const MOST_CAUSES: usize = 256;
    /// Hashes, with 0 for a free place. A lock could be inherited, held, by a forked child.
    static SEEN: [AtomicU64; MOST_CAUSES] = [const { AtomicU64::new(0) }; MOST_CAUSES];
    let mut hasher = DefaultHasher::new();
    cause.bytes().filter(|byte| !byte.is_ascii_hexdigit()).for_each(|byte| hasher.write_u8(byte));
    let hash = hasher.finish().max(1);
    let mut claims = SEEN.iter().map(|place| place.compare_exchange(0, hash, Relaxed, Relaxed));
    claims.find(|&claim| claim.is_ok() || claim == Err(hash)).is_some_and(|claim| claim.is_ok())
}

/// A byte count as people read it.
pub(crate) struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) if self.0.trailing_zeros() >= shift => write!(f, "{} {unit}", self.0 >> shift),
            Some((shift, unit)) => write!(f, "{:.1} {unit}", self.0 as f64 / (1u64 << shift) as f64),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

/// `text` with everything escaped that could steer a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => safe.push(character),
            _ => safe.extend(character.escape_debug()),
        }
    }
    safe
}

/// Some ranks, for people: `count` of them, of which these are the first, in rising order.
pub(crate) struct Ranks<'a> {
    pub first: &'a [usize],
    pub count: usize,
}

impl std::fmt::Display for Ranks<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const RANGES_SHOWN: usize = 64;
        f.write_str(if self.count == 1 { "rank" } else { "ranks" })?;
        let mut shown = 0;
        for run in self.first.chunk_by(|low, high| low + 1 == *high).take(RANGES_SHOWN) {
            write!(f, "{} {}", if shown == 0 { "" } else { "," }, run[0])?;
            run[1..].last().map_or(Ok(()), |last| write!(f, "-{last}"))?;
            shown += run.len();
        }
        if shown < self.count { write!(f, " and {} more", self.count - shown) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_ranks_are_joined_and_a_long_list_is_cut() {
        assert_eq!(Ranks { first: &[0, 2, 3, 4, 9], count: 5 }.to_string(), "ranks 0, 2-4, 9");
        let even: Vec<_> = (0..200).step_by(2).collect();
        assert!(Ranks { first: &even, count: 100 }.to_string().ends_with("124, 126 and 36 more"));
    }

    #[test]
    fn control_characters_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é\"\u{9b}"), r#"a\u{1b}[2J\n\u{202e}é"\u{9b}"#);
    }

    #[test]
    fn a_cause_is_new_once_whatever_its_digits() {
        assert_eq!(
            ["rank 1 sank", "rank 23 sank", "rank 3fa9c sank", "rank 1 swam", "rank 1 sank"].map(first_time),
            [true, false, false, true, false]
        );
    }

    #[test]
    fn sizes_read_as_people_write_them() {
        let shown = [0, 1023, 1024, 1536, 64 << 20].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["0 bytes", "1023 bytes", "1 KiB", "1.5 KiB", "64 MiB"]);
    }
}
