//! Jobs: a fixed number of ranks that a launcher starts, and that find each other.

mod barrier;
mod bootstrap;
mod launcher;
mod missing;
mod pmi;
mod ranks;

use std::time::{Duration, Instant};

pub use ranks::Ranks;

use self::{
    bootstrap::Bootstrap,
    launcher::{Launch, Member},
    pmi::{AddressMask, Pmi},
};
use crate::{
    Address, Config, Endpoint, Group, Peer, PeerId, Result, Tag, inspect::BARRIER_SPACE, stats::JobRanks, sys::host,
};

/// The spaces of a job's own messages.
#[derive(Clone, Copy)]
enum Space {
    Bootstrap = 1,
    Barrier = BARRIER_SPACE as isize,
}

impl Space {
    const fn tag(self, bits: u64) -> Tag {
        Tag { bits, data: 0, space: self as u32, flags: Tag::RESERVED }
    }
}

/// This process's part in a job: an endpoint, and a peer for each rank. Peers connect on first use.
///
/// ```no_run
/// let mut job = nearwire::Job::from_env()?;
/// let next = job.peer((job.rank() + 1) % job.size())?;
/// job.endpoint().send(next, 7, b"hello")?;
///
/// let (_, status) = job.endpoint().recv_vec(nearwire::Source::Any, 7)?;
/// println!("rank {} heard from rank {:?}", job.rank(), job.rank_of(status.source()));
/// job.barrier()?;
/// job.close()?;
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Debug)]
pub struct Job {
    // First, so that it has closed when the launcher hears that this rank is done.
    endpoint: Box<Endpoint>,
    ranks: Ranks,
}

/// Apart and boxed, because each move of an endpoint takes kilobytes of a stack that may be small.
#[inline(never)]
fn open_endpoint(config: Config) -> Result<Box<Endpoint>> {
    Endpoint::with_config(config).map(Box::new)
}

impl Job {
    /// Joins the job that this process was started in, and waits for every other rank to do so.
    ///
    /// | started by | needs |
    /// |---|---|
    /// | `nearwire run` | nothing |
    /// | a launcher that speaks PMI-1, such as MPICH's or Intel's `mpiexec` | nothing |
    /// | Open MPI, Slurm or torchrun | `NEARWIRE_ROOT=host:port` and `NEARWIRE_KEY` |
    /// | a Kubernetes indexed job | those, and `NEARWIRE_SIZE` |
    /// | anything else | those, and `NEARWIRE_RANK` |
    ///
    /// With no launcher the job has one rank. If some ranks have not arrived within the [time-out](Config::timeout),
    /// the others fail with [`TimedOut`](crate::ErrorKind::TimedOut) and a list of them.
    pub fn from_env() -> Result<Self> {
        Self::with_config(Config::from_env()?)
    }

    /// As [`from_env`](Self::from_env), with these settings for the endpoint.
    pub fn with_config(config: Config) -> Result<Self> {
        config.validate()?;
        let variable = |name: &str| std::env::var_os(name);
        let (member, launch) = match launcher::pmi_port(variable)? {
            Some(port) => {
                pmi::dial(&port, config.timeout).map(|(member, descriptor)| (member, Launch::Pmi { descriptor }))?
            }
            None => launcher::detect(variable)?,
        };
        Self::start(config, member, launch)
    }

    /// Joins as `rank` of `size`, whatever the environment says. Rank 0 listens at `root`, a `host:port`, and across
    /// nodes every rank needs the same [key](Config::key).
    pub fn join(config: Config, rank: usize, size: usize, root: &str) -> Result<Self> {
        Self::start(config, Member::new(rank, size)?, Launch::at_root(root)?)
    }

    fn start(mut config: Config, member: Member, launch: Launch) -> Result<Self> {
        config.name = Some(format!("{} rank {}", config.name.unwrap_or_else(host::program_name), member.rank));
        let (mut endpoint, addresses, pmi) = match launch {
            Launch::Root { root, port } if member.size > 1 => {
                config.reserved_port = Some(port);
                let bootstrap = Bootstrap::open(&config, member, &root, port)?;
                let endpoint = open_endpoint(config)?;
                let addresses = bootstrap.exchange(endpoint.address())?;
                (endpoint, addresses, None)
            }
            Launch::Pmi { descriptor } => {
                let (timeout, mask) = (config.timeout, AddressMask::new(&mut config)?);
                let endpoint = open_endpoint(config)?;
                let mut pmi = Pmi::open(descriptor, timeout)?;
                let addresses = pmi.exchange(member, endpoint.address(), &mask)?;
                (endpoint, addresses, Some(pmi))
            }
            _ => {
                let endpoint = open_endpoint(config)?;
                let addresses = vec![endpoint.address().clone()];
                (endpoint, addresses, None)
            }
        };
        let peers: Vec<_> = addresses.iter().map(|address| endpoint.connect(address)).collect::<Result<_>>()?;
        let by_identity = addresses.iter().map(Address::identity).zip(0..).collect();
        endpoint.engine.common().stats.job.get_or_init(|| JobRanks { own: member.rank, by_identity });
        Ok(Self { ranks: Ranks::new(endpoint.group(&peers)?, pmi), endpoint })
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.ranks.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.ranks.size()
    }

    /// The peer that is `rank`, which may be this process's own. An error means that there is no such rank.
    pub fn peer(&self, rank: usize) -> Result<PeerId> {
        self.ranks.peer(rank)
    }

    /// The rank of a peer, such as a message's source. `None` if it is not in the job.
    pub fn rank_of(&self, peer: impl Into<PeerId>) -> Option<usize> {
        self.ranks.rank_of(peer)
    }

    /// The peers, in the order of their ranks.
    pub fn peers(&self) -> &[Peer] {
        self.ranks.peers()
    }

    /// All the ranks.
    pub fn ranks(&self) -> &Ranks {
        &self.ranks
    }

    /// The group of all the ranks, for collectives. It is the same group each time.
    pub fn group(&self) -> Group {
        self.ranks.group()
    }

    /// The endpoint that the peers belong to.
    pub fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    /// The endpoint and the ranks at once, for a call on the one whose arguments come from the other.
    ///
    /// ```
    /// let mut job = nearwire::Job::from_env()?;
    /// let (endpoint, ranks) = job.parts();
    /// endpoint.send(ranks.peer(ranks.rank())?, 7, b"hello")?;
    /// assert_eq!(endpoint.recv_vec(ranks.peer(ranks.rank())?, 7)?.0, b"hello");
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn parts(&mut self) -> (&mut Endpoint, &mut Ranks) {
        (&mut self.endpoint, &mut self.ranks)
    }

    /// Waits until every rank has entered the barrier. No receive, probe or watch sees its messages.
    ///
    /// If a rank ends instead of entering, the barrier fails on all the others, and names that rank.
    pub fn barrier(&mut self) -> Result<()> {
        self.ranks.barrier(&mut self.endpoint, None)
    }

    /// As [`barrier`](Self::barrier), for up to `timeout`. After that this rank still counts as having entered, and
    /// its next call goes on waiting in the same barrier.
    pub fn barrier_within(&mut self, timeout: Duration) -> Result<()> {
        self.ranks.barrier(&mut self.endpoint, Instant::now().checked_add(timeout))
    }

    /// Takes the job apart, so that threads or tasks can share the endpoint. Keep the ranks until it has closed.
    pub fn into_parts(self) -> (Endpoint, Ranks) {
        (*self.endpoint, self.ranks)
    }

    /// [Closes](Endpoint::close) the endpoint, and tells the launcher that this rank is done. It is not a barrier.
    ///
    /// Dropping the job does the same, and can only log a failure.
    pub fn close(self) -> Result<()> {
        self.endpoint.close()
    }
}
