//! The devices that one endpoint has in use: as its background thread finds them, and as they wake its own thread.

use std::{
    cell::RefCell,
    io,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use super::{
    VerbsLink,
    nic::Nic,
    setup::{self, LocalPort, Unavailable},
};
use crate::sys::{Interest, Poller, verbs::Device};

/// One look at the ports serves all the peers that connect within this time.
const SURVEY_LASTS: Duration = Duration::from_secs(1);

type Survey = Result<Vec<LocalPort>, Unavailable>;

/// The background thread's side. A NIC lasts only if a link on it reaches the endpoint.
#[derive(Default)]
pub(crate) struct Nics {
    survey: RefCell<Option<(Instant, Survey)>>,
    open: RefCell<Vec<Weak<Nic>>>,
}

impl Nics {
    pub fn survey(&self, wanted: Option<&str>) -> Survey {
        let mut last = self.survey.borrow_mut();
        let fresh = last.clone().filter(|(at, _)| at.elapsed() < SURVEY_LASTS);
        let fresh = fresh.unwrap_or_else(|| (Instant::now(), setup::survey(wanted)));
        last.insert(fresh).1.clone()
    }

    pub fn open(&self, device: &Arc<Device>) -> Result<Arc<Nic>, String> {
        let mut open = self.open.borrow_mut();
        open.retain(|nic| nic.upgrade().is_some_and(|nic| nic.lock().broken.is_none()));
        if let Some(nic) = open.iter().filter_map(Weak::upgrade).find(|nic| Arc::ptr_eq(nic.device(), device)) {
            return Ok(nic);
        }
        let nic = Arc::new(Nic::open(device)?);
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
        let nic = &link.connection.nic;
        nic.lock().mailbox(link.connection.pair().number).owner = Some(index);
        if !self.0.iter().any(|known| Arc::ptr_eq(known, nic)) {
            nic.queues.arm()?;
            for descriptor in nic.queues.descriptors() {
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

    /// Lists the links that have had completions or have failed.
    ///
    /// A channel is armed again before its queue is read, so every completion is either listed or fires the channel.
    /// A busy link reads the queue itself, and costs an interrupt only as often as this is called.
    pub fn wake(&self) -> Vec<u32> {
        let mut owners = Vec::new();
        for nic in &self.0 {
            let armed = if nic.queues.has_fired() { nic.queues.arm() } else { Ok(()) };
            let mut state = nic.lock();
            if let Err(error) = armed {
                state.mark_broken(&error);
            }
            nic.poll_events(&mut state);
            nic.reap(&mut state);
            state.take_pending(&mut owners);
        }
        owners
    }
}
