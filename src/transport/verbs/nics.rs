//! The devices that one endpoint has in use: as its background thread finds them, and as they wake its own thread.

use std::{
    cell::{Cell, RefCell},
    io,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use super::{
    VerbsLink,
    connection::Connection,
    locality::Seat,
    nic::Nic,
    survey::{LocalPort, Unavailable, survey},
};
use crate::{
    stats::Stats,
    sys::{Interest, Poller, verbs::Device},
};

/// One look at the ports serves all the peers that connect within this time.
const SURVEY_LASTS: Duration = Duration::from_secs(1);

type Survey = Result<Vec<LocalPort>, Unavailable>;

/// The background thread's side. A NIC lasts only if a link on it reaches the endpoint.
pub(crate) struct Nics {
    /// The devices that the settings name, if any.
    wanted: Vec<String>,
    stats: Arc<Stats>,
    seat: RefCell<Option<Seat>>,
    /// See [`Ranking::shows_rails_apart`](super::path::Ranking::shows_rails_apart). Later links are spared that try.
    pub are_rails_apart: Cell<bool>,
    survey: RefCell<Option<(Instant, Survey)>>,
    open: RefCell<Vec<Weak<Nic>>>,
}

impl Nics {
    pub fn new(wanted: Vec<String>, stats: Arc<Stats>) -> Self {
        let (seat, are_rails_apart, survey, open) = Default::default();
        Self { wanted, stats, seat, are_rails_apart, survey, open }
    }

    pub fn survey(&self) -> Survey {
        let mut last = self.survey.borrow_mut();
        let fresh = last.clone().filter(|(at, _)| at.elapsed() < SURVEY_LASTS);
        let fresh = fresh.unwrap_or_else(|| (Instant::now(), survey(&self.wanted, &mut self.seat.borrow_mut())));
        last.insert(fresh).1.clone()
    }

    pub fn open(&self, device: &Arc<Device>) -> Result<Arc<Nic>, String> {
        let mut open = self.open.borrow_mut();
        open.retain(|nic| nic.upgrade().is_some_and(|nic| nic.lock().broken.is_none()));
        if let Some(nic) = open.iter().filter_map(Weak::upgrade).find(|nic| Arc::ptr_eq(nic.device(), device)) {
            return Ok(nic);
        }
        let nic = Arc::new(Nic::open(device, &self.stats)?);
        open.push(Arc::downgrade(&nic));
        Ok(nic)
    }
}

/// The endpoint's side: the completion channels in its set of descriptors.
#[derive(Default)]
pub(crate) struct CompletionChannels(Vec<Arc<Nic>>);

impl CompletionChannels {
    /// From now on, `token` is ready and [`wake`](Self::wake) gives `index` when the link has had a completion.
    pub fn adopt(&mut self, link: &VerbsLink, index: u32, poller: &Poller, token: u64) -> io::Result<()> {
        link.rails.each().try_for_each(|connection| self.watch(connection, index, poller, token))
    }

    fn watch(&mut self, connection: &Connection, index: u32, poller: &Poller, token: u64) -> io::Result<()> {
        let nic = &connection.nic;
        nic.lock().mailbox(connection.pair().number).owner = Some(index);
        if !self.0.iter().any(|known| Arc::ptr_eq(known, nic)) {
            nic.queue.arm()?;
            for descriptor in nic.queue.descriptors() {
                match poller.add(descriptor, token, Interest::NewInput) {
                    // A NIC that takes the place of a broken one has the same stream of events.
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    added => added?,
                }
            }
            self.0.push(nic.clone());
        }
        Ok(())
    }

    /// Frees what is left of devices that were reset or removed, once their links have gone.
    pub fn forget_broken(&mut self) {
        self.0.retain(|nic| Arc::strong_count(nic) > 1 || nic.lock().broken.is_none());
    }

    /// Lists the links that have had completions or have failed.
    ///
    /// A channel is armed again before its queue is read, so every completion is either listed or fires the channel.
    /// A busy link reads the queue itself, and costs an interrupt only as often as this is called.
    pub fn wake(&mut self) -> Vec<u32> {
        self.forget_broken();
        let mut owners = Vec::new();
        for nic in &self.0 {
            let (has_fired, mut state) = (nic.queue.has_fired(), nic.lock());
            if has_fired {
                // A queue that is armed with completions in it may fire again at once.
                nic.reap(&mut state);
                nic.queue.arm().unwrap_or_else(|error| state.mark_broken(&error));
            }
            nic.poll_events(&mut state);
            nic.reap(&mut state);
            state.take_pending(&mut owners);
        }
        owners
    }
}
