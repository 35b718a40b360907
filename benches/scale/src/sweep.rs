//! Whether a size, an alignment or traffic in both directions meets a cliff. It prints a table, and has no MPI twin.

use std::time::Instant;

use nearwire::{Endpoint, Job, PeerId, Result};

/// One byte, and each length above which some route or copy changes its way. Each is also tried with a byte more.
const SIZES: [usize; 12] =
    [1, 32, 1 << 10, 2047, 4 << 10, 16 << 10, 32 << 10, 64 << 10, 256 << 10, 1 << 20, (32 << 20) - 1, 64 << 20];
const PASSES: usize = 7;
const PAGE: usize = 4096;
/// Larger than a core's own caches.
const ROTATION: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Aligned,
    OneByteMore,
    Unaligned,
    /// As `malloc` places a large buffer.
    At16,
    Rotating,
    BothWays,
}

const VARIANTS: [Variant; 6] =
    [Variant::Aligned, Variant::OneByteMore, Variant::Unaligned, Variant::At16, Variant::Rotating, Variant::BothWays];

struct Side<'a> {
    endpoint: &'a mut Endpoint,
    peer: PeerId,
    leads: bool,
    outgoing: &'a mut [u8],
    incoming: &'a mut [u8],
}

pub fn by_size(job: &mut Job) -> Result<()> {
    let (peer, leads) = (job.peer(1 - job.rank())?, job.rank() == 0);
    let mut memory = [(); 2].map(|()| vec![1u8; SIZES[SIZES.len() - 1] + 2 * PAGE]);
    let [outgoing, incoming] = memory.each_mut().map(|bytes| {
        let start = bytes.as_ptr().align_offset(PAGE);
        &mut bytes[start..]
    });
    let mut side = Side { endpoint: job.endpoint(), peer, leads, outgoing, incoming };
    let mut table =
        String::from("     bytes    aligned, ns  a byte more    unaligned        at 16     rotating    both ways\n");
    for size in SIZES {
        let mut best = [f64::MAX; VARIANTS.len()];
        for (place, &variant) in (0..PASSES).flat_map(|_| VARIANTS.iter().enumerate()) {
            best[place] = best[place].min(side.nanoseconds_each(size, variant)?);
        }
        let ratios = best[1..].iter().map(|time| format!("{:13.2}", time / best[0]));
        table += &format!("{size:10}{:15.0}{}\n", best[0], String::from_iter(ratios));
    }
    if leads {
        print!("{table}");
    }
    Ok(())
}

impl Side<'_> {
    /// A turn is one message of fresh data, or one each way at once.
    fn nanoseconds_each(&mut self, size: usize, variant: Variant) -> Result<f64> {
        let len = size + usize::from(variant == Variant::OneByteMore);
        let (turns, stride) = (2 * ((16 << 20) / (size + 8192)).max(1), len.next_multiple_of(PAGE));
        let mut began = Instant::now();
        for turn in 0..turns + 2 {
            // The first two turns bring the sides together.
            if turn == 2 {
                began = Instant::now();
            }
            let (from, to) = match variant {
                Variant::Unaligned => (1, 43),
                Variant::At16 => (16, 16),
                Variant::Rotating => [turn / 2 % (ROTATION / stride).max(1) * stride; 2].into(),
                _ => (0, 0),
            };
            let (outgoing, incoming) = (&mut self.outgoing[from..][..len], &mut self.incoming[to..][..len]);
            let is_mine = (turn % 2 == 0) == self.leads;
            let (sends, receives) = (is_mine || variant == Variant::BothWays, !is_mine || variant == Variant::BothWays);
            if sends {
                outgoing.iter_mut().step_by(64).for_each(|byte| *byte = turn as u8);
            }
            self.endpoint.scope(|scope| {
                receives.then(|| scope.recv(self.peer, 1, incoming)).transpose()?;
                sends.then(|| scope.send(self.peer, 1, outgoing)).transpose()
            })?;
            assert!(!receives || incoming.iter().step_by(64).all(|&byte| byte == turn as u8));
        }
        Ok(began.elapsed().as_nanos() as f64 / turns as f64)
    }
}
