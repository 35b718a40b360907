//! What must hold of every run, whatever went wrong in it.

use super::{numbers::check_reduction, program::Entry, world::World};
use crate::{Error, tests::simulation::memory::Memory, wire::collective::Kind};

impl World {
    /// At rest, every living rank's collectives have ended. Those that succeeded are right, and `excuse` judges the others.
    pub fn check_endings(&self, excuse: impl Fn(&Entry, &Error) -> bool) {
        for entry @ &Entry { group, rank, number, .. } in &self.entries {
            let part = &self.groups[group].parts[rank];
            let what =
                format_args!("collective {number} of group {group}, at rank {rank} (endpoint {})", part.endpoint);
            match &entry.ending {
                None => assert!(self.endpoints[part.endpoint].is_dead, "{what} hangs"),
                Some((_, Err(error))) => assert!(excuse(entry, error), "{what} ended with {error:?}"),
                Some((_, Ok(_))) => {
                    let has_failed = |&earlier: &usize| !matches!(self.entries[earlier].ending, Some((_, Ok(_))));
                    assert!(!part.entries[..number].iter().any(has_failed), "{what} succeeded in a failed group");
                }
            }
        }
        for (group, parts) in self.groups.iter().map(|group| &group.parts).enumerate() {
            let most = parts.iter().map(|part| part.entries.len()).max().unwrap_or(0);
            (0..most).for_each(|number| self.check_results(group, number));
        }
    }

    /// By rank, the entry of each that has entered.
    pub fn entries_of(&self, group: usize, number: usize) -> Vec<Option<&Entry>> {
        let parts = self.groups[group].parts.iter();
        parts.map(|part| part.entries.get(number).map(|&entry| &self.entries[entry])).collect()
    }

    fn check_results(&self, group: usize, number: usize) {
        let entries = self.entries_of(group, number);
        let endings = Vec::from_iter(entries.iter().flatten().flat_map(|it| Some((it.rank, &it.ending.as_ref()?.1))));
        let outputs = Vec::from_iter(endings.iter().flat_map(|&(rank, result)| Some((rank, result.as_ref().ok()?))));
        let Some(&(first_rank, first)) = outputs.first() else { return };
        if outputs.len() < endings.len() {
            self.log.note("a collective succeeded on some ranks and failed on others");
        }
        let call = &self.groups[group].parts[first_rank].calls[number];
        self.log.trace(format_args!("checking collective {number} of group {group}: {call:?}"));
        let given =
            entries.iter().map(|entry| &entry.expect("a rank got through before all had entered").buffers.given[..]);
        let given = Vec::from_iter(given);
        let check = |inputs: &[&[u8]], output: &[u8]| {
            if check_reduction(call.element, call.reduction, inputs, output) {
                self.log.note("the order of a sum showed in its bits");
            }
        };
        for &(rank, output) in &outputs {
            match call.kind {
                Kind::Allreduce if rank != first_rank => assert!(output == first, "rank {rank} has other bits"),
                Kind::Reduce if rank != call.root => {}
                Kind::Allreduce | Kind::Reduce => check(&given, output),
                Kind::ReduceScatter => {
                    let block = call.block(rank);
                    check(&Vec::from_iter(given.iter().map(|input| &input[block.clone()])), output);
                }
                _ => assert!(*output == call.moved_to(rank, &given), "rank {rank} has wrong bytes of {call:?}"),
            }
        }
    }

    /// Drops every group. No operation or message may outlast them, and no buffer was written after its collective ended.
    pub fn check_that_nothing_is_left(&mut self) {
        for group in 0..self.groups.len() {
            for (rank, at) in self.groups[group].endpoints().into_iter().enumerate() {
                if !self.endpoints[at].is_dead {
                    self.drop_group(group, rank);
                    self.follow_up(at, true);
                }
            }
        }
        self.come_to_rest();
        for at in self.survivors() {
            let stats = &self.endpoints[at].stats;
            let left = [stats.operations.get(), stats.messages_held.get(), stats.bytes_held.get()];
            assert_eq!(left, [0; 3], "endpoint {at} is left with operations, messages or bytes");
        }
        for Entry { buffers, .. } in self.entries.iter().filter(|entry| entry.ending.is_some()) {
            assert!(buffers.input.iter().chain([&buffers.data]).all(Memory::is_scribbled), "a buffer was written late");
        }
    }
}
