//! A dissemination barrier: in round k, a rank signals the one 2^k above it and hears from the one 2^k below.
//!
//! Signals from one rank arrive in order, so successive barriers need no numbers. A rank that finds another gone plays
//! the remaining rounds and passes the news on, because ranks that have no link to the lost one would wait for ever.

use super::Space;
use crate::{
    Error, ErrorKind, Peer, Status,
    buffer::Buffer,
    engine::{Engine, call::without_buffer},
    proto::{Destination, OpId, Owner, SendMode},
    wire::collective,
};

/// Release 1 knows only these, and a signal's data bits depend on their number.
const LOSSES: &[(ErrorKind, &str)] = collective::LOSSES.split_at(4).0;

#[derive(Default)]
pub(super) struct Barrier {
    round: u32,
    /// The signal that this round waits for, once the round has begun.
    hearing: Option<OpId>,
    /// The barrier is not left before these have gone, or they would need a further call.
    telling: Vec<OpId>,
    loss: Option<Loss>,
}

struct Loss {
    rank: usize,
    /// An index into [`LOSSES`].
    how: usize,
}

impl Loss {
    fn seen(rank: usize, error: &Error) -> Self {
        Self { rank, how: LOSSES.iter().position(|&(kind, _)| kind == error.kind()).unwrap_or(0) }
    }

    fn told(signal: Status, size: usize) -> Option<Self> {
        let data = signal.tag().data()? as usize;
        Some(Self { rank: data / LOSSES.len() % size, how: data % LOSSES.len() })
    }

    fn to_data(&self) -> u64 {
        (self.rank * LOSSES.len() + self.how) as u64
    }

    fn to_error(&self, peers: &[Peer]) -> Error {
        let (rank, peer, (kind, how)) = (self.rank, &peers[self.rank], LOSSES[self.how]);
        let error = match peer.ending() {
            Some(ending) => ending.clone().said_of(format_args!("the barrier lacks rank {rank}:")),
            None => Error::new(kind, format!("the barrier lacks rank {rank}: another rank found that it {how}")),
        };
        error.concerning(peer.id())
    }
}

impl Barrier {
    pub fn poll(&mut self, engine: &mut Engine, rank: usize, peers: &[Peer]) -> Option<crate::Result<()>> {
        while let Some((below, above)) = self.partners(rank, peers.len()) {
            let hearing = match self.hearing {
                Some(hearing) => hearing,
                None => match self.begin_round(engine, &peers[below], &peers[above]) {
                    Ok(hearing) => hearing,
                    Err(error) => return Some(Err(error)),
                },
            };
            let loss = match engine.ops().collect_result(hearing)? {
                Ok(signal) => Loss::told(signal, peers.len()),
                Err(error) => Some(Loss::seen(below, &error)),
            };
            (self.round, self.hearing, self.loss) = (self.round + 1, None, self.loss.take().or(loss));
        }
        // A signal that fails is no loss in itself: its receiver may have had it, and left.
        self.telling.retain(|&signal| engine.ops().collect_result(signal).is_none());
        self.telling.is_empty().then(|| {
            self.round = 0;
            self.loss.take().map_or(Ok(()), |loss| Err(loss.to_error(peers)))
        })
    }

    /// Whom this round hears from and whom it signals. `None` after the last round.
    fn partners(&self, rank: usize, size: usize) -> Option<(usize, usize)> {
        let distance = 1 << self.round;
        (distance < size).then(|| ((rank + size - distance) % size, (rank + distance) % size))
    }

    fn begin_round(&mut self, engine: &mut Engine, below: &Peer, above: &Peer) -> crate::Result<OpId> {
        let tag = Space::Barrier.tag(self.round.into());
        let news = self.loss.as_ref().map_or(tag, |loss| tag.with_data(loss.to_data()));
        let telling = engine.begin_send(above.id(), news, Buffer::default(), SendMode::Standard, Owner::KEEP);
        self.telling.push(without_buffer(telling)?);
        let (source, nothing) = (engine.use_source(below.into())?, Destination::Buffer(Buffer::default()));
        Ok(*self.hearing.insert(engine.begin_receive(source, tag.into(), nothing, Owner::KEEP)))
    }

    pub fn timed_out(&self, rank: usize, peers: &[Peer]) -> Error {
        let late = |what: &str| Error::new(ErrorKind::TimedOut, format!("the deadline passed in a barrier: {what}"));
        let Some((below, _)) = self.partners(rank, peers.len()) else {
            return late("every rank has entered it, and one has not taken this rank's signal");
        };
        let or_another = if self.round == 0 { "" } else { ", or waits for a rank that has not" };
        late(&format!("rank {below} has not entered it{or_another}")).concerning(peers[below].id())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorded_numbers_of_signals_hold() {
        use ErrorKind::*;
        let data = [Unreachable, Closed, Died, Refused].map(|kind| Loss::seen(5, &Error::new(kind, "lost")).to_data());
        assert_eq!((Space::Barrier.tag(0).space, data), (2, [20, 21, 22, 23]));
    }
}
