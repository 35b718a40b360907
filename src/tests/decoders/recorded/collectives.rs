//! The signatures of collectives, and every kind of notice.

use crate::{
    ElementKind, ErrorKind, Reduction,
    proto::collective::{Arguments, Shape},
    wire::{
        self, Header,
        collective::{Cause, Kind, LOSSES, MOST_LISTED, News, Notice, Signature},
        recordings::{assert_recorded, recorded, with_later_field},
    },
};

const GROUP: u64 = 0x1122;

/// Rank 2's of three, with a buffer of so many items.
fn signature(
    (kind, element, reduction): (Kind, ElementKind, Reduction),
    root: usize,
    counts: Option<&[usize]>,
    items: usize,
) -> Signature {
    let arguments = Arguments { kind, element, reduction, root, counts, input_counts: None };
    Shape::new(arguments, (2, 3), items * element.size(), None).unwrap().signature
}

fn barrier_and_reduce() -> [Signature; 2] {
    [
        signature((Kind::Barrier, ElementKind::U8, Reduction::Sum), 0, None, 0),
        signature((Kind::Reduce, ElementKind::F32, Reduction::Max), 2, None, 10),
    ]
}

#[test]
fn the_recorded_signatures_hold() {
    let ([barrier, reduce], counts) = (barrier_and_reduce(), Some(&[1, 2, 3][..]));
    for (name, signature) in [
        ("barrier", barrier),
        ("reduce", reduce),
        ("uneven-allgather", signature((Kind::Allgather, ElementKind::Bf16, Reduction::Sum), 0, counts, 6)),
        ("uneven-gather", signature((Kind::Gather, ElementKind::I32, Reduction::Sum), 2, counts, 6)),
    ] {
        let name = format!("collective.{name}");
        assert_recorded(&name, &Header::envelope(wire::Kind::Eager, 0, signature.to_tag(GROUP)).to_bytes());
        assert_eq!(Signature::of_tag(Header::from_bytes(recorded(&name).first_chunk().unwrap()).tag()), signature);
    }
}

#[test]
fn the_recorded_numbers_of_kinds_types_reductions_and_losses_hold() {
    let names = |name: &str, text: Vec<String>| assert_eq!(text.join(" ").to_lowercase(), name);
    let first_word = |form| Signature { form, word: 0 }.to_string().split(' ').take(1).collect();
    let kinds = "barrier broadcast reduce allreduce gather scatter allgather reduce-scatter alltoall shrink split";
    names(kinds, (0..11).map(first_word).collect());
    let name_of = |numbers| Signature::new(numbers, false, 0, 0).form;
    let mut types = ElementKind::ALL;
    types.sort_by_key(|&element| name_of((Kind::Reduce, element, Reduction::Sum)));
    names("i8 u8 i16 u16 i32 u32 i64 u64 f32 f64 f16 bf16", types.map(|it| it.to_string()).into());
    let mut reductions = Reduction::ALL;
    reductions.sort_by_key(|&reduction| name_of((Kind::Reduce, ElementKind::U8, reduction)));
    names("sum product min max average and or xor", reductions.map(|it| it.to_string()).into());
    assert_eq!((types, reductions), (ElementKind::ALL, Reduction::ALL));
    let losses = LOSSES.map(|(kind, _)| format!("{kind:?}"));
    names("unreachable closed died refused reset disconnected unsupported", losses.into());
}

#[test]
fn the_recorded_notices_hold() {
    let [barrier, reduce] = barrier_and_reduce();
    for (name, news) in [
        ("roll-call", News::RollCall),
        ("present", News::Present),
        ("lost", News::Failed(Cause::Lost { rank: 7, how: ErrorKind::Died })),
        ("mismatch", News::Failed(Cause::Mismatch([(1, barrier), (3, reduce)]))),
        ("length", News::Failed(Cause::Length { from: 1, to: 3, sent: 1 << 33, expected: 16 })),
        ("gave-up", News::Failed(Cause::GaveUp { rank: 7 })),
        ("late", News::Failed(Cause::Late { rank: 7, had_entered: false, count: 300, awaited: vec![1, 4] })),
        ("heard", News::Heard),
    ] {
        let sender = if news == News::Heard { 0 } else { 3 };
        let (label, notice) = (format!("collective.{name}"), Notice { group: GROUP, number: 9, sender, news });
        let (tag, payload) = notice.encode(MOST_LISTED);
        let header = Header::envelope(wire::Kind::Eager, payload.len(), tag);
        assert_recorded(&label, &[&header.to_bytes(), &payload[..]].concat());
        // A list goes on to the end.
        let bytes = if name == "late" { recorded(&label) } else { with_later_field(&label) };
        let (header, payload) = bytes.split_first_chunk().unwrap();
        assert_eq!(Notice::decode(Header::from_bytes(header).tag(), payload), Some(notice));
    }
}
