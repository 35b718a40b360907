//! The devices that one endpoint has in use: as its background thread finds them, and as they wake its own thread.

use std::{
    cell::RefCell,
    io,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use super::{
    VerbsLink,
    card::Card,
    setup::{self, Lack, Local},
};
use crate::sys::{Interest, Poller, verbs::Device};

/// One look at the ports serves all the peers that connect within this time.
const SURVEY_LASTS: Duration = Duration::from_secs(1);

type Survey = Result<Vec<Local>, Lack>;

/// The background thread's side. A card lasts only if a link on it reaches the endpoint.
#[derive(Default)]
pub(crate) struct Cards {
    survey: RefCell<Option<(Instant, Survey)>>,
    open: RefCell<Vec<Weak<Card>>>,
}

impl Cards {
    pub fn survey(&self, wanted: Option<&str>) -> Survey {
        let mut last = self.survey.borrow_mut();
        let fresh = last.clone().filter(|(at, _)| at.elapsed() < SURVEY_LASTS);
        let fresh = fresh.unwrap_or_else(|| (Instant::now(), setup::survey(wanted)));
        last.insert(fresh).1.clone()
    }

    pub fn open(&self, device: &Arc<Device>) -> Result<Arc<Card>, String> {
        let mut open = self.open.borrow_mut();
        open.retain(|card| card.upgrade().is_some_and(|card| card.lock().broken.is_none()));
        if let Some(card) = open.iter().filter_map(Weak::upgrade).find(|card| Arc::ptr_eq(card.device(), device)) {
            return Ok(card);
        }
        let card = Arc::new(Card::open(device)?);
        open.push(Arc::downgrade(&card));
        Ok(card)
    }
}

/// The endpoint's side: the completion channels in its set of descriptors.
#[derive(Default)]
pub(crate) struct Channels(Vec<Arc<Card>>);

impl Channels {
    /// From now on, `token` is ready and [`wake`](Self::wake) gives `index` when the link has had a completion.
    pub fn adopt(&mut self, link: &VerbsLink, index: u32, poller: &Poller, token: u64) -> io::Result<()> {
        let card = &link.wire.card;
        card.lock().mailbox(link.wire.pair().number).owner = Some(index);
        if !self.0.iter().any(|known| Arc::ptr_eq(known, card)) {
            card.queues.arm()?;
            for descriptor in card.queues.descriptors() {
                match poller.add(descriptor, token, Interest::NewInput) {
                    // A card that takes the place of a broken one has the same stream of events.
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    added => added?,
                }
            }
            self.0.push(card.clone());
        }
        Ok(())
    }

    /// Lists the links that have had completions or have failed.
    ///
    /// A channel is armed again before its queue is read, so every completion is either listed or fires the channel.
    /// A busy link reads the queue itself, and costs an interrupt only as often as this is called.
    pub fn wake(&self) -> Vec<u32> {
        let mut owners = Vec::new();
        for card in &self.0 {
            let armed = if card.queues.has_fired() { card.queues.arm() } else { Ok(()) };
            let mut state = card.lock();
            if let Err(error) = armed {
                state.break_down(&error);
            }
            card.hear_events(&mut state);
            card.reap(&mut state);
            state.take_stirred(&mut owners);
        }
        owners
    }
}
