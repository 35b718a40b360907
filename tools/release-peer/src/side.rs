//! A connected endpoint, and a socket to the other process that does not go through nearwire.

use std::{
    ffi::{c_int, c_ulong},
    fmt::Display,
    io::{self, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use nearwire::{Address, Endpoint, ErrorKind, Event, Peer, RegionRoute, Request, Result, Source, Timed};

use crate::{PATIENCE, assert_fails, assert_route, pattern};

pub struct Side {
    pub endpoint: Endpoint,
    pub peer: Peer,
    /// The route that an opened region must take.
    pub region_route: RegionRoute,
    pub line: Line,
}

impl Side {
    /// Only the dialler calls `connect`, so the roles in the handshake are known.
    pub fn connect(is_dialler: bool, region_route: RegionRoute) -> Result<Self> {
        println!("addresses and the handshake");
        allow_reads_under_yama();
        let (mut endpoint, mut line) = (Endpoint::open()?, Line::open());
        let theirs = trade_addresses(&mut line, endpoint.address())?;
        let peer = if is_dialler {
            endpoint.connect(&theirs)?
        } else {
            match endpoint.within(PATIENCE).watch(None)? {
                Event::Arrived(peer) => peer,
                other => panic!("no peer arrived, but {other:?}"),
            }
        };
        endpoint.within(PATIENCE).establish(&peer)?;
        assert_route(&peer);
        assert_eq!(endpoint.connect(&theirs)?.id(), peer.id(), "the address names the peer that is connected");
        let mut side = Self { endpoint, peer, region_route, line };
        assert_eq!(side.trade(std::process::id()).parse().ok(), side.peer.pid());
        Ok(side)
    }

    /// Waits for the other side to end the last scenario, and names the next, so that a failure shows where it was.
    pub fn begin(&mut self, scenario: &str) {
        self.meet();
        println!("{scenario}");
    }

    pub fn timed(&mut self) -> Timed<'_> {
        self.endpoint.within(PATIENCE)
    }

    /// Waits for the other side to come as far, and makes progress meanwhile.
    pub fn meet(&mut self) {
        assert_eq!(self.trade("here"), "here", "the two sides are out of step");
    }

    /// As [`meet`](Self::meet), and exchanges a line of text.
    pub fn trade(&mut self, text: impl Display) -> String {
        const UNUSED_TAG: u64 = u64::MAX;
        self.line.say(text);
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.line.heard.try_recv() {
                Ok(text) => return text,
                Err(TryRecvError::Empty) => assert!(Instant::now() < deadline, "the other side is stuck"),
                Err(TryRecvError::Disconnected) => panic!("the other side has gone"),
            }
            let glance = self.endpoint.within(Duration::from_millis(1)).probe(Source::Any, UNUSED_TAG);
            assert_fails(glance, ErrorKind::TimedOut);
        }
    }

    /// Sends the payload that belongs to `tag`.
    pub fn give(&mut self, tag: u64, len: usize) -> Result<()> {
        self.endpoint.within(PATIENCE).send(&self.peer, tag, pattern::of(tag, len))
    }

    pub fn start_giving(&mut self, tag: u64, len: usize) -> Request {
        self.endpoint.start_send(&self.peer, tag, pattern::of(tag, len).to_vec())
    }

    /// Receives and checks what [`give`](Self::give) sent.
    #[track_caller]
    pub fn take(&mut self, tag: u64, len: usize) -> Result<()> {
        let (bytes, _) = self.endpoint.within(PATIENCE).recv_vec(&self.peer, tag)?;
        pattern::check(tag, len, &bytes);
        Ok(())
    }

    /// Waits for a request to succeed, and gives its buffer.
    pub fn finish(&mut self, request: Request) -> Result<Vec<u8>> {
        let finished = self.timed().wait(request)?;
        finished.result.map(|_| finished.buffer)
    }

    pub fn finish_all(&mut self, requests: impl IntoIterator<Item = Request>) -> Result<()> {
        requests.into_iter().try_for_each(|request| self.finish(request).map(drop))
    }
}

/// Lines of text to and from the other process, on the socket that is standard input.
pub struct Line {
    socket: UnixStream,
    heard: Receiver<String>,
}

impl Line {
    fn open() -> Self {
        let (sender, heard) = mpsc::channel();
        thread::spawn(move || io::stdin().lines().map_while(io::Result::ok).try_for_each(|text| sender.send(text)));
        Self { socket: io::stdin().as_fd().try_clone_to_owned().expect("a standard input").into(), heard }
    }

    fn say(&mut self, text: impl Display) {
        self.socket.write_all(format!("{text}\n").as_bytes()).expect("the other side has gone");
    }

    /// Exchanges a line with no call to nearwire, like a program that computes.
    pub fn trade(&mut self, text: impl Display) -> String {
        self.say(text);
        self.heard.recv_timeout(PATIENCE).expect("the other side is stuck, or has gone")
    }

    pub fn meet(&mut self) {
        assert_eq!(self.trade("here"), "here", "the two sides are out of step");
    }
}

/// Each side must read the other's text and bytes as one address, and write both back unchanged.
fn trade_addresses(line: &mut Line, ours: &Address) -> Result<Address> {
    let text = line.trade(ours);
    let numbers = line.trade(ours.to_bytes().map(|byte| byte.to_string()).join(" "));
    let bytes: Vec<u8> = numbers.split(' ').map(|number| number.parse().expect("a byte")).collect();
    let theirs: Address = text.parse()?;
    assert_eq!(Address::from_bytes(&bytes)?, theirs);
    assert_eq!((theirs.to_string(), theirs.to_bytes().to_vec()), (text, bytes));
    let place = |address: &Address| format!("{:?} {}", address.candidates(), address.port());
    assert_eq!(line.trade(place(ours)), place(&theirs));
    Ok(theirs)
}

/// Yama lets a process read its sibling's memory only by invitation.
fn allow_reads_under_yama() {
    const PR_SET_PTRACER: c_int = 0x5961_6d61;
    unsafe extern "C" {
        fn prctl(option: c_int, ...) -> c_int;
    }
    // This admits the parent and its descendants.
    let parent = c_ulong::from(std::os::unix::process::parent_id());
    // SAFETY: the call takes no pointer. It fails, harmlessly, where there is no Yama.
    unsafe { prctl(PR_SET_PTRACER, parent, 0 as c_ulong, 0 as c_ulong, 0 as c_ulong) };
}
