//! Exchanging addresses through a launcher's PMI-1 key-value store.
//!
//! Each rank puts its address. Rank 0 gets them all and puts them back as one table, so that a rank needs a request
//! for about twenty others and not for each.

mod mask;
mod port;
mod wire;

use std::{
    os::fd::RawFd,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use self::wire::{BARRIER_OUT, Reply, Wire, nonsense};
pub(super) use self::{mask::AddressMask, port::dial};
use super::{launcher::Member, missing::never_arrived};
use crate::{
    Address, Error, ErrorKind, Result,
    log::{self, log},
    sys::{Moment, fork::Birth},
};

/// Some servers read a request into a buffer of this size, whatever limits they announce.
const LONGEST_LINE: usize = 1024;
/// More than the words of a `put` take, apart from the store's name, the key and the value.
const PUT_OVERHEAD: usize = 32;
/// Ends a text that is stored in pieces.
const END: char = '.';
/// How long the launcher has for each answer once the job has ended or failed.
const GRACE: Duration = Duration::from_secs(5);
/// How long a rank that has timed out waits for the others to do so as well.
const LINGER: Duration = Duration::from_secs(1);
/// A rank takes a name after one of this many parts of the time-out.
const PARTS_BEFORE_NAMING: u32 = 6;

static USED: AtomicBool = AtomicBool::new(false);

fn second_use() -> Error {
    Error::invalid("a process can join a job through PMI only once. Keep the first `Job`, or set NEARWIRE_ROOT")
}

/// A session with the launcher. If a process ends without having finalized it, the launcher ends the job.
pub(super) struct Pmi {
    wire: Wire,
    store: String,
    longest_key: usize,
    longest_value: usize,
    timeout: Duration,
    deadline: Moment,
    has_joined: bool,
    birth: Birth,
}

impl Pmi {
    pub fn open(descriptor: RawFd, timeout: Duration) -> Result<Self> {
        if USED.swap(true, Ordering::Relaxed) {
            return Err(second_use());
        }
        let (mut wire, deadline) = (Wire::open(descriptor)?, Moment::now() + timeout);
        let greeting = wire.call("init pmi_version=1 pmi_subversion=1", "response_to_init", deadline)?.success()?;
        if let Some(version) = greeting.get("pmi_version").filter(|&version| version != "1") {
            return Err(nonsense(format_args!("it speaks version {}, and nearwire only 1", log::printable(version))));
        }
        let limits = wire.call("get_maxes", "maxes", deadline)?.success()?;
        let store = wire.call("get_my_kvsname", "my_kvsname", deadline)?.success()?.field("kvsname")?;
        // The limits count a C string's final zero.
        let longest_key = limits.field::<usize>("keylen_max")?.saturating_sub(1);
        let longest_value = limits.field::<usize>("vallen_max")?.saturating_sub(1);
        Ok(Self { wire, store, longest_key, longest_value, timeout, deadline, has_joined: false, birth: Birth::now() })
    }

    /// Every rank's address, in the order of the ranks.
    pub fn exchange(&mut self, member: Member, own: &Address, mask: &AddressMask) -> Result<Vec<Address>> {
        self.put(&format!("nw{}", member.rank), &mask.write(own))?;
        self.await_everyone(member)?;
        self.deadline = Moment::now() + self.timeout;
        if member.rank == 0 {
            let addresses = (0..member.size).map(|rank| self.get(&format!("nw{rank}"))).collect::<Result<Vec<_>>>()?;
            self.put("nw", &addresses.join(","))?;
        }
        self.call("barrier_in", BARRIER_OUT)?;
        let addresses = self.get("nw")?.split(',').map(|text| mask.read(text)).collect::<Result<Vec<_>>>()?;
        if addresses.len() != member.size || addresses[member.rank] != *own {
            let Member { rank, size } = member;
            return Err(Error::invalid(format!(
                "PMI_RANK and PMI_SIZE make this rank {rank} of {size}, and the other ranks' variables disagree"
            )));
        }
        self.has_joined = true;
        Ok(addresses)
    }

    /// The store shows nothing before its barrier, which does not say whom it waits for. The launcher's name service
    /// answers at any time, so a rank that has waited for a while takes a name there. Not every launcher has that
    /// service, and under Slurm each call to it goes through the one `srun`. So a start that is prompt makes none.
    fn await_everyone(&mut self, member: Member) -> Result<()> {
        let patience = self.timeout / PARTS_BEFORE_NAMING;
        match self.wire.call("barrier_in", BARRIER_OUT, Moment::now() + patience) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {}
            outcome => return outcome?.success().map(drop),
        }
        // By then each rank that came in time has its name.
        let (name, deadline) = (self.name_of(member.rank), self.deadline + patience);
        let publish = format!("publish_name service={name} port=waiting");
        let is_named = self.wire.call(&publish, "publish_result", deadline).is_ok_and(|reply| reply.is_success());
        match self.wire.receive(BARRIER_OUT, deadline).and_then(Reply::success) {
            Ok(_) if is_named => {
                let deadline = Moment::now() + self.timeout;
                self.wire.call(&format!("unpublish_name service={name}"), "unpublish_result", deadline).map(drop)
            }
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                let missing = is_named.then(|| self.nameless_ranks(member.size).ok()).flatten();
                Err(report_and_linger(match missing.filter(|missing| !missing.is_empty()) {
                    Some(missing) => never_arrived(&missing, member.size, self.timeout),
                    None => error.said_of("some ranks did not join the job, and the launcher cannot say which:"),
                }))
            }
            outcome => outcome.map(drop),
        }
    }

    fn nameless_ranks(&mut self, size: usize) -> Result<Vec<usize>> {
        let mut nameless = Vec::new();
        for rank in 0..size {
            let lookup = format!("lookup_name service={}", self.name_of(rank));
            if !self.wire.call(&lookup, "lookup_result", Moment::now() + GRACE)?.is_success() {
                nameless.push(rank);
            }
        }
        Ok(nameless)
    }

    /// Jobs may share a name service.
    fn name_of(&self, rank: usize) -> String {
        format!("nearwire-{:08x}-{rank}", crc32fast::hash(self.store.as_bytes()))
    }

    fn call(&mut self, request: &str, expected: &str) -> Result<Reply> {
        self.wire.call(request, expected, self.deadline)?.success()
    }

    /// Stores ASCII text of any length, in as many pieces as the limits require.
    fn put(&mut self, name: &str, text: &str) -> Result<()> {
        let text = format!("{text}{END}");
        let (mut rest, mut piece) = (text.as_str(), 0);
        while !rest.is_empty() {
            let key = self.key(name, piece)?;
            let room = self.longest_value.min(LONGEST_LINE.saturating_sub(PUT_OVERHEAD + self.store.len() + key.len()));
            if room == 0 {
                return Err(nonsense("its limits leave no room for a value"));
            }
            let (value, after) = rest.split_at(room.min(rest.len()));
            self.call(&format!("put kvsname={} key={key} value={value}", self.store), "put_result")?;
            (rest, piece) = (after, piece + 1);
        }
        Ok(())
    }

    fn get(&mut self, name: &str) -> Result<String> {
        let (mut text, mut piece) = (String::new(), 0);
        while !text.ends_with(END) {
            let request = format!("get kvsname={} key={}", self.store, self.key(name, piece)?);
            text += &self.call(&request, "get_result")?.field::<String>("value")?;
            piece += 1;
        }
        text.pop();
        Ok(text)
    }

    fn key(&self, name: &str, piece: usize) -> Result<String> {
        let key = format!("{name}-{piece}");
        if key.len() > self.longest_key {
            return Err(nonsense(format_args!("it allows keys of only {} characters", self.longest_key)));
        }
        Ok(key)
    }
}

/// The launcher kills every rank as soon as one fails, which may be before this program has shown its error.
fn report_and_linger(error: Error) -> Error {
    log!(ERROR, "{error}");
    log::print_by_default(tracing::Level::ERROR, format_args!("{error}"));
    thread::sleep(LINGER);
    error
}

impl Drop for Pmi {
    fn drop(&mut self) {
        // A rank that has failed leaves without a word, so that the launcher ends the others.
        if self.has_joined
            && !thread::panicking()
            && !self.birth.is_inherited()
            && let Err(error) = self.wire.call("finalize", "finalize_ack", Moment::now() + GRACE)
        {
            log!(WARN, "cannot tell the launcher that this rank is done: {error}");
        }
    }
}
