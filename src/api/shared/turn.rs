//! One blocking call's hold on a shared endpoint, which may ask the program now and then whether to give up.

use std::time::Duration;

use super::state::{Hold, Purpose, State};
use crate::{
    engine::{
        Engine,
        driver::{Driver, Goal, HasEngine},
        wait::Stop,
    },
    sys::Moment,
};

const CHECK_EVERY: Duration = Duration::from_millis(50);
/// What is too far along to be withdrawn gets this long to finish.
const TIME_TO_FINISH: Duration = Duration::from_millis(500);

pub(super) struct Turn<'a> {
    hold: Hold<'a>,
    /// See [`SharedTimed::interruptible`](super::SharedTimed::interruptible).
    check: Option<fn() -> bool>,
    next_check: Option<Moment>,
    last_moment: Option<Moment>,
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub fn new(hold: Hold<'a>, check: Option<fn() -> bool>) -> Self {
        Self { hold, check, next_check: None, last_moment: None }
    }

    #[inline(always)]
    pub fn wait_for<T>(
        &mut self,
        goal: Goal,
        deadline: Option<Moment>,
        mut look: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T, Stop> {
        match self.check {
            Some(check) if goal.interrupts.is_some() => self.wait_and_check(check, goal, deadline, &mut look),
            _ => self.hold.wait_for(Purpose::Call(goal), deadline, look),
        }
    }

    #[inline(never)]
    fn wait_and_check<T>(
        &mut self,
        check: fn() -> bool,
        goal: Goal,
        deadline: Option<Moment>,
        look: &mut dyn FnMut(&mut State) -> Option<T>,
    ) -> Result<T, Stop> {
        if let Some(found) = look(&mut self.hold) {
            return Ok(found);
        }
        let (purpose, mut is_idle) = (Purpose::Call(goal), false);
        loop {
            let next_check = *self.next_check.get_or_insert_with(|| Moment::now() + CHECK_EVERY);
            let (until, moves) = (Some(deadline.map_or(next_check, |it| it.min(next_check))), self.engine().moves());
            // To spin anew after each check would cost an idle call a twentieth of a core.
            let waited = match is_idle {
                true => self.hold.wait_idly(purpose, until, |state| {
                    look(state).map(Some).or_else(|| (state.endpoint.engine.moves() != moves).then_some(None))
                }),
                false => self.hold.wait_for(purpose, until, &mut *look).map(Some),
            };
            is_idle = self.engine().moves() == moves;
            match waited {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => continue,
                Err(Stop::Deadline) if until != deadline => self.next_check = None,
                Err(stop) => return Err(stop),
            }
            if self.hold.step_out(check) {
                self.last_moment = Moment::after(TIME_TO_FINISH);
                return Err(Stop::Interrupt);
            }
        }
    }
}

impl HasEngine for Turn<'_> {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        &mut self.hold.endpoint.engine
    }
}

impl Driver for Turn<'_> {
    #[inline]
    fn wait<T>(
        &mut self,
        goal: Goal,
        deadline: Option<Moment>,
        mut look: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Stop> {
        self.wait_for(goal, deadline, |state| look(&mut state.endpoint.engine))
    }

    fn last_moment(&self) -> Option<Moment> {
        self.last_moment
    }
}
