//! The loop that accepts connections, whatever strangers and limits do.

use super::{accept::serve_connection, context::Context, listeners::Listener, reactor::Backoff};
use crate::{
    lock::lock,
    log::{first_time, log},
    sys::{Descriptor, Interest, Moment, fork, limits},
    wire::setup::{Setup, Verdict},
};
use std::{convert::Infallible, fs::File, io, rc::Rc, sync::Mutex, time::Duration};

const MOST_STRANGERS: usize = 256;
const ACCEPTS_PER_TURN: usize = 64;

/// Closed when descriptors run out, so that a dialler can still be accepted and told why.
static SPARE: Mutex<Option<Descriptor<File>>> = Mutex::new(None);

pub(super) fn keep_a_spare_descriptor() {
    let _no_fork = fork::hold_off();
    let mut spare = lock(&SPARE);
    *spare = spare.take().filter(Descriptor::is_intact).or_else(|| File::open("/").and_then(Descriptor::new).ok());
}

/// A listener that cannot work is closed, so that diallers are refused and do not wait in its backlog.
pub(super) async fn serve(context: Rc<Context>, listener: Listener) {
    let _audited = context.audit.include(context.reactor.running(), &listener.socket);
    let Err(error) = accept_all(&context, &listener).await;
    if listener.socket.is_intact() {
        log!(
            ERROR,
            "{} has stopped listening, as it cannot accept: {}",
            context.common.profile,
            limits::explain(&error)
        );
    } else {
        context.common.fail("it cannot accept connections", &error);
    }
}

async fn accept_all(context: &Rc<Context>, listener: &Listener) -> io::Result<Infallible> {
    let (reactor, strangers, stats) = (&context.reactor, &context.strangers, &*context.common.stats);
    let timeout = context.common.config.timeout;
    reactor.watch_within(&listener.socket, Interest::AnyChange, timeout).await?;
    let (mut turn, mut failing_since) = (0usize, None);
    loop {
        if strangers.count() >= MOST_STRANGERS && !strangers.drop_oldest(reactor, stats) {
            reactor.sleep(Duration::from_millis(5)).await;
            continue;
        }
        let was_failing_since = failing_since.take();
        match listener.socket.accept() {
            Ok(socket) => {
                let task = reactor.spawn(serve_connection(context.clone(), socket, listener.is_unix));
                strangers.insert(task);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => drop(reactor.pause(None).await),
            Err(error) if limits::is_out_of_descriptors(&error) && strangers.count() == 0 => {
                match reject_for_lack_of_descriptors(context, listener, &error) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => drop(reactor.pause(None).await),
                    Err(_) => reactor.sleep(Duration::from_millis(20)).await,
                    Ok(()) => {}
                }
            }
            Err(error) if limits::is_out_of_descriptors(&error) => {
                if !strangers.drop_oldest(reactor, stats) {
                    reactor.sleep(Duration::from_millis(5)).await;
                }
            }
            // The kernel may hand over the network's error for one connection, or refuse them all for good.
            Err(error) => {
                let failing_for = failing_since.insert(was_failing_since.unwrap_or_else(Moment::now)).elapsed();
                if failing_for >= timeout || !listener.socket.is_intact() {
                    return Err(error);
                }
                if error.kind() != io::ErrorKind::ConnectionAborted && first_time(&format!("accept: {error}")) {
                    log!(WARN, "{} cannot accept a connection, and keeps trying: {error}", context.common.profile);
                }
                reactor.sleep(Backoff::pause_after(failing_for)).await;
            }
        }
        turn += 1;
        if turn.is_multiple_of(ACCEPTS_PER_TURN) {
            reactor.pause(Some(Moment::now())).await;
        }
    }
}

fn reject_for_lack_of_descriptors(context: &Context, listener: &Listener, cause: &io::Error) -> io::Result<()> {
    let no_fork = fork::hold_off();
    drop(lock(&SPARE).take());
    drop(no_fork);
    let told = listener.socket.accept().map(|socket| {
        let reason = format!("cannot accept a connection: {}", limits::explain(cause));
        if first_time(&reason) {
            log!(WARN, "{} {reason}", context.common.profile);
        }
        let _ = socket.write(&Setup::Reject { verdict: Verdict::Exhausted, reason }.encode());
    });
    keep_a_spare_descriptor();
    told
}
