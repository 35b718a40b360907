//! Headers and control frames.

use proptest::{collection::vec, prelude::*, sample::Index, sample::select};

use crate::{
    ErrorKind, Tag,
    wire::{Control, Credit, Decline, FileOffer, Header, Kind, Loan, Rts},
};

fn tag() -> impl Strategy<Value = Tag> {
    (any::<(u64, u64, u32)>(), 0..=Tag::HAS_DATA | Tag::RESERVED).prop_map(|((bits, data, space), flags)| Tag {
        bits,
        data,
        space,
        flags,
    })
}

fn control() -> impl Strategy<Value = Control> {
    (tag(), any::<([u64; 3], u32, bool, Index)>()).prop_map(|(tag, ([send, len, word], checksum, flag, kind))| {
        *kind.get(&[
            Control::Rts(tag, Rts { len, send, address: word, checksum, pull: flag }),
            Control::Cts { send, receive: word, len, revocable: flag },
            Control::Fin { send },
            Control::Withdraw { tag, send },
            Control::Withdrawn { send },
            Control::Declined { send, why: if flag { Decline::NoMemory } else { Decline::ByProgram } },
            Control::Credit(Credit::Request { len, behind: word }),
            Control::Credit(Credit::Cancel),
            Control::Credit(Credit::Grant { bytes: len, envelopes: word, answer: flag }),
            Control::Loan(tag, Loan { len, number: send, file: word, offset: !len }),
            Control::Map(FileOffer { number: send, inode: word, len }),
            Control::Unmap(word),
            Control::Mapped(word),
            Control::Memory { used: len, limit: word },
            Control::Arrived { count: len, dropped: flag },
            Control::Credit(Credit::Reserved { envelopes: len }),
            Control::Credit(Credit::Blocked),
            Control::Credit(Credit::Recall { bytes: len, envelopes: word }),
            Control::Credit(Credit::Return { bytes: len, envelopes: word }),
            Control::Bye,
        ])
    })
}

fn passes_its_checksum(header: Header, payload: &[u8]) -> bool {
    let mut checksum = header.begin_checksum();
    checksum.update(payload);
    checksum.finalize() == header.checksum()
}

proptest! {
    #![proptest_config(super::cases(1000))]

    #[test]
    fn no_field_of_a_header_disturbs_another(tag in tag(), len: u32, mark: u16, old_mark: u16, option: bool) {
        let header = Header::envelope(Kind::Eager, len as usize, tag).with_option(option).with_mark(old_mark);
        let header = Header::from_bytes(&header.with_checksum_of([1][..].into()).with_mark(mark).to_bytes());
        prop_assert_eq!((header.kind(), header.len(), header.tag()), (Some(Kind::Eager), len as usize, tag));
        prop_assert_eq!((header.mark(), header.option()), (mark, option));
        prop_assert!(passes_its_checksum(header, &[1]));
    }

    #[test]
    fn any_bytes_are_a_header_whose_kind_is_its_number_or_none(bytes: [u8; 32]) {
        let header = Header::from_bytes(&bytes);
        prop_assert_eq!(header.to_bytes(), bytes);
        prop_assert!(header.kind().is_none_or(|kind| kind as u8 == bytes[2] && header.is(kind)));
        prop_assert_eq!(header.tag().flags & !(Tag::HAS_DATA | Tag::RESERVED), 0);
    }

    #[test]
    fn the_checksum_covers_every_bit_but_the_mark(tag in tag(), payload in vec(any::<u8>(), ..40), bit: Index) {
        let header = Header::envelope(Kind::Eager, payload.len(), tag).with_checksum_of(payload[..].into());
        let mut bytes = [&header.to_bytes()[..], &payload].concat();
        let bit = bit.index(8 * bytes.len());
        bytes[bit / 8] ^= 1 << (bit % 8);
        let (header, payload) = bytes.split_first_chunk().unwrap();
        prop_assert_eq!(passes_its_checksum(Header::from_bytes(header), payload), bit < 16);
    }

    #[test]
    fn a_control_frame_reads_back(control in control(), mark: u16) {
        let (header, body) = control.encode();
        let payload = body[..header.len()].into();
        let header = Header::from_bytes(&header.with_checksum_of(payload).with_mark(mark).to_bytes());
        prop_assert_eq!(Control::decode(header, payload).unwrap(), control);
    }

    #[test]
    fn a_control_frame_of_another_length_is_a_protocol_error(control in control(), len in 0..40usize) {
        let (Header([lead, second, third, fourth]), _) = control.encode();
        let header = Header([lead & u64::from(u32::MAX) | (len as u64) << 32, second, third, fourth]);
        let error = Control::decode(header, [0; 40][..len].into()).err().map(|error| error.kind());
        prop_assert_eq!(error, (lead >> 32 != len as u64).then_some(ErrorKind::Protocol));
    }

    #[test]
    fn any_frame_is_refused_or_is_what_it_says(
        mut bytes: [u8; 32],
        kind in 0..22u8,
        len in select(&[0, 8, 32, u32::MAX][..]),
        payload: [u8; 32],
        arrived in select(&[0, 7, 8, 32][..]),
    ) {
        bytes[2] = kind;
        bytes[4..8].copy_from_slice(&len.to_le_bytes());
        let arrived = arrived.min(len as usize);
        match Control::decode(Header::from_bytes(&bytes), payload[..arrived].into()) {
            Ok(control) => {
                let (header, _) = control.encode();
                prop_assert_eq!((header.kind_number(), header.len(), arrived), (kind, len as usize, len as usize));
            }
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Protocol),
        }
    }
}
