//! Passes on the ranks' output by whole lines, on a thread of its own so that a slow reader holds up no signal.

use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use nix::unistd::{read, write};

use super::terminal::Terminal;

/// A longer line is passed on in pieces, which bounds the memory that a rank can take here.
const LONGEST_LINE: usize = 1 << 20;
/// A line with no end may be a prompt, so it is passed on after a while. Another rank's output then cuts it in two. So
/// the while is short only if a person is reading, or there is no other rank.
const SHORT_HOLD: Duration = Duration::from_millis(100);
const LONG_HOLD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Out,
    Err,
}

struct Source {
    rank: u32,
    stream: Stream,
    pipe: OwnedFd,
    unfinished_line: Vec<u8>,
    /// When that line began. It means nothing while the line is empty.
    held_since: Instant,
}

pub struct Output {
    sources: Vec<Source>,
    sink: Sink,
    hold: Duration,
}

/// The running thread.
pub struct Copier {
    thread: JoinHandle<io::Result<()>>,
    job_is_running: PipeWriter,
}

impl Output {
    pub fn new(label: bool, ranks: usize, terminal: Option<Terminal>) -> Self {
        let identity = |fd: BorrowedFd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let one_file = identity(io::stdout().as_fd()) == identity(io::stderr().as_fd());
        let hold = if ranks == 1 || io::stdout().is_terminal() { SHORT_HOLD } else { LONG_HOLD };
        Self { sources: Vec::new(), sink: Sink { label, terminal, one_file, mid_line: [None; 2], error: None }, hold }
    }

    pub fn add(&mut self, rank: u32, child: Child) {
        let pipes = [(Stream::Out, child.stdout.map(OwnedFd::from)), (Stream::Err, child.stderr.map(OwnedFd::from))];
        for (stream, pipe) in pipes {
            let (unfinished_line, held_since) = (Vec::new(), Instant::now());
            self.sources.extend(pipe.map(|pipe| Source { rank, stream, pipe, unfinished_line, held_since }));
        }
    }

    pub fn start(self) -> io::Result<Copier> {
        let (job_ended, job_is_running) = io::pipe()?;
        Ok(Copier { thread: thread::Builder::new().spawn(move || self.copy(&job_ended))?, job_is_running })
    }

    fn copy(mut self, job_ended: &PipeReader) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            // The kernel checks in order, so a round that sees the end also sees all that was written before it.
            let pipes = [job_ended.as_fd()].into_iter().chain(self.sources.iter().map(|source| source.pipe.as_fd()));
            let holding = self.sources.iter().filter(|source| !source.unfinished_line.is_empty());
            let timeout = holding.map(|source| self.hold.saturating_sub(source.held_since.elapsed())).min();
            let mut ready = wait_for(pipes, PollFlags::POLLIN, timeout)?.into_iter();
            let polled = Instant::now();
            let last_round = ready.next() == Some(true);
            self.sources.retain_mut(|source| {
                if last_round {
                    // One read must empty the pipe, which a process outside the job may hold open.
                    let capacity = fcntl(&source.pipe, FcntlArg::F_GETPIPE_SZ).unwrap_or(0) as usize;
                    buffer.resize(buffer.len().max(capacity), 0);
                }
                let is_quiet = ready.next() == Some(false);
                let open = is_quiet || source.pass_on(&mut buffer, &mut self.sink);
                let is_due = !open || last_round || (is_quiet && polled >= source.held_since + self.hold);
                if is_due && !source.unfinished_line.is_empty() {
                    self.sink.write(source.rank, source.stream, &std::mem::take(&mut source.unfinished_line));
                }
                open
            });
            if last_round {
                return self.sink.finish();
            }
        }
    }
}

impl Copier {
    /// Passes on what the ranks, which have all ended, left in their pipes.
    pub fn finish(self) -> io::Result<()> {
        drop(self.job_is_running);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Source {
    /// Returns whether to keep the pipe. Closing it when nobody reads any more gives the rank its SIGPIPE.
    fn pass_on(&mut self, buffer: &mut [u8], sink: &mut Sink) -> bool {
        let Ok(length @ 1..) = read(&self.pipe, buffer) else { return false };
        let held = self.unfinished_line.len();
        if held == 0 {
            self.held_since = Instant::now();
        }
        self.unfinished_line.extend_from_slice(&buffer[..length]);
        // A carriage return counts, or a progress bar would never show.
        let end = match buffer[..length].iter().rposition(|byte| matches!(byte, b'\n' | b'\r')) {
            Some(at) => held + at + 1,
            None if held + length > LONGEST_LINE => held + length,
            None => return true,
        };
        let written = sink.write(self.rank, self.stream, &self.unfinished_line[..end]);
        self.unfinished_line.drain(..end);
        self.held_since = Instant::now();
        written
    }
}

struct Sink {
    label: bool,
    terminal: Option<Terminal>,
    /// Whether stdout and stderr are one file or terminal.
    one_file: bool,
    /// For each file, who last wrote to it without ending the line.
    mid_line: [Option<(u32, Stream)>; 2],
    error: Option<Errno>,
}

impl Sink {
    fn mid_line(&mut self, stream: Stream) -> &mut Option<(u32, Stream)> {
        &mut self.mid_line[if self.one_file { 0 } else { stream as usize }]
    }

    fn write(&mut self, rank: u32, stream: Stream, lines: &[u8]) -> bool {
        let mut text = Vec::with_capacity(lines.len());
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let writer = (rank, stream);
            let previous = std::mem::replace(self.mid_line(stream), (!line.ends_with(b"\n")).then_some(writer));
            if previous.is_some_and(|previous| previous != writer) {
                text.push(b'\n');
            }
            if self.label && previous != Some(writer) {
                write!(text, "[{rank}] ").expect("a Vec takes every write");
            }
            text.extend_from_slice(line);
        }
        let (out, err) = (io::stdout(), io::stderr());
        let file = if stream == Stream::Out { out.as_fd() } else { err.as_fd() };
        self.terminal.inspect(|terminal| terminal.await_turn_to_write(file));
        let written = write_all(file, &text);
        // A reader that has seen enough, such as `head`, is no error.
        self.error = self.error.or(written.err().filter(|&error| error != Errno::EPIPE));
        written.is_ok()
    }

    /// Leaves stderr at the start of a line, for the report on the job.
    fn finish(mut self) -> io::Result<()> {
        if let Some((rank, stream)) = *self.mid_line(Stream::Err) {
            self.write(rank, stream, b"\n");
        }
        self.error.map_or(Ok(()), |error| Err(error.into()))
    }
}

fn write_all(file: BorrowedFd, mut bytes: &[u8]) -> nix::Result<()> {
    while !bytes.is_empty() {
        match write(file, bytes) {
            Ok(length) => bytes = &bytes[length..],
            // Whoever shares the file may have made it non-blocking.
            Err(Errno::EAGAIN | Errno::EINTR) => drop(wait_for([file].into_iter(), PollFlags::POLLOUT, None)?),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Waits until some files are ready or closed, or the time has passed, and says which.
fn wait_for<'a>(
    files: impl Iterator<Item = BorrowedFd<'a>>,
    event: PollFlags,
    timeout: Option<Duration>,
) -> nix::Result<Vec<bool>> {
    let mut files: Vec<_> = files.map(|file| PollFd::new(file, event)).collect();
    loop {
        match poll(&mut files, PollTimeout::from(timeout.map(|timeout| timeout.as_millis() as u16 + 1))) {
            Err(Errno::EINTR) => {}
            outcome => return outcome.map(|_| files.iter().map(|file| file.any() != Some(false)).collect()),
        }
    }
}
