//! Closing a link that can be resumed: first the peer acknowledges everything, and then its side gets the goodbye.

use std::time::Duration;

use super::{
    datapath::{Datapath, out_of_reach},
    system::System,
};
use crate::{Error, ErrorKind, sys::Moment};

/// A peer whose program makes no call acknowledges nothing. After this long, its kernel's word will do.
const AWAIT_PROGRAM: Duration = Duration::from_secs(1);

pub(super) struct Parting {
    pub index: u32,
    /// The bytes that a break for good would lose, and since when the link has been up with no fewer.
    at_risk: usize,
    since: Moment,
    /// What was at risk when the peer was last asked for its acknowledgement. Its kernel had everything then.
    asked_at: Option<usize>,
}

impl Parting {
    pub fn new(index: u32) -> Self {
        Self { index, at_risk: 0, since: Moment::now(), asked_at: None }
    }

    /// Once the peer has ended, says whether it has all that was sent. A lost goodbye does not count.
    pub fn step(&mut self, path: &mut Datapath<System>, is_late: bool) -> Option<bool> {
        let index = self.index;
        if let Some(ending) = path.tagged.peer(index).ending().map(Error::kind) {
            let has_exited = ending == ErrorKind::Died && self.asked_at.is_some();
            return Some(ending == ErrorKind::Closed || has_exited || self.at_risk == 0);
        }
        let (is_up, is_sending) = (path.capabilities(index).has_descriptor, path.tagged.is_sending(index));
        let is_settled = is_up && path.has_everything(index);
        if path.tagged.has_said_bye(index) {
            return (is_settled || is_late).then(|| path.end(index, out_of_reach())).map(|()| true);
        }
        let link = path.link(index).resumable()?;
        if std::mem::replace(&mut self.at_risk, link.at_risk()) != self.at_risk || !is_settled {
            self.since = Moment::now();
        }
        if is_late {
            // A link that is up may still get through while the others say goodbye.
            return (!is_up && self.at_risk > 0).then(|| end_late(path, index)).map(|()| false);
        }
        if !is_sending && (self.at_risk == 0 || self.since.elapsed() >= AWAIT_PROGRAM) {
            self.at_risk = 0;
            path.tagged.say_bye(index);
        } else if is_settled && self.asked_at.replace(self.at_risk) != Some(self.at_risk) {
            // No sooner: a peer that exits with the question unread resets the connection, and acknowledges no more.
            link.ask_for_ack();
        }
        None
    }
}

pub(super) fn end_late(path: &mut Datapath<System>, index: u32) {
    let advice = path.platform().advice_on_stall(index);
    let late = format!("had not taken all that was sent to it when this endpoint had to close{advice}");
    path.end(index, Error::new(ErrorKind::TimedOut, late));
}
