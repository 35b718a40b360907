//! Closing a link that can be resumed: first the peer acknowledges everything, and then its side gets the goodbye.

use std::time::Duration;

use super::{
    datapath::{Datapath, out_of_reach},
    platform::System,
};
use crate::{ErrorKind, sys::Moment};

/// A peer whose program makes no call acknowledges nothing. After this long, its kernel's word will do.
const AWAIT_PROGRAM: Duration = Duration::from_secs(1);

pub(super) struct Parting {
    pub index: u32,
    /// The bytes that a break for good would lose, and since when the link has been up with no fewer.
    at_risk: usize,
    since: Moment,
}

impl Parting {
    pub fn new(index: u32) -> Self {
        Self { index, at_risk: 0, since: Moment::now() }
    }

    /// Once the peer has ended, says whether it has all that was sent. A lost goodbye does not count.
    pub fn step(&mut self, path: &mut Datapath<System>, is_late: bool) -> Option<bool> {
        let index = self.index;
        if let Some(ending) = path.tagged.peer(index).ending() {
            return Some(ending.kind() == ErrorKind::Closed || self.at_risk == 0);
        }
        let is_settled = path.capabilities(index).has_descriptor && path.has_everything(index);
        if path.tagged.has_said_bye(index) {
            return (is_settled || is_late).then(|| path.end(index, out_of_reach())).map(|()| true);
        }
        let is_sending = path.tagged.is_sending(index);
        let link = path.link(index).resumable()?;
        if std::mem::replace(&mut self.at_risk, link.at_risk()) != self.at_risk {
            link.ask_for_ack();
            self.since = Moment::now();
        } else if !is_settled {
            self.since = Moment::now();
        }
        if !is_late && !is_sending && (self.at_risk == 0 || self.since.elapsed() >= AWAIT_PROGRAM) {
            self.at_risk = 0;
            path.tagged.say_bye(index);
        }
        None
    }
}
