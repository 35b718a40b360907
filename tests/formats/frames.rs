//! Frames, their form on TCP, and a conversation with an endpoint that echoes.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::fields::{Fields, words};

const EAGER: u64 = 1;
const RTS: u64 = 2;
const CTS: u64 = 3;
const DATA: u64 = 4;
const CREDIT: u64 = 10;
const BYE: u64 = 11;
const MEMORY: u64 = 12;

const HAS_DATA: u64 = 1;
const RESERVED: u64 = 2;
const LATER_FLAG: u64 = 0x80;
const REQUEST: u64 = 1 << 31;
const NOTICE: u64 = 1 << 30;

/// A header's words, with the mark 0.
pub type Header = [u64; 4];

pub trait Link {
    fn send(&mut self, header: Header, payload: &[u8]);
    fn receive(&mut self) -> (Header, Vec<u8>);
}

const FILLER: Header = [0; 4];

pub struct Tcp(pub TcpStream);

fn tcp_mark(header: Header) -> u64 {
    header.iter().fold(0x6e77, |sum: u64, word| sum.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48
}

impl Link for Tcp {
    fn send(&mut self, mut header: Header, payload: &[u8]) {
        header[0] |= tcp_mark(header);
        let fillers = words(&[tcp_mark(FILLER), 0, 0, 0]).repeat(payload.len() % 3);
        self.0.write_all(&[&fillers, &words(&header), payload].concat()).unwrap();
    }

    fn receive(&mut self) -> (Header, Vec<u8>) {
        let mut bytes = [0; 32];
        self.0.read_exact(&mut bytes).unwrap();
        let mut header = [0, 8, 16, 24].map(|at| Fields(&bytes[at..]).number(8));
        header[0] &= !0xffff;
        assert_eq!(Fields(&bytes).number(2), tcp_mark(header));
        if header == FILLER {
            return self.receive();
        }
        let mut payload = vec![0; (header[0] >> 32) as usize];
        self.0.read_exact(&mut payload).unwrap();
        (header, payload)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Label {
    flags: u64,
    space: u64,
    arguments: [u64; 2],
}

fn plain(first: u64, second: u64) -> Label {
    Label { arguments: [first, second], ..Label::default() }
}

pub struct Session<L> {
    pub link: L,
    has_checksums: bool,
}

impl<L: Link> Session<L> {
    pub fn new(link: L, has_checksums: bool) -> Self {
        Self { link, has_checksums }
    }

    pub fn go_through_everything(&mut self, region_key: u64) {
        self.echo_short_messages();
        self.echo_a_long_message();
        self.use_the_region(region_key);
        self.send(EAGER, plain(0, 0), &[]);
        self.receive(BYE);
    }

    /// Enough for a small ring to go round, with gaps at its end.
    fn echo_short_messages(&mut self) {
        for number in 1..=200 {
            let label = Label { flags: HAS_DATA, space: 3, arguments: [number, !number] };
            let message = vec![number as u8; (number * number % 1025) as usize];
            self.send(EAGER, label, &message);
            assert_eq!(self.receive(EAGER), (label, message));
        }
    }

    fn echo_a_long_message(&mut self) {
        let message: Vec<u8> = (0..251).cycle().take(3 << 19).collect();
        let (len, our_send, our_receive) = (message.len() as u64, u64::MAX - 1, u64::MAX - 2);
        self.send(RTS, plain(9, 0), &words(&[len, our_send, 0, 0]));
        let (Label { arguments: [send, their_receive], .. }, wanted) = self.receive(CTS);
        assert_eq!((send, wanted), (our_send, words(&[len])));
        for (offset, piece) in (0..).step_by(50_001).zip(message.chunks(50_001)) {
            self.send(DATA, plain(their_receive, offset), piece);
        }

        let (label, rts) = self.receive(RTS);
        let [announced, their_send, address] = [0, 8, 16].map(|at| Fields(&rts[at..]).number(8));
        assert_eq!((label.arguments, announced, address), ([9, 0], len, 0));
        self.send(CTS, plain(their_send, our_receive), &words(&[len]));
        let mut echo = Vec::new();
        while echo.len() < message.len() {
            let (label, piece) = self.receive(DATA);
            assert_eq!(label, plain(our_receive, echo.len() as u64));
            echo.extend(piece);
        }
        assert!(echo == message);
    }

    fn use_the_region(&mut self, key: u64) {
        let request = |space| Label { flags: RESERVED | HAS_DATA, space: REQUEST | space, arguments: [8, key] };
        let answer = |verdict| Label { flags: RESERVED | HAS_DATA, space: 1 << 30, arguments: [0, verdict] };
        let (put, get, fetch_and_add_u64, later_verb) = (1, 2, 4 | 3 << 8 | 7 << 16, 200);
        self.send(EAGER, request(NOTICE | later_verb), b"gets no answer");
        for (verb, payload, verdict, result) in [
            (put, 40, 0, &[][..]),
            (later_verb, 0, 6, &[]),
            (fetch_and_add_u64, 2, 0, &[40]),
            (get, 8, 0, &[42]),
            (get, 64, 2 | 64 << 8, &[]),
        ] {
            self.send(EAGER, request(verb), &words(&[payload]));
            assert_eq!(self.receive(EAGER), (answer(verdict), words(result)));
        }
    }

    fn checksum(&self, header: Header, payload: &[u8]) -> u64 {
        if self.has_checksums { crc32fast::hash(&[&words(&header), payload].concat()).into() } else { 0 }
    }

    fn send(&mut self, kind: u64, Label { flags, space, arguments: [first, second] }: Label, payload: &[u8]) {
        let mut header = [kind << 16 | (flags | LATER_FLAG) << 24 | (payload.len() as u64) << 32, space, first, second];
        header[1] |= self.checksum(header, payload) << 32;
        self.link.send(header, payload);
    }

    #[track_caller]
    fn receive(&mut self, kind: u64) -> (Label, Vec<u8>) {
        loop {
            let ([lead, space_and_checksum, first, second], payload) = self.link.receive();
            let (found, space) = (lead >> 16 & 0xff, space_and_checksum & 0xffff_ffff);
            assert_eq!(space_and_checksum >> 32, self.checksum([lead, space, first, second], &payload));
            if ![CREDIT, MEMORY].contains(&found) {
                assert_eq!(found, kind);
                return (Label { flags: lead >> 24 & 0xff, space, arguments: [first, second] }, payload);
            }
        }
    }
}
