//! Credits. One credit is one posted receive, and all links together never get more than the pool has buffers,
//! so every packet finds a receive.

use super::packet::{Immediate, Kind};

/// The least window. The last credit is kept for returning credits; with only one more, each return would call for
/// another.
pub const FLOOR: usize = 3;
const START: usize = 32;
pub const CEILING: usize = 128;

/// Shares out the receive buffers of one pool.
pub struct CreditPool {
    free: usize,
    links: usize,
    /// How many links are sure of their floor, whatever the others have borrowed.
    guaranteed_links: usize,
    spare: usize,
}

impl CreditPool {
    pub fn new(receives: usize) -> CreditPool {
        let (free, guaranteed_links) = (receives, receives / 5);
        CreditPool { free, links: 0, guaranteed_links, spare: free - guaranteed_links * FLOOR }
    }

    pub fn links(&self) -> usize {
        self.links
    }

    fn lendable(&self) -> usize {
        self.free - self.guaranteed_links.saturating_sub(self.links) * FLOOR
    }

    /// Lends no more than a third of what is left, since an idle link never gives anything back.
    fn lend(&mut self, wanted: usize) -> usize {
        let lent = wanted.min(self.lendable() / 3);
        self.free -= lent;
        lent
    }

    pub fn open(&mut self) -> Option<Window> {
        self.free = self.free.checked_sub(FLOOR)?;
        self.links += 1;
        let size = FLOOR + self.lend(START - FLOOR);
        Some(Window { size, granted: size, ..Window::default() })
    }

    pub fn close(&mut self, window: &Window) {
        self.free += window.size;
        self.links -= usize::from(window.size > 0);
    }

    /// Follows demand. The window's receives must then be made up to its size, before it grants again.
    pub fn adjust(&mut self, window: &mut Window) {
        let share = FLOOR + self.spare / self.links;
        if window.size > share && self.lendable() < self.spare / 8 {
            // A receive that is posted cannot be taken back.
            let size = share.max(window.size - window.used);
            self.free += window.size - size;
            window.size = size;
        } else if window.starved {
            window.size += self.lend(window.size.min(CEILING - window.size));
        }
        (window.starved, window.used) = (false, 0);
    }
}

/// The credits of one link, in both directions. By default there are none, for a connection without packets.
#[derive(Default)]
pub struct Window {
    /// The receives set aside for the peer.
    size: usize,
    /// The part of them that the peer has been told of, and has not yet been seen to use.
    granted: usize,
    /// How many of them have had a packet, and have not been posted again.
    used: usize,
    starved: bool,
    /// What the peer has granted us.
    credits: usize,
}

impl Window {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes the peer's first grant.
    pub fn start(&mut self, credits: u8) {
        self.credits = credits.into();
    }

    /// How many packets other than [`Kind::Credit`] may go now.
    pub fn sendable(&self) -> usize {
        self.credits.saturating_sub(1)
    }

    /// Whether the peer runs so low that credits must go even with nothing to ride on.
    pub fn must_grant(&self) -> bool {
        self.granted <= self.size / 2 && self.credits > 0
    }

    /// Spends a credit on a packet, which carries all that the peer is owed.
    pub fn spend(&mut self, kind: Kind, received: u16) -> Immediate {
        self.credits -= 1;
        let credits = (self.size - std::mem::replace(&mut self.granted, self.size)) as u8;
        Immediate { kind, starved: kind != Kind::Credit && self.credits == 1, credits, received }
    }

    pub fn receive(&mut self, immediate: Immediate) -> Result<(), &'static str> {
        self.granted = self.granted.checked_sub(1).ok_or("a packet with no credit")?;
        self.used += 1;
        self.credits += usize::from(immediate.credits);
        self.starved |= immediate.starved;
        if self.credits > CEILING { Err("more credits than a window holds") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    struct Side {
        window: Window,
        inbound: VecDeque<Immediate>,
        unsent: usize,
    }

    /// Lets one side of a link receive up to `batch` packets and send what it can. Says whether anything moved.
    fn step(credit_pool: &mut CreditPool, side: &mut Side, other: &mut Side, batch: usize) -> bool {
        let (received, before) = (batch.min(side.inbound.len()), other.inbound.len());
        side.inbound.drain(..received).for_each(|immediate| side.window.receive(immediate).unwrap());
        let still_posted = side.window.size - received;
        credit_pool.adjust(&mut side.window);
        assert!(side.window.size >= still_posted, "a posted receive would be lent to another link");
        for _ in 0..side.window.sendable().min(side.unsent).min(batch) {
            side.unsent -= 1;
            other.inbound.push_back(side.window.spend(Kind::First, 0));
        }
        if side.window.must_grant() {
            other.inbound.push_back(side.window.spend(Kind::Credit, 0));
        }
        assert!(other.inbound.len() <= other.window.size, "a packet would find no receive");
        received > 0 || other.inbound.len() > before
    }

    #[test]
    fn every_packet_finds_a_receive_and_links_neither_stall_nor_chatter() {
        for (seed, count) in (1..200_u64).zip([1, 2, 7, 51].into_iter().cycle()) {
            let mut state = seed;
            let mut random = |below: usize| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                (state >> 33) as usize % below
            };
            let mut pools = [CreditPool::new(256), CreditPool::new(256)];
            let mut links = Vec::new();
            for _ in 0..count {
                let side = |credit_pool: &mut CreditPool| Side {
                    window: credit_pool.open().unwrap(),
                    inbound: [].into(),
                    unsent: 0,
                };
                let [mut a, mut b] = pools.each_mut().map(side);
                a.window.start(b.window.size as u8);
                b.window.start(a.window.size as u8);
                (a.unsent, b.unsent) = (random(400), random(2) * random(400));
                links.push([a, b]);
                for _ in 0..100 {
                    let (link, batch) = (random(links.len()), random(40));
                    let [a, b] = &mut links[link];
                    _ = if random(2) == 0 {
                        step(&mut pools[0], a, b, batch)
                    } else {
                        step(&mut pools[1], b, a, batch)
                    };
                    assert!(links.iter().map(|[a, _]| a.window.size).sum::<usize>() <= 256);
                }
            }
            for [a, b] in &mut links {
                let quiet = (0..2000).any(|_| !(step(&mut pools[0], a, b, 999) | step(&mut pools[1], b, a, 999)));
                assert!(quiet && a.unsent + b.unsent == 0, "seed {seed}");
            }
        }
    }

    #[test]
    fn an_exhausted_pool_refuses_until_a_link_closes() {
        let mut credit_pool = CreditPool::new(64);
        let windows: Vec<_> = std::iter::from_fn(|| credit_pool.open()).collect();
        assert!(windows.len() >= 64 / 5);
        credit_pool.close(&windows[0]);
        assert!(credit_pool.open().is_some());
    }

    #[test]
    fn a_peer_cannot_overdraw_or_inflate() {
        let immediate = |credits| Immediate { kind: Kind::First, starved: false, credits, received: 0 };
        let mut window = CreditPool::new(64).open().unwrap();
        (0..window.size).for_each(|_| window.receive(immediate(0)).unwrap());
        assert!(window.receive(immediate(0)).is_err());
        assert!(CreditPool::new(64).open().unwrap().receive(immediate(255)).is_err());
    }
}
