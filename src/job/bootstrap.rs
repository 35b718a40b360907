//! Exchanging addresses at the root: each rank tells rank 0 its own, and gets the table of all.
//!
//! This bootstrap uses temporary endpoints. So a job's own endpoints start with no links, a process that is turned
//! away never touches them, and the root's port is free again afterwards.

use std::{collections::BTreeMap, net::SocketAddr, thread, time::Duration};

use super::{Space, launcher::Member, missing::never_arrived, open_endpoint};
use crate::{
    Address, Config, Endpoint, Error, ErrorKind, Event, Filter, Peer, PeerId, Result, Tag, Timed, Transport,
    config::LONGEST_TIMEOUT, connect::Name, log::printable, sys::Moment, wire::codec::Reader,
};

const HELLO: Tag = Space::Bootstrap.tag(0);
/// The answers: the table, or the text of an error.
const TABLE: Tag = Space::Bootstrap.tag(1);
const MISSING: Tag = Space::Bootstrap.tag(2);
const CONFLICT: Tag = Space::Bootstrap.tag(3);

/// How long past the deadline an answer may take.
const GRACE: Duration = Duration::from_secs(5);
/// How long rank 0 stays after a conflict, to tell ranks that are still on their way.
const LINGER: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(100);

struct Hello {
    member: Member,
    /// How much longer the rank will wait.
    timeout: Duration,
    address: Address,
}

impl Hello {
    fn encode(&self) -> Vec<u8> {
        let words = [self.member.rank as u64, self.member.size as u64, self.timeout.as_millis() as u64];
        [words.map(u64::to_le_bytes).as_flattened(), &self.address.to_bytes()].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Reader(bytes);
        let (rank, size, timeout) = (bytes.word()?, bytes.word()?, bytes.word()?);
        Some(Self {
            member: Member::new(rank as usize, size as usize).ok()?,
            timeout: Duration::from_millis(timeout).min(LONGEST_TIMEOUT),
            address: Address::from_bytes(&bytes.fixed::<{ Address::LEN }>()?).ok()?,
        })
    }
}

pub(super) struct Bootstrap<'a> {
    endpoint: Box<Endpoint>,
    member: Member,
    root: &'a str,
    began: Moment,
    deadline: Moment,
}

impl<'a> Bootstrap<'a> {
    pub fn open(config: &Config, member: Member, root: &'a str, port: u16) -> Result<Self> {
        let began = Moment::now();
        let (is_root, name) = (member.rank == 0, Name::parse(root)?);
        if is_root && !config.interfaces.is_empty() {
            name.look_up();
        }
        let own = Config {
            listens: config.listens && is_root,
            ports: is_root.then_some(port..=port),
            advertised: Vec::new(),
            root: Some(name.places().iter().map(SocketAddr::ip).collect()),
            ..config.clone()
        }
        .routes([Transport::Shm, Transport::Tcp]);
        let endpoint = open_endpoint(own).map_err(|error| match error.raw_os_error() {
            Some(code @ (libc::EADDRINUSE | libc::EACCES)) if member.rank == 0 => {
                let cause = std::io::Error::from_raw_os_error(code);
                let message = format!(
                    "rank 0 cannot listen at the job's root, {root}: {cause}. Check that no other process is rank 0, \
                     or give NEARWIRE_ROOT another port"
                );
                Error::new(ErrorKind::System, message).caused_by(&cause)
            }
            _ => error,
        })?;
        Ok(Self { endpoint, member, root, began, deadline: began + config.timeout })
    }

    /// Every rank's address, in the order of the ranks.
    #[inline(never)]
    pub fn exchange(mut self, own: &Address) -> Result<Vec<Address>> {
        let table = if self.member.rank == 0 { self.serve_as_root(own) } else { self.join_root(own) };
        let size = self.member.size;
        // Whoever lacks its answer reports that itself.
        let _ = self.endpoint.close_within(GRACE);
        let table = table?;
        if table.len() != size * Address::LEN {
            return Err(Error::protocol("its table of addresses has the wrong length").said_of("rank 0"));
        }
        table.chunks(Address::LEN).map(Address::from_bytes).collect()
    }

    fn join_root(&mut self, own: &Address) -> Result<Vec<u8>> {
        loop {
            let error = match Timed::until(&mut self.endpoint, self.deadline).connect_to(self.root) {
                Ok(root) => match self.ask(&root, own) {
                    // That was the end of an earlier job's bootstrap at the same place.
                    Err(error) if error.kind() == ErrorKind::Closed => error,
                    answer => return answer,
                },
                Err(error) => error,
            };
            if self.deadline.has_passed() {
                return Err(self.no_root(&error));
            }
            if error.kind() != ErrorKind::Closed {
                return Err(error.said_of("cannot join the job at its root:"));
            }
            thread::sleep(RETRY_AFTER);
        }
    }

    fn no_root(&self, last: &Error) -> Error {
        let message = format!(
            "rank 0 of {} did not answer at {} within {:.1?}, and only it can tell who else is missing. Check that it \
             has started and that NEARWIRE_ROOT leads to it, or raise NEARWIRE_TIMEOUT. It also stops listening once \
             the job has begun, perhaps with another process as rank {}{}. In the end {last}",
            self.member.size,
            self.root,
            self.deadline - self.began,
            self.member.rank,
            self.advice_on_interfaces()
        );
        Error::new(ErrorKind::TimedOut, message)
    }

    /// A sentence to append, if the setting may keep a rank from the root.
    fn advice_on_interfaces(&self) -> &'static str {
        if self.endpoint.engine.common().config.interfaces.is_empty() {
            return "";
        }
        ". Rank 0 listens only on NEARWIRE_INTERFACES and on the addresses that the root's name has on its node"
    }

    fn ask(&mut self, root: &Peer, own: &Address) -> Result<Vec<u8>> {
        let timeout = self.deadline.left();
        let hello = Hello { member: self.member, timeout, address: own.clone() };
        let lost = |error: Error| error.said_of("rank 0 did not say whether the job has begun:");
        let limit = self.deadline + GRACE;
        Timed::until(&mut self.endpoint, limit).send(root, HELLO, &hello.encode()).map_err(lost)?;
        let (bytes, status) =
            Timed::until(&mut self.endpoint, limit).recv_vec(root, Filter::masked(TABLE, 0)).map_err(lost)?;
        let kind = match status.tag() {
            TABLE => return Ok(bytes),
            MISSING => ErrorKind::TimedOut,
            _ => ErrorKind::InvalidInput,
        };
        Err(Error::new(kind, printable(&String::from_utf8_lossy(&bytes))))
    }

    fn serve_as_root(&mut self, own: &Address) -> Result<Vec<u8>> {
        let mut present = BTreeMap::new();
        let mut heard = Vec::new();
        let outcome = self.gather(&mut present, &mut heard).map(|()| {
            let others = present.values().map(|(_, address)| address);
            [own].into_iter().chain(others).flat_map(Address::to_bytes).collect::<Vec<_>>()
        });
        match &outcome {
            Ok(table) => self.answer(&heard, TABLE, table),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                self.answer(&heard, MISSING, error.to_string().as_bytes());
            }
            Err(error) => self.turn_all_away(&heard, error.to_string().as_bytes()),
        }
        outcome
    }

    fn gather(&mut self, present: &mut BTreeMap<usize, (Peer, Address)>, heard: &mut Vec<PeerId>) -> Result<()> {
        let size = self.member.size;
        while present.len() < size - 1 {
            let Some((peer, hello)) = self.next_hello(self.deadline) else {
                present.retain(|_, (peer, _)| peer.ending().is_none());
                let missing: Vec<_> = (1..size).filter(|rank| !present.contains_key(rank)).collect();
                let error = never_arrived(&missing, size, self.deadline - self.began);
                return Err(Error::new(error.kind(), format!("{error}{}", self.advice_on_interfaces())));
            };
            heard.push(peer.id());
            let Hello { member, timeout, address } = hello;
            if member.size != size {
                return Err(Error::invalid(format!(
                    "the ranks disagree on the job's size: it is {size} for rank 0, and {} for {peer}. Give all \
                     the same size, and each job a root of its own",
                    member.size
                )));
            }
            // A rank that has died since it arrived may be started again.
            if let Some((first, _)) = present.get(&member.rank).filter(|(first, _)| first.ending().is_none()) {
                return Err(Error::invalid(format!(
                    "two processes are rank {}: {first} and {peer}. Give each a rank of its own, and each job a \
                     root of its own",
                    member.rank
                )));
            }
            // The first rank to time out needs the list of missing ranks by then.
            self.deadline = self.deadline.min(Moment::now() + timeout);
            present.insert(member.rank, (peer, address));
            if present.len() == size - 1 {
                present.retain(|_, (peer, _)| peer.ending().is_none());
            }
        }
        Ok(())
    }

    /// `None` at the deadline.
    fn next_hello(&mut self, deadline: Moment) -> Option<(Peer, Hello)> {
        loop {
            if let Event::Message(status) =
                Timed::until(&mut self.endpoint, deadline).watch(Filter::from(HELLO)).ok()?
                && let Ok((bytes, _)) = Timed::until(&mut self.endpoint, deadline).recv_vec(status.source(), HELLO)
                && let Some(hello) = Hello::decode(&bytes).filter(|hello| hello.member.rank > 0)
                && let Some(peer) = self.endpoint.peer(status.source())
            {
                return Some((peer, hello));
            }
        }
    }

    fn turn_all_away(&mut self, heard: &[PeerId], why: &[u8]) {
        self.answer(heard, CONFLICT, why);
        let deadline = self.deadline.min(Moment::now() + LINGER);
        while let Some((peer, _)) = self.next_hello(deadline) {
            self.answer(&[peer.id()], CONFLICT, why);
        }
    }

    fn answer(&mut self, ranks: &[PeerId], tag: Tag, bytes: &[u8]) {
        // One rank's death must not keep the answer from the others, who will find it out when they name that rank.
        let _ = Timed::until(&mut self.endpoint, self.deadline.max(Moment::now()) + GRACE).scope(|scope| {
            let sends: Vec<_> = ranks.iter().filter_map(|&rank| scope.send(rank, tag, bytes).ok()).collect();
            sends.into_iter().for_each(|send| drop(scope.wait(send)));
            Ok(())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::recordings::{assert_recorded, recorded, with_later_field};

    #[test]
    fn the_recorded_hello_holds_with_or_without_later_fields() {
        let address = Address::from_bytes(&recorded("address")).unwrap();
        for bytes in [recorded("job.hello"), with_later_field("job.hello")] {
            let hello = Hello::decode(&bytes).unwrap();
            assert_eq!(
                (hello.member.rank, hello.member.size, hello.timeout.as_secs(), &hello.address),
                (2, 5, 60, &address)
            );
            assert_recorded("job.hello", &hello.encode());
        }
        let tags = [HELLO, TABLE, MISSING, CONFLICT].map(|tag| (tag.space, tag.bits));
        assert_eq!(tags, [(1, 0), (1, 1), (1, 2), (1, 3)]);
    }
}
