//! The roll call, by which a rank that is past its deadline finds out who has not entered.
//!
//! In a large group a rank hears only from a few, which may themselves be waiting. So it asks all the others.

use core::time::Duration;

use crate::proto::OpId;

/// How long the ranks have to answer, which may take a new connection.
const ANSWERS_WITHIN: Duration = Duration::from_secs(1);
/// Deadlines tend to pass on all ranks at once, and if each asked all the others that would be a storm of connections.
/// So a rank first waits this long for each binary digit of its number, and leaves the call to any that was quicker.
const STAGGER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Roll {
    /// The operation whose deadline has passed first, and how far it has come.
    late: Option<(OpId, Stage)>,
    /// Whether another rank has called the roll.
    pub is_called: bool,
    /// By rank, who has answered this rank's call.
    present: Vec<bool>,
}

#[derive(Clone, Copy)]
enum Stage {
    Staggering,
    Deferring,
    Calling,
}

pub(super) enum Turn {
    Wait(Duration),
    /// Ask every other rank, and then wait.
    Call(Duration),
    Over,
}

impl Roll {
    /// What is due now that the operation's deadline has passed, or the wait that this gave last time.
    pub fn turn(&mut self, id: OpId, rank: u32, size: usize) -> Turn {
        let (stage, turn) = match self.late {
            None => (Stage::Staggering, Turn::Wait(STAGGER * (u32::BITS - rank.leading_zeros()))),
            Some((first, _)) if first != id => return Turn::Wait(ANSWERS_WITHIN),
            Some((_, Stage::Staggering)) if self.is_called => (Stage::Deferring, Turn::Wait(2 * ANSWERS_WITHIN)),
            Some((_, Stage::Staggering | Stage::Deferring)) => {
                self.present = Vec::from_iter((0..size).map(|other| other == rank as usize));
                (Stage::Calling, Turn::Call(ANSWERS_WITHIN))
            }
            Some((_, Stage::Calling)) => return Turn::Over,
        };
        self.late = Some((id, stage));
        turn
    }

    pub fn mark_present(&mut self, rank: u32) {
        self.present.get_mut(rank as usize).into_iter().for_each(|is_present| *is_present = true);
    }

    /// The ranks that have answered, or those that have not.
    pub fn ranks(&self, are_present: bool) -> Vec<u32> {
        (0..).zip(&self.present).filter(|&(_, &is_present)| is_present == are_present).map(|(rank, _)| rank).collect()
    }
}
