//! The schedules are part of the wire format, as ranks of two releases must expect each other's messages.

use super::{
    Arguments, Shape, long, opening,
    placement::Placement,
    schedule::{Schedule, Step},
};
use crate::{
    ElementKind, Reduction,
    buffer::{Area, Extent},
    wire::collective::Kind,
};

/// For one rank, each transfer's direction and partner, and the place and length of its bytes.
fn transfers(kind: Kind, nodes: &[u64], rank: usize, block: usize) -> Vec<[u64; 4]> {
    let (size, root, placement) = (nodes.len(), nodes.len() / 2, Placement::new(nodes));
    let has_all_blocks = match kind {
        Kind::Gather | Kind::Scatter => rank == root,
        _ => matches!(kind, Kind::Allgather | Kind::ReduceScatter | Kind::Alltoall),
    };
    let (element, reduction, root) = (ElementKind::U8, Reduction::Sum, if kind.has_root() { root } else { 0 });
    let arguments = Arguments { kind, element, reduction, root, counts: None, input_counts: None };
    let len = if has_all_blocks { size * block } else { block };
    let shape = Shape::new(arguments, (rank as u32, size as u32), len, None).unwrap();
    let mut schedule = Schedule::default();
    opening::exchange_nodes(&mut schedule, &shape);
    opening::confirm_nodes(&mut schedule, &shape);
    if opening::is_short(&shape, &placement) {
        opening::plan_short(&mut schedule, &shape, &placement);
    } else {
        opening::plan_empty(&mut schedule, &shape, &placement);
        long::plan(&mut schedule, &shape, &placement);
    }
    let entry = |direction, partner: u32, Extent { area, at, len }| {
        Some([direction, partner.into(), if area == Area::Scratch { 0 } else { at as u64 }, len as u64])
    };
    let entries = schedule.steps.iter().filter_map(|&step| match step {
        Step::Send { to, bytes } => entry(0, to, bytes),
        Step::Receive { from, into } | Step::Reduce { from, into, .. } => entry(1, from, into),
        Step::Local(_) | Step::AwaitReceives | Step::EndOfRound => None,
    });
    entries.collect()
}

#[test]
fn the_recorded_schedules_hold() {
    use Kind::*;
    let one_node = [2, 3, 8, 9, 40].map(|size| vec![0; size]);
    let many_nodes = [(2, 2), (7, 2), (11, 5), (30, 3), (70, 70)];
    let many_nodes = many_nodes.map(|(size, nodes)| Vec::from_iter((0..size).map(|rank| rank % nodes)));
    let mut checksum = crc32fast::Hasher::new();
    for nodes in one_node.iter().chain(&many_nodes) {
        for kind in [Broadcast, Reduce, Allreduce, Gather, Scatter, Allgather, ReduceScatter, Alltoall] {
            for block in [0, 1, 1000, 8192, 8193, 65_536, 65_537, 5_000_001] {
                for rank in [0, 1, nodes.len() / 2, nodes.len() - 1] {
                    checksum.update(bytemuck::cast_slice(&transfers(kind, nodes, rank, block)));
                }
            }
        }
    }
    assert_eq!(checksum.finalize(), 0xcc50_4248, "other schedules need a version of their own");
}
