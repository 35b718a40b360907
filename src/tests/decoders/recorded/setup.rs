//! The address, and the messages of set-up.

use crate::{
    Address, Refusal, RouteKind, Transport,
    address::{Identity, Secret},
    peer::Profile,
    proto::handshake::{Admission, Binding, Role, Transcript},
    sys::Mapping,
    transport::shm::layout::{check_header, write_header},
    wire::{
        recordings::{assert_recorded, recorded},
        setup::{Intro, Position, Rejoin, SegmentOffer, Setup, Ticket, Verdict},
    },
};

const SECRET: Secret = *b"sixteen byte key";
const NONCE: u128 = 0x0f0e_0d0c_0b0a_0908_0706_0504_0302_0100;

fn address() -> Address {
    Address::new(SECRET, 7000, ["192.0.2.1", "2001:db8::2", "198.51.100.3"].map(|ip| ip.parse().unwrap()))
}

#[track_caller]
fn check(name: &str, message: Setup) {
    assert_recorded(name, &message.encode());
    assert_eq!(Setup::decode(&recorded(name)), Some(message));
}

fn refusal(kind: RouteKind, surprising: bool, reason: &str) -> Refusal {
    Refusal::new(kind, reason.into(), surprising)
}

#[test]
fn the_recorded_address_holds_as_bytes_and_as_text() {
    let text = "nw-aebvqgycaaoe243jpb2gkzloebrhs5dfebvwk6oaaabaciabbw4aaaaaaaaaaaaaaaaaaawggnsag";
    assert_recorded("address", &address().to_bytes());
    assert_recorded("identity", &address().identity().0);
    assert_eq!(address().to_string(), text);
    assert_eq!(Address::from_bytes(&recorded("address")).unwrap(), address());
    assert_eq!(text.parse::<Address>().unwrap(), address());
}

#[test]
fn the_recorded_handshakes_hold_for_each_ticket() {
    let dialler = Intro {
        profile: Profile { host: "a".into(), pid: 41, name: "client".into() },
        boot_id: "boot-a".into(),
        transports: Transport::Shm.bit() | Transport::Rdma.bit() | Transport::Tcp.bit(),
        wants_checksum: true,
        has_barrier: false,
        has_reserved_credit: false,
        is_extended: false,
        credit_bytes: 256 << 10,
        credit_envelopes: 1024,
        cookie: (0x7f00_0000_1000, 0x0123_4567_89ab_cdef),
        refusals: vec![refusal(RouteKind::ShmFile, true, "full")],
        memory: (1 << 20, 1 << 30),
        ..Intro::default()
    };
    let listener = Intro {
        profile: Profile { host: "b".into(), pid: 42, name: "server".into() },
        boot_id: "boot-b".into(),
        transports: Transport::Shm.bit() | Transport::Tcp.bit(),
        has_barrier: true,
        credit_bytes: 4096,
        credit_envelopes: 7,
        ..Intro::default()
    };
    let identity = Identity::of(&SECRET);
    let job_key = Some(&b"job key"[..]);
    for (way, ticket, key) in
        [("secret", Ticket::Secret(identity), None), ("key", Ticket::Key, job_key), ("user", Ticket::SameUser, None)]
    {
        let [hello, challenge] = ["hello", "challenge"].map(|step| format!("{way}.{step}"));
        check(&hello, Setup::Hello { oldest: 1, newest: 1, identity: Identity([0xd1; 16]), nonce: [0x11; 16], ticket });
        let admission =
            Admission { secret: &SECRET, key, has_known_port: true, is_certified: false, session_key: None };
        let Ok((version, key)) = admission.admit((1, 1), ticket, true) else { panic!("{hello} is rejected") };
        check(&challenge, Setup::Challenge { version, identity, nonce: [0x22; 16] });
        let transcript = Transcript::new(key, &recorded(&hello), &recorded(&challenge));
        for (who, role, intro) in [("dialler", Role::Dialler, &dialler), ("listener", Role::Listener, &listener)] {
            let (name, proof) = (format!("{way}.proof-of-{who}"), transcript.prove(role, intro));
            assert_eq!(transcript.verify(role, &proof).as_ref(), Some(intro));
            check(&name, proof);
        }
    }
}

#[test]
fn the_recorded_rejections_and_negotiation_hold() {
    use Verdict::*;
    for (name, verdict) in
        [("refused", Refused), ("try-again", TryAgain), ("not-here", NotHere), ("exhausted", Exhausted)]
    {
        check(&format!("reject.{name}"), Setup::Reject { verdict, reason: "no".into() });
    }
    let (directory, name) = ("/dev/shm".into(), format!("nearwire-{}", "0f".repeat(16)));
    let file = SegmentOffer { len: 2_686_976, nonce: NONCE, directory, name, device: 26, owner: 1000 };
    check("offer.file", Setup::Offer { kind: RouteKind::ShmFile, details: file.encode() });
    assert_eq!(SegmentOffer::decode(&file.encode()), Some(file));
    check("offer.tcp", Setup::Offer { kind: RouteKind::Tcp, details: Vec::new() });
    check("refuse.memfd", Setup::Refuse(refusal(RouteKind::Memfd, false, "far")));
    check("refuse.rdma", Setup::Refuse(refusal(RouteKind::Rdma, true, "down")));
    check("accept", Setup::Accept);
    check("redirect", Setup::Redirect(address()));
    check("fetch", Setup::Fetch { identity: Identity([1; 16]), token: [2; 16], key: 3 });
    check("region", Setup::Region { token: [4; 16], description: vec![5, 6] });
}

#[test]
fn the_recorded_requests_for_tls_and_its_nonces_hold() {
    for (name, ticket) in [("encryption", Ticket::Encryption), ("certificate", Ticket::Certificate)] {
        let blank = Setup::Hello { oldest: 1, newest: 1, identity: Identity([0; 16]), nonce: [0; 16], ticket };
        check(&format!("tls.{name}"), blank);
    }
    let binding = Binding([0x33; 32]);
    assert_recorded(
        "tls.nonces",
        [Role::Dialler, Role::Listener].map(|role| binding.nonce(&SECRET, role)).as_flattened(),
    );
    let transcript = Transcript::new(&SECRET, b"hello", b"challenge").within(Some(binding));
    check("tls.proof", transcript.prove(Role::Dialler, &Intro::default()));
}

#[test]
fn the_recorded_refusal_that_may_pass_holds() {
    check("refuse.for-now", Setup::Refuse(Refusal { may_pass: true, ..refusal(RouteKind::Rdma, true, "mute") }));
}

#[test]
fn the_recorded_messages_of_resuming_hold() {
    let (rejoin, resume) = (Some(Rejoin { port: 7000, token: [7; 16] }), Some(std::time::Duration::from_secs(30)));
    let intro = Intro { is_extended: true, rejoin, resume, ..Intro::default() };
    assert_recorded("session.intro", &intro.encode());
    assert_eq!(Intro::decode(&recorded("session.intro")), Some(intro));
    assert_recorded("session.key", &Transcript::new(&SECRET, b"hello", b"challenge").session_key());
    let (identity, ticket) = (Identity([0xd1; 16]), Ticket::Session(Identity::of(&SECRET)));
    check("session.hello", Setup::Hello { oldest: 1, newest: 1, identity, nonce: [0x11; 16], ticket });
    check("reject.forgotten", Setup::Reject { verdict: Verdict::Forgotten, reason: "no".into() });
    check("session.position", Setup::Position(Position { stream: 1 << 33, nic: None }));
    check("session.position-of-a-nic", Setup::Position(Position { stream: 5, nic: Some(0xab_cdef) }));
    check("session.replay", Setup::Replay(b"hello".into()));
}

#[test]
fn the_recorded_segment_header_holds() {
    let [written, read] = [(); 2].map(|()| Mapping::private(4096).unwrap());
    write_header(&written, NONCE);
    assert_recorded("segment.header", &super::ring::bytes_of(&written, 0..32));
    super::ring::fill(&read, 0, &recorded("segment.header"));
    assert_eq!(check_header(&read, NONCE), Ok(()));
}
