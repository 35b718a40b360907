//! How a blocking call holds the engine and waits on it, and the simplest way: alone.

use super::{
    Engine,
    interrupt::Delivered,
    pacer::Idle,
    wait::{self, Stop, Waiter},
};
use crate::{proto::OpId, sys::Moment};

/// Something with an engine in it.
pub(crate) trait HasEngine {
    fn engine(&mut self) -> &mut Engine;
}

impl<E: HasEngine> HasEngine for &mut E {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        (**self).engine()
    }
}

/// What a wait is for, in a form that another thread can check.
#[derive(Clone, Copy, Default)]
pub(crate) struct Goal {
    /// The wait finds nothing before this operation has ended. With none, any change may concern it.
    pub ending: Option<OpId>,
    /// With none, the wait cannot be interrupted.
    pub interrupts: Option<Delivered>,
}

impl Goal {
    #[inline(always)]
    pub fn is_interrupted(self, engine: &Engine) -> bool {
        self.interrupts.is_some_and(|seen| engine.interrupts.has_come_since(seen))
    }
}

/// A caller's hold on the engine. Others may use the engine while it waits.
pub(crate) trait Driver: HasEngine {
    /// Runs the [wait loop](wait::wait).
    fn wait<T>(
        &mut self,
        goal: Goal,
        deadline: Option<Moment>,
        look: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Stop>;

    /// When the call must have ended, whatever that costs.
    fn last_moment(&self) -> Option<Moment> {
        None
    }
}

impl Driver for &mut Engine {
    #[inline(always)]
    fn wait<T>(
        &mut self,
        goal: Goal,
        deadline: Option<Moment>,
        look: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Stop> {
        wait_alone(*self, goal, deadline, look)
    }
}

/// The wait of a caller that has the engine to itself.
#[inline(always)]
pub(crate) fn wait_alone<E: HasEngine, T>(
    owner: &mut E,
    goal: Goal,
    deadline: Option<Moment>,
    mut look: impl FnMut(&mut E) -> Option<T>,
) -> Result<T, Stop> {
    wait::wait(
        &mut Alone { owner, goal, idle: Idle::default(), moves: 0 },
        deadline,
        #[inline(always)]
        |alone| look(alone.owner),
    )
}

struct Alone<'a, E> {
    owner: &'a mut E,
    goal: Goal,
    idle: Idle,
    /// The engine's count at the latest pause.
    moves: u32,
}

impl<E: HasEngine> Waiter for Alone<'_, E> {
    #[inline(always)]
    fn round(&mut self) -> bool {
        self.idle.relax();
        self.owner.engine().round()
    }

    #[inline(always)]
    fn rounds_per_pause(&mut self) -> u32 {
        self.owner.engine().pacer.rounds_per_pause(&self.idle)
    }

    #[inline(always)]
    fn pause(&mut self, moved: bool, _: Option<Moment>) -> bool {
        if moved {
            self.idle = Idle::default();
            return false;
        }
        let engine = self.owner.engine();
        self.moves = engine.moves();
        let is_time_to_sleep = engine.path.has_only_long_links_active() || engine.pacer.pause(&mut self.idle);
        engine.set_oversubscribed(engine.pacer.is_oversubscribed());
        is_time_to_sleep
    }

    #[cold]
    fn sleep(&mut self, mut deadline: Option<Moment>) {
        let engine = self.owner.engine();
        // A look that made progress may have missed what it brought.
        if engine.moves() != self.moves
            || engine.pacer.put_off_sleep(&mut self.idle, std::mem::take(&mut engine.path.tagged.long_bytes))
        {
            return;
        }
        if !engine.prepare_to_sleep(&mut deadline) || (!self.goal.is_interrupted(engine) && engine.sleep(deadline)) {
            self.idle = Idle::default();
        }
    }

    #[inline(always)]
    fn is_interrupted(&mut self) -> bool {
        self.goal.is_interrupted(self.owner.engine())
    }

    fn last_round(&mut self) {
        self.owner.engine().progress();
    }
}
