//! One blocking call, from its start to its operation's ending, for any [`Driver`].
//!
//! A call lends its caller's buffer, so its operation must have ended when it returns. This is the one policy for that:
//!
//! | the call is cut short by | its operation is withdrawn, and if it is too far along for that |
//! |---|---|
//! | Its deadline | It goes on while bytes move on its link, or this side copies them. After a second with neither, the link is given up. |
//! | An interrupt | It finishes, within the deadline, and the interrupt is left for the next call. |
//! | Its caller's [check](Driver::last_moment) | It gets half a second to finish. Then the link is given up. |
//! | A panic | Every link is given up. |
//!
//! A [call to a peer](crate::proto::rpc) lends nothing, so it is never too far along. A collective that is withdrawn fails
//! its group, and at its deadline it first [finds out who is missing](super::collectives::pass_deadline).

use std::{
    borrow::Cow,
    io::{IoSlice, IoSliceMut},
    sync::Arc,
};

use bytemuck::Pod;

use super::{
    Engine, Event, IncomingCall, News, OwnRegion, Started, check_not_inherited,
    dial::Dial,
    driver::{Driver, Goal},
    grace::Grace,
    lateness::{lateness_of, stopped, stopped_for},
    wait::Stop,
};
use crate::{
    AtomicOp, Error, Filter, Message, Payload, Peer, PeerId, Result, Route, Scalar, Source, Status, Tag,
    buffer::{Buffer, RawSlice},
    memory::{as_bytes, as_bytes_mut},
    proto::{
        Attempt, Destination, OpId, Outcome, Owner, Place, SendMode, Tagged,
        rma::{Opening, Target, Until, Work},
        rpc::Outgoing,
    },
    sys::Moment,
};

pub(crate) struct Call<D> {
    pub driver: D,
    pub deadline: Option<Moment>,
}

/// Sends and receives.
impl<D: Driver> Call<D> {
    /// A send for which [`Engine::send_directly`] has declined.
    #[inline(never)]
    pub fn send(&mut self, peer: PeerId, tag: Tag, bytes: &[u8]) -> Result<()> {
        self.lending(|call| {
            let attempt = call.engine().attempt_any_send(peer, tag, bytes.into())?;
            if attempt == Attempt::Delivered {
                return Ok(());
            }
            // SAFETY: `complete` or else `lending` ends the operation before the borrow ends.
            let buffer = unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) };
            let id = call.engine().continue_send(Status { peer, tag, len: bytes.len() }, buffer, Owner::KEEP, attempt);
            call.complete(id).map(drop)
        })
    }

    pub fn send_parts(&mut self, peer: PeerId, tag: Tag, parts: &[IoSlice<'_>], mode: SendMode) -> Result<()> {
        // SAFETY: `run` ends the operation before the borrow ends.
        let buffer = unsafe { Buffer::lent_parts(parts.iter().map(|part| (part.as_ptr(), part.len()))) }?;
        self.run(|engine| without_buffer(engine.begin_send(peer, tag, buffer, mode, Owner::KEEP))).map(drop)
    }

    /// A receive for which [`Engine::receive_directly`] has declined.
    #[inline(always)]
    pub fn recv(&mut self, source: Source, filter: Filter, buffer: &mut [u8]) -> Result<Status> {
        // SAFETY: `receive` ends the operation before the borrow ends.
        self.receive(source, filter, unsafe { RawSlice::new(buffer.as_mut_ptr(), buffer.len()) })
    }

    pub fn recv_parts(&mut self, source: Source, filter: Filter, parts: &mut [IoSliceMut<'_>]) -> Result<Status> {
        let parts = parts.iter_mut().map(|part| (part.as_mut_ptr().cast_const(), part.len()));
        // SAFETY: `receive` ends the operation before the borrow ends.
        self.receive(source, filter, Destination::Buffer(unsafe { Buffer::lent_parts(parts) }?))
    }

    #[inline(never)]
    fn receive(&mut self, source: Source, filter: Filter, into: impl Place) -> Result<Status> {
        self.run(
            #[inline(always)]
            |engine| {
                let source = engine.use_source(source)?;
                Ok(engine.begin_receive(source, filter, into, Owner::KEEP))
            },
        )
    }

    pub fn recv_vec(&mut self, source: Source, filter: Filter) -> Result<(Vec<u8>, Status)> {
        let source = self.engine().use_source(source)?;
        self.run_for_vec(|engine| Ok(engine.begin_receive(source, filter, Destination::NewVec, Owner::KEEP)))
    }

    pub fn recv_vec_of<T: Pod>(&mut self, source: Source, filter: Filter) -> Result<(Vec<T>, Status)> {
        let message = self.find_message("a message", source, filter, claim_whole_items::<T>)?;
        let (message, mut items) = allocate_for(self.engine(), message)?;
        self.recv_claimed(message, bytemuck::cast_slice_mut(&mut items)).map(|status| (items, status))
    }

    pub fn recv_claimed(&mut self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        // SAFETY: `run` ends the operation before the borrow ends.
        let buffer = unsafe { Buffer::lent(buffer.as_mut_ptr(), buffer.len()) };
        self.run(|engine| engine.begin_claimed(message, Destination::Buffer(buffer), Owner::KEEP))
    }

    pub fn recv_claimed_vec(&mut self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.run_for_vec(|engine| engine.begin_claimed(message, Destination::NewVec, Owner::KEEP))
    }

    pub fn probe(&mut self, source: Source, filter: Filter) -> Result<Status> {
        self.find_message("a message to probe", source, filter, Tagged::probe)
    }

    pub fn claim(&mut self, source: Source, filter: Filter) -> Result<Message> {
        self.find_message("a message to claim", source, filter, Tagged::claim)
    }

    /// Another thread may take the message that ends the posted probe, so this goes round until it has found one.
    fn find_message<T>(
        &mut self,
        what: &'static str,
        source: Source,
        filter: Filter,
        find: fn(&mut Tagged, Option<PeerId>, Filter) -> Result<Option<T>>,
    ) -> Result<T> {
        self.engine().count_call();
        let (goal, mut waited) = (self.goal(None), Ok(()));
        loop {
            let engine = self.engine();
            let source = engine.check_open().and_then(|()| engine.use_source(source))?;
            if let Some(found) = find(engine.tagged(), source, filter)? {
                return Ok(found);
            }
            waited.map_err(|stop| stopped(engine, stop, what))?;
            let id = engine.tagged().post_probe(source, filter, Owner::KEEP);
            waited = self.await_ending(id, Goal { ending: Some(id), ..goal }, self.deadline);
            self.engine().tagged().cancel(id);
            self.engine().ops().collect(id);
            // Probes that keep ending must not put the deadline off.
            if self.deadline.is_some_and(Moment::has_passed) {
                waited = Err(Stop::Deadline);
            }
        }
    }
}

/// Fails unless the message is a whole number of `T`s.
pub(crate) fn check_whole_items<T>(status: Status) -> Result<Status> {
    let (Status { tag, len, .. }, size) = (status, size_of::<T>());
    if len.is_multiple_of(size) {
        return Ok(status);
    }
    let name = std::any::type_name::<T>();
    let message =
        format!("the message with {tag:?} has {len} bytes, which are no whole number of {name}s of {size} each");
    Err(Error::invalid(message).with_status(status))
}

/// As [`Tagged::claim`]. A message that is no whole number of `T`s is an error, and stays.
fn claim_whole_items<T>(tagged: &mut Tagged, source: Option<PeerId>, filter: Filter) -> Result<Option<Message>> {
    tagged.probe(source, filter)?.map(check_whole_items::<T>).transpose()?;
    tagged.claim(source, filter)
}

/// Room for a claimed message of `T`s, within the limits. If there is none, the message is refused.
fn allocate_for<T: Pod>(engine: &mut Engine, message: Message) -> Result<(Message, Vec<T>)> {
    let message = engine.admit(message)?;
    match bytemuck::try_zeroed_vec(message.status().len.checked_div(size_of::<T>()).unwrap_or(0)) {
        Ok(items) => Ok((message, items)),
        Err(()) => Err(engine.refuse_for_memory(message)),
    }
}

/// Calls to peers, and theirs.
impl<D: Driver> Call<D> {
    #[inline(always)]
    pub fn call(
        &mut self,
        peer: PeerId,
        method: u32,
        payload: Payload<'_>,
        must_stop: impl Fn() -> bool,
    ) -> Result<Vec<u8>> {
        let Some(number) = self.engine().call_directly(peer, method, &payload) else {
            return self.call_in_full(Outgoing { peer, method, wants_reply: true, payload });
        };
        // While the server works.
        drop(payload);
        self.engine().take_reply_directly((peer, method, number), must_stop).or_else(|id| self.await_reply(id))
    }

    #[inline(always)]
    pub fn notify(&mut self, peer: PeerId, method: u32, payload: Payload<'_>) -> Result<()> {
        if self.engine().notify_directly(peer, method, &payload) {
            return Ok(());
        }
        self.call_in_full(Outgoing { peer, method, wants_reply: false, payload }).map(drop)
    }

    #[inline(never)]
    fn call_in_full(&mut self, call: Outgoing<'_>) -> Result<Vec<u8>> {
        let id = self.engine().begin_call(call, Owner::KEEP, None)?;
        self.await_reply(id)
    }

    #[inline(never)]
    fn await_reply(&mut self, id: OpId) -> Result<Vec<u8>> {
        self.run_for_vec(|_| Ok(id)).map(|(reply, _)| reply)
    }

    #[inline(always)]
    pub fn next_call(&mut self, must_stop: impl Fn() -> bool) -> Result<IncomingCall> {
        self.engine().take_call_directly(must_stop).map_or_else(|| self.await_call(), Ok)
    }

    #[inline(never)]
    fn await_call(&mut self) -> Result<IncomingCall> {
        self.wait_while_open("a call", |engine| engine.take_call().map(Ok))
    }

    /// `collect` runs before another thread can have the engine.
    #[inline(always)]
    pub fn wait_next<T>(
        &mut self,
        messages: Option<Filter>,
        collect: fn(&mut Engine, News) -> T,
        must_stop: impl Fn() -> bool,
    ) -> Result<T> {
        let engine = self.engine();
        match engine.has_no_news().then(|| engine.take_call_directly(must_stop)).flatten() {
            Some(call) => Ok(collect(engine, News::Call(call))),
            None => self.await_news(messages, collect),
        }
    }

    #[inline(never)]
    fn await_news<T>(&mut self, messages: Option<Filter>, collect: fn(&mut Engine, News) -> T) -> Result<T> {
        self.wait_while_open("a request, a call or an event", |engine| {
            engine.next_news(messages, true).map(|news| Ok(collect(engine, news)))
        })
    }
}

/// Peers.
impl<D: Driver> Call<D> {
    /// Starts the dial or goes on with it. `None` if it is time to look its name up again.
    pub fn dial(&mut self, dial: &mut Dial) -> Result<Option<Peer>> {
        let engine = self.engine();
        engine.count_call();
        let (ticket, interrupts) = match dial.started {
            Some(started) => started,
            None => *dial.started.insert((engine.start_dial(dial.name.clone())?, engine.interrupts.delivered())),
        };
        let until = self.deadline.into_iter().chain(Moment::after(dial.pause)).min();
        let waited = self.driver.wait(Goal { ending: None, interrupts: Some(interrupts) }, until, |engine| {
            engine
                .check_open()
                .map_or_else(|closed| Some(Err(closed)), |()| engine.has_dialled(ticket).then_some(Ok(())))
        });
        if matches!(waited, Err(Stop::Deadline)) && !self.deadline.is_some_and(Moment::has_passed) {
            return Ok(None);
        }
        let outcome = self.engine().finish_dial(ticket);
        match waited {
            Ok(dialled) => dialled.and(outcome.transpose()),
            Err(Stop::Interrupt) => Err(self.engine().interrupts.deliver()),
            Err(Stop::Deadline) => Err(dial.name.lateness()),
        }
    }

    pub fn establish(&mut self, peer: PeerId) -> Result<Route> {
        let peer = self.engine().use_peer(peer)?.clone();
        self.wait_while_open(format!("{peer} to connect"), |_| peer.set_up_outcome())
    }

    pub fn watch(&mut self, messages: Option<Filter>) -> Result<Event> {
        self.wait_while_open("an event", |engine| engine.next_event(messages).map(Ok))
    }
}

/// Regions.
impl<D: Driver> Call<D> {
    pub fn open_region(&mut self, peer: PeerId, key: u64) -> Result<Arc<Opening>> {
        self.lending(|call| {
            let (opening, id) = call.engine().begin_open_region(peer, key, Owner::KEEP)?;
            call.complete(id).map(|_| opening)
        })
    }

    /// After the deadline it gives up each link of the region's users that stands still, so that the memory is the
    /// program's again.
    pub fn close_region(&mut self, mut region: OwnRegion) -> Result<()> {
        self.engine().begin_close_region(&mut region)?;
        let (mut grace, mut outcome) = (Grace::after(self.deadline), Ok(()));
        let is_unused = |engine: &mut Engine| engine.region_users(&region).is_empty().then_some(());
        while self.driver.wait(Goal::default(), grace.next_look, is_unused).is_err() {
            let engine = self.engine();
            let users = engine.region_users(&region);
            for index in grace.look(&engine.path, users) {
                let why = "was given up: it could still reach a closed region at the deadline. Give a longer deadline";
                engine.abandon(index, why);
                outcome = outcome.and(engine.tagged().peer(index).ending().cloned().map_or(Ok(()), Err));
            }
        }
        outcome
    }

    pub fn put<T: Scalar>(&mut self, target: Target, numbers: &[T], until: Until) -> Result<()> {
        let bytes = as_bytes(numbers);
        // SAFETY: `access` ends the operation before the borrow ends, and a put only reads its buffer.
        self.access(target, Work::Put(until), unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) })
    }

    pub fn get<T: Scalar>(&mut self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.fetch(target, Work::Get, numbers)
    }

    pub fn atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T], until: Until) -> Result<()> {
        self.access(target, Work::atomic(op, operands, until)?, Buffer::default())
    }

    pub fn fetch_atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.fetch_one(target, Work::atomic(op, &[operand], Until::Remote)?)
    }

    pub fn compare_swap<T: Scalar>(&mut self, target: Target, expected: T, new: T) -> Result<T> {
        self.fetch_one(target, Work::comparison(expected, new))
    }

    pub fn flush(&mut self, peer: PeerId) -> Result<()> {
        self.access(Target::new(peer, 0, 0), Work::Flush, Buffer::default())
    }

    fn fetch_one<T: Scalar>(&mut self, target: Target, work: Work) -> Result<T> {
        let mut old = [T::default()];
        self.fetch(target, work, &mut old).map(|()| old[0])
    }

    fn fetch<T: Scalar>(&mut self, target: Target, work: Work, numbers: &mut [T]) -> Result<()> {
        let bytes = as_bytes_mut(numbers);
        // SAFETY: `access` ends the operation before the borrow ends.
        self.access(target, work, unsafe { Buffer::lent(bytes.as_mut_ptr(), bytes.len()) })
    }

    fn access(&mut self, target: Target, work: Work, buffer: Buffer) -> Result<()> {
        self.run(|engine| without_buffer(engine.begin_access(target, work, buffer, Owner::KEEP))).map(drop)
    }
}

/// Waiting for what goes on if the call is cut short.
impl<D: Driver> Call<D> {
    #[inline(always)]
    pub fn engine(&mut self) -> &mut Engine {
        self.driver.engine()
    }

    #[inline(always)]
    pub(super) fn goal(&mut self, ending: Option<OpId>) -> Goal {
        Goal { ending, interrupts: Some(self.engine().interrupts.delivered()) }
    }

    /// Makes progress until `look` finds something, which it cannot do before `ending` has ended, if that is given.
    #[inline]
    pub fn wait_for<T>(
        &mut self,
        what: impl Into<Cow<'static, str>>,
        ending: Option<OpId>,
        look: impl FnMut(&mut Engine) -> Option<Result<T>>,
    ) -> Result<T> {
        self.engine().count_call();
        self.wait_uncounted(what, ending, look)
    }

    /// As [`wait_for`](Self::wait_for), for a caller that has just looked, and so is sure to make a round.
    #[inline]
    pub fn wait_uncounted<T>(
        &mut self,
        what: impl Into<Cow<'static, str>>,
        ending: Option<OpId>,
        look: impl FnMut(&mut Engine) -> Option<Result<T>>,
    ) -> Result<T> {
        check_not_inherited(self.engine().birth())?;
        let goal = self.goal(ending);
        self.driver
            .wait(goal, self.deadline, look)
            .unwrap_or_else(|stop| Err(stopped_for(self.engine(), stop, what, ending)))
    }

    /// As [`wait_for`](Self::wait_for), and fails if another thread begins to close the engine.
    fn wait_while_open<T>(
        &mut self,
        what: impl Into<Cow<'static, str>>,
        mut look: impl FnMut(&mut Engine) -> Option<Result<T>>,
    ) -> Result<T> {
        self.wait_for(what, None, |engine| {
            engine.check_open().map_or_else(|closed| Some(Err(closed)), |()| look(engine))
        })
    }
}

/// Seeing the call's own operation to its end.
impl<D: Driver> Call<D> {
    /// Begins a kept operation. It has ended when this returns or unwinds.
    #[inline(always)]
    pub fn run(&mut self, begin: impl FnOnce(&mut Engine) -> Result<OpId>) -> Result<Status> {
        self.lending(
            #[inline(always)]
            |call| {
                let id = begin(call.engine())?;
                call.complete(id)
            },
        )
    }

    /// As [`run`](Self::run), and hands over the operation's vector.
    fn run_for_vec(&mut self, begin: impl FnOnce(&mut Engine) -> Result<OpId>) -> Result<(Vec<u8>, Status)> {
        self.run_for_buffer(begin).map(|(buffer, status)| (buffer.into_vec(), status))
    }

    /// As [`run`](Self::run), and hands over the operation's buffer.
    #[inline]
    pub(super) fn run_for_buffer(
        &mut self,
        begin: impl FnOnce(&mut Engine) -> Result<OpId>,
    ) -> Result<(Buffer, Status)> {
        self.lending(|call| {
            let id = begin(call.engine())?;
            call.see_through(id)?;
            let Outcome { result, buffer } =
                call.engine().ops().collect(id).expect("a kept operation awaits its owner");
            result.map(|status| (buffer, status))
        })
    }

    /// Runs `work`, which lends buffers to operations and ends those operations before it returns.
    ///
    /// If it unwinds instead, everything that could still use such a buffer is ended first.
    #[inline(always)]
    pub fn lending<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        struct Guard<'a, D: Driver>(&'a mut Call<D>);
        impl<D: Driver> Drop for Guard<'_, D> {
            fn drop(&mut self) {
                abandon_everything(self.0.engine());
            }
        }
        let guard = Guard(self);
        let result = work(guard.0);
        std::mem::forget(guard);
        result
    }

    /// Sees a kept operation through, and collects it.
    #[inline(always)]
    pub fn complete(&mut self, id: OpId) -> Result<Status> {
        self.see_through(id)?;
        self.engine().ops().collect_result(id).expect("a kept operation awaits its owner")
    }

    /// The operation has ended when this returns. If this fails, it has been collected too.
    #[inline(always)]
    fn see_through(&mut self, id: OpId) -> Result<()> {
        let goal = self.goal(Some(id));
        match self.await_ending(id, goal, self.deadline) {
            Ok(()) => self.engine().check_open().or_else(|closed| self.fail_if_cancelled(id, |_| closed)),
            Err(stop) => self.cut_short(id, stop),
        }
    }

    #[inline(always)]
    pub(super) fn await_ending(&mut self, id: OpId, goal: Goal, deadline: Option<Moment>) -> Result<(), Stop> {
        self.driver.wait(
            goal,
            deadline,
            #[inline(always)]
            |engine| (!engine.ops().is_pending(id)).then_some(()),
        )
    }

    #[cold]
    pub(super) fn cut_short(&mut self, id: OpId, stop: Stop) -> Result<()> {
        let late = lateness_of(self.engine(), id);
        self.withdraw(&[id], stop);
        self.fail_if_cancelled(id, |engine| if stop == Stop::Interrupt { engine.interrupts.deliver() } else { late })
    }

    #[cold]
    fn fail_if_cancelled(&mut self, id: OpId, cause: impl FnOnce(&mut Engine) -> Error) -> Result<()> {
        if !self.engine().ops().was_cancelled(id) {
            return Ok(());
        }
        self.engine().ops().collect(id);
        Err(cause(self.engine()))
    }

    /// Ends these operations, by the [policy](self).
    #[cold]
    pub fn withdraw(&mut self, ids: &[OpId], stop: Stop) {
        ids.iter().for_each(|&id| self.engine().cancel(id));
        let mut grace = match self.driver.last_moment() {
            Some(last) => Grace::none_after(last),
            None => Grace::after(if stop == Stop::Interrupt { self.deadline } else { Some(Moment::now()) }),
        };
        for (place, &id) in ids.iter().enumerate() {
            while self.await_ending(id, Goal { ending: Some(id), interrupts: None }, grace.next_look).is_err() {
                // All at once, so that peers which have stopped share one grace.
                let (engine, mut peers) = (self.engine(), Vec::new());
                for &id in &ids[place..] {
                    let holding = engine.path.peers_holding(id);
                    if engine.path.is_copying(id) {
                        holding.iter().for_each(|&index| grace.renew(index));
                    }
                    peers.extend(holding);
                }
                grace.look(&engine.path, peers).into_iter().for_each(|index| engine.give_up_link(index));
            }
        }
    }
}

/// For an owner that did not give up a buffer of its own.
#[inline(always)]
pub(crate) fn without_buffer(started: Started) -> Result<OpId> {
    started.map_err(|(error, _)| error)
}

#[cold]
fn abandon_everything(engine: &mut Engine) {
    if !engine.birth().is_inherited() {
        engine.tagged().cancel_receives();
        for index in 0..engine.tagged().peer_count() {
            engine.abandon(index, "was given up, because a panic interrupted a call");
        }
    }
}
