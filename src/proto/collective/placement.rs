//! Which ranks of a group share a node, and the trees that follow from that.

use foldhash::HashMap;

/// Up to this many ranks on one node each talk to all the others, which takes one round.
const MOST_FLAT: usize = 8;

/// The ranks in *teams*. A team's first rank is its leader, which alone talks to other teams.
///
/// A team is a node's ranks. If there is only one node, no crossing is to be saved, and each rank is a team.
pub(super) struct Placement {
    /// Team by team, each in the order of its ranks.
    ranks: Vec<u32>,
    /// Where each team starts in `ranks`, and the end of the last.
    starts: Vec<u32>,
    team_of: Vec<u32>,
    pub is_one_node: bool,
    /// Whether every rank talks to every other.
    pub is_flat: bool,
}

/// One rank's place in a tree.
#[derive(Default)]
pub(super) struct Branch {
    pub parent: Option<u32>,
    pub children: Vec<u32>,
}

impl Branch {
    /// Adds the neighbours of member `own` in a tree of `count` members, whose top is member `top`.
    fn join(&mut self, (own, top, count): (usize, usize, usize), radix: usize, rank_of: impl Fn(usize) -> u32) {
        let (place, rank_at) = ((own + count - top) % count, |place: usize| rank_of((place + top) % count));
        self.parent = self.parent.or(place.checked_sub(1).map(|above| rank_at(above / radix)));
        self.children.extend((radix * place + 1..count).take(radix).map(rank_at));
    }
}

impl Placement {
    /// `nodes` has a word for each rank, which is the same for the ranks of one node.
    pub fn new(nodes: &[u64]) -> Self {
        let is_one_node = nodes.iter().all(|&node| node == nodes[0]);
        let mut teams = HashMap::default();
        let team_of = Vec::from_iter(nodes.iter().zip(0..).map(|(&node, rank)| {
            let next = teams.len() as u32;
            if is_one_node { rank } else { *teams.entry(node).or_insert(next) }
        }));
        let mut ranks = Vec::from_iter(0..nodes.len() as u32);
        ranks.sort_by_key(|&rank| team_of[rank as usize]);
        let mut starts = vec![0];
        for team in ranks.chunk_by(|&one, &other| team_of[one as usize] == team_of[other as usize]) {
            starts.push(starts[starts.len() - 1] + team.len() as u32);
        }
        let is_flat = nodes.len() <= if is_one_node { MOST_FLAT } else { 2 };
        Self { ranks, starts, team_of, is_one_node, is_flat }
    }

    pub fn teams(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn team_of(&self, rank: u32) -> usize {
        self.team_of[rank as usize] as usize
    }

    pub fn members(&self, team: usize) -> &[u32] {
        &self.ranks[self.starts[team] as usize..self.starts[team + 1] as usize]
    }

    pub fn leader(&self, team: usize) -> u32 {
        self.members(team)[0]
    }

    /// A tree of the rank's team, with the leader on top.
    pub fn tree_in_team(&self, rank: u32, radix: usize) -> Branch {
        self.tree_under(self.leader(self.team_of(rank)), rank, radix)
    }

    fn tree_under(&self, top: u32, rank: u32, radix: usize) -> Branch {
        let (members, mut branch) = (self.members(self.team_of(rank)), Branch::default());
        let place = |rank| members.partition_point(|&member| member < rank);
        branch.join((place(rank), place(top), members.len()), radix, |member| members[member]);
        branch
    }

    /// A binary tree of all ranks with `root` on top, in which one edge enters each other team.
    pub fn tree(&self, rank: u32, root: u32) -> Branch {
        let (team, roots_team) = (self.team_of(rank), self.team_of(root));
        let top_of = |team| if team == roots_team { root } else { self.leader(team) };
        let mut branch = self.tree_under(top_of(team), rank, 2);
        if rank == top_of(team) {
            branch.join((team, roots_team, self.teams()), 2, top_of);
        }
        branch
    }
}
