//! The regions that the connection manager hands out, so that a local peer can map one while its owner computes.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
};

use crate::{address::Identity, lock::lock, sys::segment::Segment, wire::rma::Description};

/// By key. A region is withdrawn under the lock, so each peer that gets it is among those that hear of its closing.
#[derive(Default)]
pub(crate) struct Catalogue(Mutex<HashMap<u64, Entry>>);

struct Entry {
    description: Description,
    file: Arc<Segment>,
    openers: HashSet<Identity>,
}

impl Catalogue {
    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Entry>> {
        lock(&self.0)
    }

    pub fn list(&self, key: u64, description: Description, file: Arc<Segment>) {
        self.lock().insert(key, Entry { description, file, openers: HashSet::new() });
    }

    /// Gives the peers that have got the region.
    pub fn withdraw(&self, key: u64) -> Vec<Identity> {
        let entry = self.lock().remove(&key);
        entry.into_iter().flat_map(|entry| entry.openers).collect()
    }

    /// Earlier openers are forgotten once they are no longer linked.
    pub(super) fn hand_out(
        &self,
        key: u64,
        opener: Identity,
        is_linked: impl Fn(Identity) -> bool,
    ) -> Option<(Description, Arc<Segment>)> {
        let mut entries = self.lock();
        let Entry { description, file, openers } = entries.get_mut(&key)?;
        if openers.len() == openers.capacity() {
            openers.retain(|&earlier| is_linked(earlier));
            openers.reserve(openers.len());
        }
        openers.insert(opener);
        Some((description.clone(), file.clone()))
    }
}
