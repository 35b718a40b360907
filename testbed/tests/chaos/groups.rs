//! A member's groups. Each makes one allreduce after another, until it loses a rank.

use std::collections::HashMap;

use nearwire::{Endpoint, Error, Finished, Group, Peer, Reduction, Request, SharedEndpoint};

use crate::dice::Dice;

struct Run {
    group: Group,
    /// The member that is each rank.
    members: Vec<u64>,
    round: u64,
}

impl Run {
    /// What this round's input is, for a member or for their sum. Most rounds fit in the opening.
    fn numbers(&self, members: &[u64]) -> Vec<u64> {
        let mut dice = Dice(self.members.iter().sum::<u64>() << 32 ^ self.round);
        let limit = if dice.below(4) == 0 { 20_000 } else { 100 };
        let (sum, count) = (members.iter().sum::<u64>(), members.len() as u64);
        (0..dice.below(limit) as u64).map(|at| sum * 7 + count * (self.round + at)).collect()
    }
}

#[derive(Default)]
pub struct Groups {
    idle: Vec<Run>,
    running: HashMap<Request, Run>,
    /// The group that was made last, and its members.
    latest: Option<(Group, Vec<u64>)>,
    /// How many allreduces have been checked since this was last taken.
    pub checked: usize,
}

/// A group that has failed.
pub struct Failure {
    pub error: Error,
    pub members: Vec<u64>,
    /// The member that the error names.
    pub named: Option<u64>,
}

impl Groups {
    pub fn add(&mut self, endpoint: &SharedEndpoint, ranks: Vec<(u64, Peer)>) {
        let (members, peers): (_, Vec<_>) = ranks.into_iter().unzip();
        let group = endpoint.group(&peers).unwrap();
        self.latest = Some((group.clone(), Vec::clone(&members)));
        self.idle.push(Run { group, members, round: 0 });
    }

    /// Shrinks the latest group until the doomed members have died. It must then have all the others, and work.
    pub fn shrink(&self, endpoint: &SharedEndpoint, is_doomed: impl Fn(&u64) -> bool) {
        let (whole, members) = self.latest.as_ref().unwrap();
        let members_of =
            |group: &Group| Vec::from_iter(group.peers().iter().map(|it| members[whole.rank_of(it).unwrap()]));
        let mut group = whole.clone();
        while members_of(&group).iter().any(&is_doomed) {
            group = endpoint.shrink_group(&group).unwrap();
        }
        let survivors = Vec::from_iter(members.iter().copied().filter(|it| !is_doomed(it)));
        assert_eq!(members_of(&group), survivors);
        let sum = endpoint.collective(group.allreduce([members[whole.rank()]], Reduction::Sum)).unwrap();
        assert_eq!(sum, [survivors.iter().sum()], "a wrong sum after shrinking");
    }

    /// How many have not failed.
    pub fn count(&self) -> usize {
        self.idle.len() + self.running.len()
    }

    pub fn start_idle(&mut self, endpoint: &mut Endpoint) {
        for run in self.idle.drain(..) {
            let own = run.numbers(&[run.members[run.group.rank()]]);
            self.running.insert(endpoint.start_collective(run.group.allreduce(own, Reduction::Sum)), run);
        }
    }

    pub fn finish(&mut self, mut finished: Finished) -> Result<(), Failure> {
        let mut run = self.running.remove(&finished.request).expect("a collective ends once");
        if let Err(error) = finished.result {
            let named = error.peer().and_then(|peer| run.group.rank_of(peer)).map(|rank| run.members[rank]);
            return Err(Failure { error, members: run.members, named });
        }
        assert!(finished.take_owned() == Some(run.numbers(&run.members)), "a wrong sum in round {}", run.round);
        (run.round, self.checked) = (run.round + 1, self.checked + 1);
        self.idle.push(run);
        Ok(())
    }
}
