//! The connection manager's run loop, and the tasks that last as long as it does.

use std::{
    io,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    acceptor,
    common::Common,
    context::Context,
    dial, fetch, inspection,
    listeners::Listeners,
    messages::{Callee, Caller, Command, Report},
    probe,
    reactor::{Backoff, Reactor, TaskId},
};
use crate::{
    inspect::Server,
    sys::{Interest, Moment, Poller, cgroup::Group, clock::HEARTBEAT},
};

/// How long a closing endpoint lets accepted handshakes run on, and sockets linger.
const STOP_GRACE: Duration = Duration::from_secs(2);
const LOOK_AT_MEMORY_EVERY: Duration = Duration::from_secs(1);
/// Peers hear of this process's memory when its use has moved by this fraction of its limit.
const STEPS_TO_THE_LIMIT: u64 = 16;

/// Posts [`Report::Stopped`] however the thread ends, so that a panic cannot leave the endpoint waiting.
struct ReportStopped<'a>(&'a Common);

impl Drop for ReportStopped<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail("its thread has ended", &io::Error::other("it panicked, which is a bug in nearwire"));
        }
        self.0.reports.post(Report::Stopped);
    }
}

/// Drops the tasks however the thread ends. They keep the context alive, and with it their sockets open.
struct CancelTasks<'a>(&'a Reactor);

impl Drop for CancelTasks<'_> {
    fn drop(&mut self) {
        self.0.cancel_all();
    }
}

pub(super) fn run(common: Arc<Common>, poller: Poller, listeners: Listeners, server: Option<Server>) {
    let _stopped = ReportStopped(&common);
    let context = Rc::new(Context::new(common.clone(), poller, listeners.local_address, listeners.address.port()));
    let reactor = &context.reactor;
    let _tasks = CancelTasks(reactor);
    let acceptors =
        listeners.sockets.into_iter().map(|listener| reactor.spawn(acceptor::serve(context.clone(), listener)));
    reactor.spawn(serve_commands(context.clone(), acceptors.collect()));
    reactor.spawn(keep_time(context.clone()));
    if let Some(server) = server {
        reactor.spawn(inspection::serve(context.clone(), server));
    }
    reactor.spawn(report_memory(context.clone()));
    while !context.stopped.get() && common.failure().is_none() {
        if let Err(error) = reactor.turn() {
            common.fail("its thread cannot wait for connections", &error);
        }
    }
}

async fn serve_commands(context: Rc<Context>, acceptors: Vec<TaskId>) {
    let commands = &context.common.commands;
    if let Err(error) = context.reactor.watch(&*commands.doorbell, Interest::Input) {
        return context.common.fail("its thread cannot be woken", &error);
    }
    let (mut tick_at, mut alarm_at) = (None, None);
    loop {
        for command in commands.collect() {
            match command {
                Command::Dial(caller, callee) => start_dial(&context, caller, callee),
                Command::Release(link) => {
                    context.claims.unlink(link);
                    context.reactor.cancel(link.watcher);
                }
                Command::Probe(peer, identity, place) => {
                    context.reactor.spawn(probe::run(context.clone(), peer, identity, place));
                }
                Command::Fetch(peer, owner, key) => {
                    context.reactor.spawn(fetch::run(context.clone(), peer, owner, key));
                }
                Command::Linger(socket, rest) => {
                    context.lingering.start(&context.reactor, socket, rest, context.common.config.timeout);
                }
                Command::CancelDial(identity) => context.cancel_dial(identity),
                Command::CancelTicket(ticket) => {
                    let dial = context.tickets.borrow_mut().remove(&ticket);
                    dial.inspect(|&dial| context.reactor.cancel(dial));
                }
                Command::BackOff { peer, waited } => {
                    context.reactor.spawn(back_off(context.clone(), peer, waited));
                }
                Command::Alarm(at) => alarm_at = Some(at),
                Command::Drain => drop(context.reactor.spawn(drain(context.clone()))),
                Command::Stop(linger_until) => return stop(&context, acceptors, linger_until).await,
            }
        }
        let now = Moment::now();
        if tick_at.take_if(|at| *at <= now).is_some() {
            context.flusher.tick();
        }
        if alarm_at.take_if(|at| *at <= now).is_some() {
            context.common.reports.post(Report::Alarm);
        }
        let pause = context.flusher.pause();
        tick_at = pause.map(|pause| tick_at.map_or(now + pause, |at: Moment| at.min(now + pause)));
        context.reactor.pause(tick_at.into_iter().chain(alarm_at).min()).await;
    }
}

async fn back_off(context: Rc<Context>, peer: u32, waited: Duration) {
    context.reactor.sleep(Backoff::pause_after(waited)).await;
    context.common.reports.post(Report::BackedOff { peer });
}

/// This is also the clock's heartbeat.
async fn keep_time(context: Rc<Context>) {
    let (common, opened) = (&context.common, Instant::now());
    loop {
        context.reactor.sleep(HEARTBEAT).await;
        common.stats.seconds.set(opened.elapsed().as_secs());
        common.buffers.shared.tick();
        common.buffers.warm.tick();
        if let Err(error) = context.audit.check(common) {
            return common.fail("one of its descriptors no longer works", &error);
        }
    }
}

/// A dialler may have a link whose acceptance has not come. Under `NEARWIRE_RESUME` it gets the time to resume that.
async fn drain(context: Rc<Context>) {
    let began = Moment::now();
    let deadline = began + STOP_GRACE.max(context.common.config.resume);
    context.drain_deadline.set(Some(deadline));
    context.cancel_dials();
    while !deadline.has_passed() && (context.claims.is_accepting() || context.claims.has_unconfirmed()) {
        context.reactor.sleep(Backoff::pause_after(began.elapsed() / 8)).await;
    }
    context.common.reports.post(Report::Drained);
}

async fn stop(context: &Context, acceptors: Vec<TaskId>, linger_until: Moment) {
    context.stopping.set(true);
    for session in context.sessions.take().into_values() {
        session.link.leave();
        context.reactor.cancel(session.task.get());
    }
    context.reactor.forget_doorbell(&context.common.commands.doorbell);
    acceptors.into_iter().for_each(|task| context.reactor.cancel(task));
    context.cancel_dials();
    let deadline = Moment::now() + STOP_GRACE;
    let is_lingering = || !linger_until.has_passed() && !context.lingering.is_empty();
    let is_accepting =
        || context.claims.is_accepting() && !context.drain_deadline.get().is_some_and(Moment::has_passed);
    while !deadline.has_passed() && (is_accepting() || is_lingering()) {
        context.reactor.sleep(Duration::from_millis(1)).await;
    }
    context.stopped.set(true);
}

fn start_dial(context: &Rc<Context>, caller: Caller, callee: Callee) {
    let identity = match &callee {
        Callee::Address(address) => Some(address.identity()),
        Callee::HostAndPort(..) => None,
    };
    let task = context.reactor.spawn({
        let context = context.clone();
        async move {
            let outcome = dial::dial(&context, &callee).await;
            if let Some(identity) = identity {
                context.dials.borrow_mut().remove(&identity);
            }
            if let Caller::Ticket(ticket) = caller {
                context.tickets.borrow_mut().remove(&ticket);
            }
            context.common.reports.post(Report::Dialled(caller, outcome));
        }
    });
    context.dials.borrow_mut().extend(identity.map(|identity| (identity, task)));
    if let Caller::Ticket(ticket) = caller {
        context.tickets.borrow_mut().insert(ticket, task);
    }
}

/// Has the endpoint tell its peers as this process nears or leaves its memory limit. A peer on another node has no
/// other way to learn what happened there.
async fn report_memory(context: Rc<Context>) {
    let (Some(group), Some(mut told)) = (Group::of("self"), context.memory.get()) else { return };
    let mut seen = group.rough_usage();
    loop {
        context.reactor.sleep(LOOK_AT_MEMORY_EVERY).await;
        let (usage, step) = (group.rough_usage(), told.limit / STEPS_TO_THE_LIMIT);
        // The full figure takes several files to work out, which is too much for every idle process of a large job.
        if usage.abs_diff(seen) < step / 4 && usage < told.limit - step {
            continue;
        }
        seen = usage;
        if let Some(memory) =
            group.tightest_memory().filter(|now| now.used.abs_diff(told.used) >= step || now.limit != told.limit)
        {
            told = memory;
            context.memory.set(Some(memory));
            context.common.reports.post(Report::OwnMemory(memory));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Config,
        address::Secret,
        connect::{Name, listeners},
        sys::host,
    };

    #[test]
    fn a_panic_drops_the_tasks_and_reports_that_the_thread_has_stopped() {
        // A time-out that `Config::validate` would refuse makes the deadline of a dial overflow.
        let config = Config { timeout: Duration::MAX, ..Config::new().interfaces(["lo"]) };
        let secret: Secret = host::random().unwrap();
        let listeners = listeners::open(&config, secret).unwrap();
        let common = Arc::new(Common::new(config, secret, None).unwrap());
        common.commands.post(Command::Dial(Caller::Ticket(0), Callee::HostAndPort(Name::parse("a:1").unwrap().into())));
        let shared = common.clone();
        let thread = std::thread::spawn(move || run(shared, Poller::new().unwrap(), listeners, None));
        assert!(thread.join().is_err());
        assert!(matches!(common.reports.collect()[..], [Report::Stopped]));
        assert!(common.failure().unwrap().to_string().contains("panicked"));
        assert_eq!(Arc::strong_count(&common), 1, "a task still has the context");
    }
}
