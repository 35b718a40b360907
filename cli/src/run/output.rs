//! Passes on the ranks' output by whole lines, on a thread of its own so that a slow reader holds up no signal.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use nix::unistd::{read, write};

/// A longer line is passed on in pieces, which bounds the memory that a rank can take here.
const LONGEST_LINE: usize = 1 << 20;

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
}

pub struct Output {
    sources: Vec<Source>,
    sink: Sink,
}

/// The running thread.
pub struct Copier {
    thread: JoinHandle<io::Result<()>>,
    job_is_running: PipeWriter,
}

impl Output {
    pub fn new(label: bool) -> Self {
        let identity = |fd: BorrowedFd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let one_file = identity(io::stdout().as_fd()) == identity(io::stderr().as_fd());
        Self { sources: Vec::new(), sink: Sink { label, one_file, mid_line: [None; 2], error: None } }
    }

    pub fn add(&mut self, rank: u32, child: Child) {
        let pipes = [(Stream::Out, child.stdout.map(OwnedFd::from)), (Stream::Err, child.stderr.map(OwnedFd::from))];
        for (stream, pipe) in pipes {
            self.sources.extend(pipe.map(|pipe| Source { rank, stream, pipe, unfinished_line: Vec::new() }));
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
            let mut ready = wait_for(pipes, PollFlags::POLLIN)?.into_iter();
            let last_round = ready.next() == Some(true);
            self.sources.retain_mut(|source| {
                if last_round {
                    // One read must empty the pipe, which a process outside the job may hold open.
                    let capacity = fcntl(&source.pipe, FcntlArg::F_GETPIPE_SZ).unwrap_or(0) as usize;
                    buffer.resize(buffer.len().max(capacity), 0);
                }
                let open = ready.next() == Some(false) || source.pass_on(&mut buffer, &mut self.sink);
                if !open || last_round {
                    self.sink.write(source.rank, source.stream, &source.unfinished_line);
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
        self.unfinished_line.extend_from_slice(&buffer[..length]);
        // A carriage return counts, or a progress bar would never show.
        let end = match buffer[..length].iter().rposition(|byte| matches!(byte, b'\n' | b'\r')) {
            Some(at) => held + at + 1,
            None if held + length > LONGEST_LINE => held + length,
            None => return true,
        };
        let written = sink.write(self.rank, self.stream, &self.unfinished_line[..end]);
        self.unfinished_line.drain(..end);
        written
    }
}

struct Sink {
    label: bool,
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
        let written = match stream {
            Stream::Out => write_all(io::stdout().as_fd(), &text),
            Stream::Err => write_all(io::stderr().as_fd(), &text),
        };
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
            Err(Errno::EAGAIN | Errno::EINTR) => drop(wait_for([file].into_iter(), PollFlags::POLLOUT)?),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Waits until some files are ready or closed, and says which.
fn wait_for<'a>(files: impl Iterator<Item = BorrowedFd<'a>>, event: PollFlags) -> nix::Result<Vec<bool>> {
    let mut files: Vec<_> = files.map(|file| PollFd::new(file, event)).collect();
    loop {
        match poll(&mut files, PollTimeout::NONE) {
            Err(Errno::EINTR) => {}
            outcome => return outcome.map(|_| files.iter().map(|file| file.any() != Some(false)).collect()),
        }
    }
}
