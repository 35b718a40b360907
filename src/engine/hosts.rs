//! The links, as calls and collectives see them.

use std::collections::VecDeque;

use super::{datapath::Notice, links::Links, platform::Platform};
use crate::{
    buffer::Span,
    proto::{collective, rpc},
    transport::Link,
    wire::{Header, WholeFrames},
};

impl<P: Platform> rpc::Host for Links<P> {
    type Link = P::Link;

    fn link(&mut self, index: u32) -> &mut P::Link {
        self.activate(index)
    }
}

pub(crate) struct CollectiveHost<'a, P: Platform> {
    pub(super) links: &'a mut Links<P>,
    pub(super) notices: &'a mut VecDeque<Notice>,
}

impl<P: Platform> collective::Host for CollectiveHost<'_, P> {
    type Link = P::Link;

    fn link(&mut self, index: u32) -> &mut P::Link {
        self.links.activate(index)
    }

    fn has_rings(&self, index: u32) -> bool {
        self.links.get(index).rings().is_some()
    }

    fn dial(&mut self, index: u32) {
        self.notices.push_back(Notice::Wanted { index });
    }
}

/// The active rings, for a shortcut that may look at them `spins` times, and then for as long as `pause` allows.
pub(super) struct WatchedRings<'a, P: Platform, S, Y> {
    pub links: &'a mut Links<P>,
    pub spins: usize,
    pub must_stop: S,
    pub pause: Y,
}

impl<P: Platform, S: Fn() -> bool, Y: FnMut() -> bool> collective::Rings for WatchedRings<'_, P, S, Y> {
    #[inline(always)]
    fn write(&mut self, index: u32, header: Header, payload: Span<'_>) -> bool {
        let Some(rings) = self.links.active_rings(index) else { return false };
        rings.write_if_whole(header, payload).then(|| rings.announce_records()).is_some()
    }

    #[inline(always)]
    fn await_header(&mut self, index: u32) -> Option<Header> {
        let rings = self.links.active_rings(index)?;
        while rings.is_empty() {
            if (self.must_stop)() || (self.spins == 0 && !(self.pause)()) {
                return None;
            }
            self.spins = self.spins.saturating_sub(1);
        }
        let mut first = None;
        rings.whole_frames()?.take_first(|header, _| {
            first = Some(header);
            None::<()>
        });
        first
    }

    #[inline(always)]
    fn take(&mut self, index: u32, take: impl FnOnce(Span<'_>) -> bool) -> bool {
        let Some(rings) = self.links.active_rings(index) else { return false };
        let taken = rings.whole_frames().and_then(|frames| frames.take_first(|_, payload| take(payload).then_some(())));
        taken.inspect(|()| rings.publish_if_due()).is_some()
    }
}
