//! The listener's side of a connection.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::File,
    io,
    rc::Rc,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use super::{
    claims::Standing,
    conversation::{Breakdown, Conversation},
    ladder::{self, Climb, Outcome},
    listeners::Listener,
    reactor::{Backoff, TaskId},
    station::Station,
};
use crate::{
    address::Identity,
    log::{first_time, log},
    proto::handshake::{Admission, Rejection, Role, Transcript},
    sys::{Interest, Socket, fork, host, limits},
    wire::setup::{Intro, Setup, Verdict},
};

/// A real peer that is dropped for being slow dials again.
const STRANGER_DEADLINE: Duration = Duration::from_secs(10);
const MOST_STRANGERS: usize = 256;
/// A stranger is not dropped to make room until it has had this long.
const STRANGER_GRACE: Duration = Duration::from_millis(500);
const ACCEPTS_PER_TURN: usize = 64;

/// Closed when descriptors run out, so that a dialler can still be accepted and told why.
static SPARE: Mutex<Option<File>> = Mutex::new(None);

pub(super) fn keep_a_spare_descriptor() {
    let _no_fork = fork::hold_off();
    let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
    *spare = spare.take().or_else(|| File::open("/").ok());
}

/// The tasks of connections that have not proved themselves, oldest first, with their time of arrival.
#[derive(Default)]
pub(super) struct Strangers(RefCell<BTreeMap<TaskId, Instant>>);

impl Strangers {
    fn count(&self) -> usize {
        self.0.borrow().len()
    }

    /// False if none has had its grace.
    fn drop_oldest(&self, station: &Station) -> bool {
        let oldest = self
            .0
            .borrow_mut()
            .first_entry()
            .filter(|oldest| oldest.get().elapsed() > STRANGER_GRACE)
            .map(|oldest| oldest.remove_entry());
        oldest
            .inspect(|&(task, _)| {
                station.reactor.cancel(task);
                station.common.stats.strangers.add(1);
            })
            .is_some()
    }
}

pub(super) async fn serve(station: Rc<Station>, listener: Listener) {
    let (reactor, strangers) = (&station.reactor, &station.strangers);
    let mut backoff = Backoff::new();
    while reactor.watch(&listener.socket, Interest::AnyChange).is_err() {
        backoff.wait(reactor).await;
    }
    for turn in 1usize.. {
        if strangers.count() >= MOST_STRANGERS && !strangers.drop_oldest(&station) {
            reactor.sleep(Duration::from_millis(5)).await;
            continue;
        }
        match listener.socket.accept() {
            Ok(socket) => {
                let task = reactor.spawn(greet(station.clone(), socket, listener.is_unix));
                strangers.0.borrow_mut().insert(task, Instant::now());
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => drop(reactor.pause(None).await),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) if limits::is_out_of_descriptors(&error) && strangers.count() == 0 => {
                match turn_away(&station, &listener, &error) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => drop(reactor.pause(None).await),
                    Err(_) => reactor.sleep(Duration::from_millis(20)).await,
                    Ok(()) => {}
                }
            }
            Err(error) if limits::is_out_of_descriptors(&error) && strangers.drop_oldest(&station) => {}
            // The kernel may hand over the network's error for one connection, or refuse them all for good.
            Err(error) => {
                if !limits::is_out_of_descriptors(&error) && first_time(&format!("accept: {error}")) {
                    log!(WARN, "{} cannot accept a connection, and keeps trying: {error}", station.common.profile);
                }
                reactor.sleep(Duration::from_millis(5)).await;
            }
        }
        if turn.is_multiple_of(ACCEPTS_PER_TURN) {
            reactor.pause(Some(Instant::now())).await;
        }
    }
}

fn turn_away(station: &Station, listener: &Listener, cause: &io::Error) -> io::Result<()> {
    let no_fork = fork::hold_off();
    drop(SPARE.lock().unwrap_or_else(PoisonError::into_inner).take());
    drop(no_fork);
    let told = listener.socket.accept().map(|socket| {
        let reason = format!("cannot accept a connection: {}", limits::explain(cause));
        if first_time(&reason) {
            log!(WARN, "{} {reason}", station.common.profile);
        }
        let _ = socket.write(&Setup::Reject { verdict: Verdict::Exhausted, reason }.encode());
    });
    keep_a_spare_descriptor();
    told
}

async fn greet(station: Rc<Station>, socket: Socket, is_unix: bool) {
    let from = socket.peer_addr().ok().and_then(|address| address.as_socket());
    let whom = from.map_or("a local process".into(), |address| address.to_string());
    let deadline = Instant::now() + STRANGER_DEADLINE.min(station.common.config.timeout);
    let mut talk = Conversation::new(&station.reactor, socket, is_unix, whom.clone(), deadline);
    let proven = match &mut talk {
        Ok(talk) => authenticate(&station, talk).await,
        Err(error) => Err(format!("could not be served: {}", limits::explain(error))),
    };
    station.strangers.0.borrow_mut().remove(&station.reactor.running());
    match (talk, proven) {
        (Ok(mut talk), Ok(Some(dialler))) => {
            if let Err(breakdown) = admit(&station, &mut talk, dialler).await {
                log!(INFO, "{} {breakdown}", talk.whom);
            }
        }
        (_, Err(why)) => {
            station.common.stats.strangers.add(1);
            if first_time(&why) {
                log!(WARN, "dropped a connection from {whom}, which {why}. Further ones like it are only counted");
            }
        }
        _ => {}
    }
}

struct Dialler {
    identity: Identity,
    intro: Intro,
    transcript: Transcript,
}

/// `None` for a dialler that left after the challenge, as one does that has found another way here.
async fn authenticate(station: &Station, talk: &mut Conversation<'_>) -> Result<Option<Dialler>, String> {
    let common = &station.common;
    let (hello, hello_bytes) = talk.receive_with_bytes().await.map_err(|breakdown| breakdown.to_string())?;
    let Setup::Hello { oldest, newest, identity, ticket, .. } = hello else {
        return Err(Breakdown::Nonsense.to_string());
    };
    let admission = Admission {
        secret: &common.secret,
        key: common.config.key.as_ref().map(|key| &key.0[..]),
        has_known_port: common.config.ports.is_some(),
    };
    let is_own_user = talk.credentials.is_some_and(|credentials| host::is_own_user(credentials.uid));
    let (version, key) = match admission.admit((oldest, newest), ticket, is_own_user) {
        Ok(admitted) => admitted,
        Err(rejection) => return Err(reject(talk, rejection).await),
    };
    let nonce = host::random().map_err(|error| error.to_string())?;
    let challenge = Setup::Challenge { version, identity: common.identity, nonce };
    let transcript = Transcript::new(key, &hello_bytes, &challenge.encode());
    let proof = match async { talk.send(&challenge).await.and(talk.receive().await) }.await {
        Err(Breakdown::HungUp(_)) => return Ok(None),
        proof => proof.map_err(|breakdown| breakdown.to_string())?,
    };
    match transcript.verify(Role::Dialler, &proof) {
        // A dialler that allows no route has a link already, and wants only to be sure who listens here.
        Some(intro) if intro.transports == 0 => {
            let _ = talk.send(&transcript.prove(Role::Listener, &Intro::default())).await;
            Ok(None)
        }
        Some(intro) if identity != common.identity => Ok(Some(Dialler { identity, intro, transcript })),
        _ => {
            let reason = "has another key or secret than the dialler. Set the same NEARWIRE_KEY on both sides";
            Err(reject(talk, Rejection(Verdict::Refused, reason.into())).await)
        }
    }
}

async fn reject(talk: &mut Conversation<'_>, Rejection(verdict, reason): Rejection) -> String {
    let summary = format!("was told that this endpoint {reason}");
    let _ = talk.send(&Setup::Reject { verdict, reason }).await;
    summary
}

async fn admit(station: &Rc<Station>, talk: &mut Conversation<'_>, dialler: Dialler) -> Result<(), Breakdown> {
    let Dialler { identity, intro, transcript } = dialler;
    talk.whom = format!("peer {}", intro.profile);
    talk.be_patient(station);
    // When dials cross, the lower identity's wins. The lower side rejects ours at once, so this wait is short.
    let mut backoff = Backoff::new();
    while identity < station.common.identity && station.standing(identity) == Some(Standing::Dialling) {
        backoff.wait(&station.reactor).await;
    }
    // The thread may end before it reads the answer to an offer. The dialler would have a link, and see a death.
    if station.stopping.get() {
        return Ok(());
    }
    if station.standing(identity).is_some() {
        let reason = "has another connection with this endpoint".into();
        return talk.send(&Setup::Reject { verdict: Verdict::TryAgain, reason }).await;
    }
    let claim = station.claim(identity, Standing::Accepting);
    talk.send(&transcript.prove(Role::Listener, &station.intro(&claim, Vec::new()))).await?;
    let refusals = intro.refusals.clone();
    match ladder::lead(Climb { station, talk, claim: &claim, theirs: &intro, refusals }).await? {
        Outcome::Linked(link) => station.hand_over(claim, *link),
        Outcome::Redirected(..) => {}
        Outcome::NoRoute(error) => log!(WARN, "{error}"),
    }
    Ok(())
}
