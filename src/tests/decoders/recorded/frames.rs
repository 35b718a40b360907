//! Every kind of frame.

use crate::{
    Tag,
    transport::tcp::{FILLER, mark_for},
    wire::{
        Control, Credit, Decline, FileOffer, Header, Kind, Loan, Rts,
        recordings::{assert_recorded, recorded},
    },
};

const TAG: Tag = Tag::new(0x1122).in_space(3).with_data(0x3344);
const SEND: u64 = 0x51;
const RECEIVE: u64 = 0x52;

/// Gives the recorded header.
#[track_caller]
fn check(name: &str, header: Header, payload: &[u8]) -> Header {
    let name = format!("frame.{name}");
    assert_recorded(&name, &[&header.with_mark(mark_for(header)).to_bytes(), payload].concat());
    Header::from_bytes(recorded(&name).first_chunk().unwrap())
}

#[test]
fn the_recorded_frames_hold_and_cover_every_kind() {
    let (eager, reserved) =
        (Header::envelope(Kind::Eager, 5, TAG), Tag { flags: Tag::RESERVED, ..Tag::new(1).in_space(2) });
    let mut seen = vec![
        check("eager", eager, b"hello"),
        check("eager-reserved", Header::envelope(Kind::Eager, 0, reserved), b""),
        check("eager-with-checksum", eager.with_checksum_of(b"hello"[..].into()), b"hello"),
        check("data", Header::new(Kind::Data, 5, RECEIVE, 4096), b"hello"),
        check("tracked", Header::envelope(Kind::Tracked, 5, TAG), b"hello"),
        check("data-tracked", Header::new(Kind::Data, 5, RECEIVE, 4096).with_option(true), b"hello"),
        check("disconnect", Header::new(Kind::Disconnect, 5, 0, 0), b"hello"),
    ];
    assert_eq!(
        seen.iter().map(|header| header.is_tracked()).collect::<Vec<_>>(),
        [false, false, false, false, true, true, false]
    );
    assert_eq!((seen[0].tag(), seen[0].len(), seen[1].tag()), (TAG, 5, reserved));
    assert_eq!((seen[2].checksum(), seen[3].arguments()), (0x9fe1_7b5d, (RECEIVE, 4096)));

    seen.push(check("ack", Header::new(Kind::Ack, 0, 1 << 33, 0).with_option(true), b""));
    seen.push(check("rest", Header::new(Kind::Rest, 5, 0, 0), b"hello"));
    assert_eq!(check("filler", FILLER, b"").kind(), None);

    let rts = Rts { len: 1 << 33, send: SEND, address: 0x7f00_0000_2000, checksum: 0xcafe_f00d, pull: true };
    for (name, control) in [
        ("offer", Control::Rts(TAG, rts)),
        ("fetch", Control::Cts { send: SEND, receive: RECEIVE, len: 1 << 32, revocable: false }),
        ("revocable-cts", Control::Cts { send: SEND, receive: RECEIVE, len: 1 << 32, revocable: true }),
        ("taken", Control::Fin { send: SEND }),
        ("withdraw", Control::Withdraw { tag: TAG, send: SEND }),
        ("withdrawn", Control::Withdrawn { send: SEND }),
        ("declined", Control::Declined { send: SEND, why: Decline::Closing }),
        ("refused", Control::Declined { send: SEND, why: Decline::ByProgram }),
        ("over-limit", Control::Declined { send: SEND, why: Decline::OverLimit }),
        ("no-memory", Control::Declined { send: SEND, why: Decline::NoMemory }),
        ("ask", Control::Credit(Credit::Request { len: 64 << 10, behind: 0 })),
        ("credit-request-for-more", Control::Credit(Credit::Request { len: 64 << 10, behind: 512 })),
        ("credit-cancel", Control::Credit(Credit::Cancel)),
        ("credit", Control::Credit(Credit::Grant { bytes: 64 << 10, envelopes: 512, answer: true })),
        ("arrived", Control::Arrived { count: 3, dropped: true }),
        ("reserved-credit", Control::Credit(Credit::Reserved { envelopes: 1024 })),
        ("blocked", Control::Credit(Credit::Blocked)),
        ("credit-recall", Control::Credit(Credit::Recall { bytes: 64 << 10, envelopes: 1024 })),
        ("credit-return", Control::Credit(Credit::Return { bytes: 1 << 20, envelopes: 512 })),
        ("loan", Control::Loan(TAG, Loan { len: 5, number: 6, file: 7, offset: 8192 })),
        ("map", Control::Map(FileOffer { number: 7, inode: 9, len: 16 << 20 })),
        ("unmap", Control::Unmap(7)),
        ("mapped", Control::Mapped(7)),
        ("bye", Control::Bye),
        ("memory", Control::Memory { used: 1 << 20, limit: 1 << 30 }),
    ] {
        let (header, block) = control.encode();
        let header = check(name, header, &block[..header.len()]);
        assert_eq!(Control::decode(header, block[..header.len()].into()).unwrap(), control);
        seen.push(header);
    }
    for kind in (0..=255).filter_map(|number| Header([number << 16, 0, 0, 0]).kind()) {
        assert!(seen.iter().any(|header| header.kind() == Some(kind)), "no {kind:?} frame is recorded");
    }
}
