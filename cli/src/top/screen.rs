//! The terminal during the live view.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::read;

/// Switches to the alternate screen, hides the cursor and turns line wrap off; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const KEYS: &str = "q quit   a all or few   up, down, space, b scroll";

pub enum Event {
    Due,
    Redraw,
    ToggleAll,
    Quit,
}

/// Gives the terminal back as it was when dropped. Signals are read, not handled, so that they lead there too.
pub struct Screen {
    original: Termios,
    signals: SignalFd,
    first_line: usize,
}

impl Screen {
    pub fn open() -> Result<Self> {
        use Signal::*;
        let signals = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH]);
        signals.thread_block()?;
        let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK)?;
        let screen = Self { original: tcgetattr(io::stdin())?, signals, first_line: 0 };
        screen.enter()?;
        Ok(screen)
    }

    fn enter(&self) -> io::Result<()> {
        let mut by_key = self.original.clone();
        by_key.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
        Self::switch(&by_key, ENTER)
    }

    fn switch(settings: &Termios, escapes: &str) -> io::Result<()> {
        tcsetattr(io::stdin(), SetArg::TCSANOW, settings)?;
        show(escapes)
    }

    pub fn draw(&mut self, view: &str) -> io::Result<()> {
        let (height, width) = size();
        let lines: Vec<String> = view.lines().flat_map(|line| wrap(line, width)).collect();
        self.first_line = self.first_line.min(lines.len().saturating_sub(height - 1));
        let shown = lines.iter().skip(self.first_line).take(height - 1);
        let body = shown.fold(String::new(), |body, line| body + "\x1b[K" + line + "\n");
        show(&format!("\x1b[H{body}\x1b[J\x1b[{height}H\x1b[7m{KEYS}\x1b[m"))
    }

    pub fn wait(&mut self, due: Instant) -> Result<Event> {
        let stdin = io::stdin();
        let mut sources = [stdin.as_fd(), self.signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let left = due.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        match poll(&mut sources, PollTimeout::try_from(left)?) {
            Ok(0) | Err(Errno::EINTR) => return Ok(Event::Due),
            ready => ready?,
        };
        match self.signals.read_signal()?.map(|info| info.ssi_signo as i32) {
            None => {
                let mut keys = [0; 1024];
                let length = read(&stdin, &mut keys)?;
                Ok(self.press(&keys[..length]))
            }
            Some(libc::SIGWINCH) => Ok(Event::Redraw),
            Some(libc::SIGTSTP) => {
                Self::switch(&self.original, LEAVE)?;
                raise(Signal::SIGSTOP)?;
                self.enter()?;
                Ok(Event::Due)
            }
            Some(_) => Ok(Event::Quit),
        }
    }

    fn press(&mut self, keys: &[u8]) -> Event {
        if keys.is_empty() || keys.contains(&b'q') {
            return Event::Quit;
        }
        self.first_line = self.first_line.saturating_add_signed(lines_scrolled(keys, size().0 as isize - 1));
        if presses(keys, "a") % 2 == 1 { Event::ToggleAll } else { Event::Redraw }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // This fails only when the terminal is gone.
        let _ = Self::switch(&self.original, LEAVE);
    }
}

/// One read brings several keys when one is held down, or when they were typed while a sample was taken.
fn presses(keys: &[u8], key: &str) -> isize {
    keys.windows(key.len()).filter(|typed| *typed == key.as_bytes()).count() as isize
}

fn lines_scrolled(keys: &[u8], page: isize) -> isize {
    let steps = [(["k", "\x1b[A"], -1), (["j", "\x1b[B"], 1), (["b", "\x1b[5~"], -page), ([" ", "\x1b[6~"], page)];
    steps.iter().map(|([letter, escape], lines)| (presses(keys, letter) + presses(keys, escape)) * lines).sum()
}

fn show(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())?;
    io::stdout().flush()
}

/// The terminal's height and width.
fn size() -> (usize, usize) {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: TIOCGWINSZ writes one `winsize`, or nothing if it fails.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &raw mut size) };
    if size.ws_row < 2 || size.ws_col == 0 { (24, 80) } else { (size.ws_row.into(), size.ws_col.into()) }
}

fn wrap(line: &str, width: usize) -> Vec<String> {
    let characters: Vec<char> = line.chars().collect();
    if characters.is_empty() { vec![String::new()] } else { characters.chunks(width).map(String::from_iter).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_arrive_together_all_count() {
        assert_eq!(lines_scrolled(b"\x1b[B\x1b[Bj", 20), 3);
        assert_eq!(lines_scrolled(b"  \x1b[6~b\x1b[Ak", 20), 38);
        assert_eq!(lines_scrolled(b"\x1b[5~x\x1b[C", 20), -20);
    }
}
