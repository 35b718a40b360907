//! A list of peers that need a visit.

use crate::proto::grown;

/// Holds each peer's index at most once.
#[derive(Default)]
pub(super) struct PeerList {
    indices: Vec<u32>,
    /// By peer index.
    is_listed: Vec<bool>,
}

impl PeerList {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.indices.is_empty()
    }

    pub fn add(&mut self, index: u32) {
        if !std::mem::replace(grown(&mut self.is_listed, index), true) {
            self.indices.push(index);
        }
    }

    /// A quota may reach only the first, so they take turns at that.
    pub fn take(&mut self) -> Vec<u32> {
        self.indices.iter().for_each(|&index| self.is_listed[index as usize] = false);
        if !self.indices.is_empty() {
            self.indices.rotate_left(1);
        }
        std::mem::take(&mut self.indices)
    }
}
