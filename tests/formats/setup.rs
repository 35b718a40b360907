//! Addresses and the handshake.

use std::{
    io::{Read, Write},
    os::{linux::net::SocketAddrExt, unix::net::SocketAddr},
};

use data_encoding::{BASE32_NOPAD, HEXLOWER};
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};

use crate::fields::{Fields, counted, words};

const HELLO: u8 = 1;
const CHALLENGE: u8 = 2;
const PROOF: u8 = 3;
pub const REJECT: u8 = 4;
pub const OFFER: u8 = 5;
pub const REFUSE: u8 = 6;
pub const ACCEPT: u8 = 7;
pub const REDIRECT: u8 = 8;

pub const SHM: u8 = 1;
pub const TCP: u8 = 4;
pub const CHECKSUMS: u8 = 1;
/// Follows every body that is sent from here.
pub const LATER: &[u8] = b"a later field";
const LATER_BIT: u8 = 0x80;

/// An endpoint on loopback.
pub struct Place {
    pub secret: [u8; 16],
    pub port: u16,
}

impl Place {
    pub fn from_text(text: &str) -> Self {
        let bytes = BASE32_NOPAD.decode(text.strip_prefix("nw-").unwrap().to_uppercase().as_bytes()).unwrap();
        assert_eq!(bytes[0], 1);
        Self { secret: bytes[8..24].try_into().unwrap(), port: Fields(&bytes[2..]).number(2) as u16 }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes =
            [&[1, 1], &self.port.to_le_bytes()[..], &[0; 4], &self.secret, &[127, 0, 0, 1], &[0; 36]].concat();
        let check = crc32fast::hash(&bytes).to_le_bytes();
        bytes[6..8].copy_from_slice(&check[..2]);
        bytes
    }

    pub fn to_text(&self) -> String {
        format!("nw-{}", BASE32_NOPAD.encode(&self.to_bytes()[..28]).to_lowercase())
    }

    fn identity(&self) -> Vec<u8> {
        Sha256::digest([b"nearwire identity", &self.secret[..]].concat())[..16].to_vec()
    }

    pub fn unix_name(&self) -> SocketAddr {
        SocketAddr::from_abstract_name(format!("nearwire/{}", HEXLOWER.encode(&self.identity()))).unwrap()
    }
}

pub struct Message(Vec<u8>);

impl Message {
    pub fn body(&self) -> &[u8] {
        &self.0[8..]
    }
}

pub fn send(stream: &mut impl Write, kind: u8, body: &[u8]) -> Message {
    let bytes = [b"NWIR", &[kind, LATER_BIT][..], &counted(&[body, LATER].concat())].concat();
    stream.write_all(&bytes).unwrap();
    Message(bytes)
}

#[track_caller]
pub fn receive(stream: &mut impl Read, kind: u8) -> Message {
    let mut bytes = vec![0; 8];
    stream.read_exact(&mut bytes).unwrap();
    bytes.resize(8 + Fields(&bytes[6..]).number(2) as usize, 0);
    stream.read_exact(&mut bytes[8..]).unwrap();
    assert_eq!((&bytes[..4], bytes[4]), (&b"NWIR"[..], kind), "{}", bytes.escape_ascii());
    Message(bytes)
}

struct Transcript(Hmac<Sha256>);

impl Transcript {
    fn new(listener: &Place, hello: &Message, challenge: &Message) -> Self {
        Self(Hmac::new_from_slice(&listener.secret).unwrap().chain_update(&hello.0).chain_update(&challenge.0))
    }

    fn mac(&self, role: u8, introduction: &[u8]) -> Vec<u8> {
        self.0.clone().chain_update([role]).chain_update(introduction).finalize().into_bytes().to_vec()
    }

    fn prove(&self, stream: &mut impl Write, role: u8, transports: u8, features: u8) {
        let names = [counted(b"host"), words(&[1]), counted(b"a later release"), counted(b"")].concat();
        let (credit, no_cookie, no_refusals, no_limit) = (words(&[1 << 20, 1 << 10]), [0; 16], [0], [0; 16]);
        let bits = [transports | LATER_BIT, features | LATER_BIT];
        let introduction = [&names[..], &bits, &credit, &no_cookie, &no_refusals, &no_limit, LATER].concat();
        send(stream, PROOF, &[self.mac(role, &introduction), counted(&introduction)].concat());
    }

    /// Gives the route kinds of the refusals in the introduction.
    fn check(&self, stream: &mut impl Read, role: u8) -> Vec<u8> {
        let proof = receive(stream, PROOF);
        let mut proof = Fields(proof.body());
        let (mac, mut introduction) = (proof.take(32), Fields(proof.counted()));
        assert_eq!(mac, self.mac(role, introduction.0));
        let (_host, _pid, _name) = (introduction.counted(), introduction.number(8), introduction.counted());
        let (_boot_id, transports, _features) =
            (introduction.counted(), introduction.number(1), introduction.number(1));
        assert_eq!(transports & 7, 7);
        let (bytes, envelopes, _cookie) = (introduction.number(8), introduction.number(8), introduction.take(16));
        assert!(bytes >= 200_000 && envelopes >= 300, "this peer counts no credit, so the first grant must last");
        (0..introduction.number(1)).map(|_| (introduction.take(2)[0], introduction.counted()).0).collect()
    }
}

pub fn say_hello(stream: &mut impl Write, listener: &Place, oldest: u8, ticket: u8) -> Message {
    send(stream, HELLO, &[&[oldest, u8::MAX][..], &[0xd1; 16], &[0x11; 16], &[ticket], &listener.identity()].concat())
}

pub fn dial(stream: &mut (impl Read + Write), listener: &Place, transports: u8, features: u8) {
    let hello = say_hello(stream, listener, 1, 0);
    let challenge = receive(stream, CHALLENGE);
    assert_eq!((challenge.body()[0], &challenge.body()[1..17]), (1, &listener.identity()[..]));
    let transcript = Transcript::new(listener, &hello, &challenge);
    transcript.prove(stream, 0, transports, features);
    transcript.check(stream, 1);
}

/// Gives the route kinds that the dialler says were refused before.
pub fn listen(stream: &mut (impl Read + Write), own: &Place) -> Vec<u8> {
    let hello = receive(stream, HELLO);
    assert_eq!((hello.body()[0], hello.body()[34], &hello.body()[35..51]), (1, 0, &own.identity()[..]));
    let challenge = send(stream, CHALLENGE, &[&[1], &own.identity()[..], &[0x22; 16]].concat());
    let transcript = Transcript::new(own, &hello, &challenge);
    let refused = transcript.check(stream, 0);
    transcript.prove(stream, 1, TCP, 0);
    refused
}
