//! One round of moving messages.

use std::time::Duration;

use super::{
    Endpoint,
    polling::{CARDS, MAIL},
};
use crate::{
    sys::host::coarse_now,
    transport::{AnyLink, Fault},
};

const UPKEEP_EVERY: Duration = Duration::from_millis(10);

impl Endpoint {
    /// Moves what can be moved now, without waiting. True if anything did.
    ///
    /// Every call that tests or waits does this itself.
    #[inline]
    pub fn progress(&mut self) -> bool {
        if self.birth.is_inherited() {
            return false;
        }
        let moved = self.round();
        // Rounds are counted, and a caller that comes seldom would take long to count enough. With no quiet link
        // only upkeep can be late, and a runtime that polls in a loop is spared most readings of the clock.
        let may_be_overdue = self.links.has_quiet() || (!moved && self.links.count_to_glance());
        let moved = moved | (may_be_overdue && coarse_now() != self.links.last_look && self.look_around());
        self.moves = self.moves.wrapping_add(moved.into());
        moved
    }

    #[inline(always)]
    pub(super) fn round(&mut self) -> bool {
        let mut moved = (self.links.armed || self.common.reports.has_mail()) && self.attend();
        moved |= self.serve_hot_links();
        moved | (self.links.count_round(moved) && self.look_around())
    }

    #[cold]
    fn attend(&mut self) -> bool {
        if self.links.armed {
            self.links.disarm();
            return self.serve_ready_links(Some(Duration::ZERO));
        }
        self.read_reports()
    }

    #[inline(always)]
    pub(super) fn serve_hot_links(&mut self) -> bool {
        let mut moved = self.proto.has_pending() && self.settle();
        let (mut next, had_receives) = (0, self.proto.has_receives());
        while let Some(&index) = self.links.hot.get(next) {
            next += 1;
            if self.serve(index) {
                moved = true;
                // The next receive starts with the next link. So peers take turns, and each message is copied once.
                if next < self.links.hot.len() && had_receives && !self.proto.has_receives() {
                    self.links.hot.rotate_left(next);
                    break;
                }
            }
        }
        if moved && self.proto.has_pending() {
            self.settle();
        }
        moved
    }

    #[inline(always)]
    fn serve(&mut self, index: u32) -> bool {
        let (link, scratch) = self.links.link_and_scratch(index);
        match link.poll(&mut self.proto.inbox(index), scratch) {
            Ok(true) => {
                let slot = &mut self.links[index];
                (slot.active, slot.stalled_since) = (true, None);
                true
            }
            Ok(false) => self.proto.could_pull(index) && self.pull_if_stalled(index),
            Err(fault) => self.lose(index, fault),
        }
    }

    /// Sends what has become due, on every link. True if anything moved.
    #[inline(never)]
    pub(super) fn settle(&mut self) -> bool {
        let mut due = std::mem::take(&mut self.links.spare_list);
        self.proto.take_pending(&mut due);
        let mut moved = false;
        for index in due.drain(..) {
            moved |= self.settle_link(index).unwrap_or_else(|fault| self.lose(index, fault));
        }
        self.links.spare_list = due;
        moved | (self.regions_need_service() && self.serve_regions())
    }

    /// Takes in what this peer has sent, as far as that takes no waiting.
    pub(super) fn catch_up_with(&mut self, index: u32) {
        if self.common.reports.has_mail() {
            self.read_reports();
        }
        let drained = match &mut self.links[index].link {
            AnyLink::Shm(link) => link.drain(&mut self.proto.inbox(index)).map_err(Fault::from),
            _ => Ok(self.serve(index)),
        };
        if drained.unwrap_or_else(|fault| self.lose(index, fault)) || self.proto.has_pending() {
            self.moves = self.moves.wrapping_add(1);
            self.settle();
        }
    }

    fn settle_link(&mut self, index: u32) -> Result<bool, Fault> {
        self.links.heat(index);
        let mut moved = self.pull(index, false)?;
        let link = &mut self.links[index].link;
        moved |= self.proto.pump(link, index);
        if link.flush()? {
            self.proto.mark_pending(index);
        }
        Ok(moved | self.proto.confirm(link, index))
    }

    /// What is done now and then: the quiet links, and upkeep.
    #[inline(never)]
    fn look_around(&mut self) -> bool {
        let mut moved = self.links.has_quiet() && self.serve_ready_links(Some(Duration::ZERO));
        let now = coarse_now();
        self.links.last_look = now;
        if now.saturating_sub(self.links.last_upkeep) >= UPKEEP_EVERY {
            self.links.last_upkeep = now;
            self.links.trim(now);
            moved |= self.cool_idle_links();
        }
        moved
    }

    /// Waits up to `timeout` for descriptors, and serves the links that they belong to.
    pub(super) fn serve_ready_links(&mut self, timeout: Option<Duration>) -> bool {
        let ready = self.links.poller.wait(timeout);
        if self.links.armed {
            self.links.disarm();
        }
        let mut moved = false;
        for token in ready {
            moved |= match token {
                MAIL => self.read_reports(),
                CARDS => self.serve_cards(),
                _ => self.serve_ready(token as u32),
            };
        }
        moved | (self.proto.has_pending() && self.settle())
    }

    /// Serves the RDMA links that have had completions.
    pub(super) fn serve_cards(&mut self) -> bool {
        self.links.cards.wake().into_iter().fold(false, |moved, index| {
            self.links.heat(index);
            moved | self.serve(index)
        })
    }

    pub(super) fn serve_ready(&mut self, index: u32) -> bool {
        self.links.heat(index);
        let (link, scratch) = self.links.link_and_scratch(index);
        link.on_ready(&mut self.proto.inbox(index), scratch).unwrap_or_else(|fault| self.lose(index, fault))
    }

    fn cool_idle_links(&mut self) -> bool {
        let is_idle = |&index: &u32| !self.links[index].active && self.may_cool(index);
        let idle: Vec<u32> = self.links.hot.iter().copied().filter(is_idle).collect();
        self.links.forget_activity();
        if idle.is_empty() {
            return false;
        }
        self.links.announce_naps(&idle, &[], self.common.has_barrier);
        let mut moved = false;
        for &index in &idle {
            moved |= self.serve(index);
        }
        // A link that stays hot with its nap announced gets one needless ring, and no harm is done.
        let cooled: foldhash::HashSet<u32> = idle.into_iter().filter(|&index| self.may_cool(index)).collect();
        self.links.cool(|index, slot| !slot.active && cooled.contains(&index));
        moved
    }

    pub(super) fn may_cool(&self, index: u32) -> bool {
        let is_needed = self.proto.could_pull(index) || self.proto.is_channel_pending(index);
        !is_needed
            && !self.links[index].link.must_stay_hot()
            && !self.links.may_miss_wakeups
            && self.links.is_worth_cooling(index)
    }
}
