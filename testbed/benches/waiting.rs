//! What waiting costs: how soon a local peer's death is reported, the processor time of a blocked receiver, and the
//! time of a message when ranks outnumber cores. Exits with 1 if a target is missed.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use nearwire::{Address, Endpoint, ErrorKind, Peer, Transport};
use nearwire_testbed::{Process, Signal, Spawn, Test};
use nix::time::{ClockId, clock_gettime};

const DEATHS: usize = 200;
const BLOCKED_FOR: Duration = Duration::from_secs(5);
const ROUND_TRIPS: u32 = 100_000;

fn clock(id: ClockId) -> Duration {
    clock_gettime(id).unwrap().into()
}

fn join(test: &mut Test) -> (Endpoint, Peer) {
    let mut endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    let peer = endpoint.connect(&test.read::<Address>()).unwrap();
    endpoint.send(&peer, 0, &[]).unwrap();
    endpoint.recv(&peer, 0, &mut []).unwrap();
    assert_eq!(peer.route().unwrap().kind().transport(), Some(Transport::Shm));
    test.say("ready");
    (endpoint, peer)
}

fn pair(spawn: &Spawn, bodies: [fn(&mut Test); 2]) -> [Process; 2] {
    let [mut first, mut second] = bodies.map(|body| spawn.clone().run(body));
    let (to_first, to_second) = (first.hear(), second.hear());
    first.say(to_second);
    second.say(to_first);
    first.expect("ready");
    second.expect("ready");
    [first, second]
}

fn idle(test: &mut Test) {
    let _link = join(test);
    test.idle()
}

/// Says when its receive failed, and the processor time that its process took meanwhile.
fn await_death(test: &mut Test) {
    let (mut endpoint, peer) = join(test);
    let before = clock(ClockId::CLOCK_PROCESS_CPUTIME_ID);
    let error = endpoint.recv(&peer, 1, &mut []).unwrap_err();
    let (now, after) = (clock(ClockId::CLOCK_MONOTONIC), clock(ClockId::CLOCK_PROCESS_CPUTIME_ID));
    assert_eq!(error.kind(), ErrorKind::Died);
    test.say(now.as_nanos());
    test.say((after - before).as_nanos());
}

/// The time from SIGKILL to the error, and the receiver's processor time.
fn kill_after(wait: Duration) -> (Duration, Duration) {
    let [mut receiver, victim] = pair(&Spawn::new("rank"), [await_death, idle]);
    std::thread::sleep(wait);
    let killed = clock(ClockId::CLOCK_MONOTONIC);
    victim.signal(Signal::SIGKILL);
    (Duration::from_nanos(receiver.read()) - killed, Duration::from_nanos(receiver.read()))
}

fn ping(test: &mut Test) {
    let (mut endpoint, peer) = join(test);
    test.expect("go");
    let (start, mut bytes) = (Instant::now(), [0; 8]);
    for _ in 0..ROUND_TRIPS {
        endpoint.send(&peer, 1, &bytes).unwrap();
        endpoint.recv(&peer, 1, &mut bytes).unwrap();
    }
    test.say((start.elapsed() / (2 * ROUND_TRIPS)).as_nanos());
}

fn pong(test: &mut Test) {
    let (mut endpoint, peer) = join(test);
    let mut bytes = [0; 8];
    for _ in 0..ROUND_TRIPS {
        endpoint.recv(&peer, 1, &mut bytes).unwrap();
        endpoint.send(&peer, 1, &bytes).unwrap();
    }
}

/// Microseconds a message, for the slowest pair.
fn oversubscribed(pairs: usize, cores: usize) -> f64 {
    let mut pairs: Vec<_> = (0..pairs).map(|_| pair(&Spawn::new("rank").cores(cores), [ping, pong])).collect();
    pairs.iter_mut().for_each(|[pinger, _]| pinger.say("go"));
    pairs.iter_mut().map(|[pinger, _]| pinger.read::<f64>() / 1e3).fold(0.0, f64::max)
}

fn main() -> ExitCode {
    let mut delays: Vec<_> = (0..DEATHS).map(|_| kill_after(Duration::from_millis(10)).0.as_secs_f64() * 1e3).collect();
    delays.sort_by(f64::total_cmp);
    let rows = [
        ("from SIGKILL to the error, median", delays[DEATHS / 2], "ms", Some(10.0)),
        ("from SIGKILL to the error, worst", delays[DEATHS - 1], "ms", Some(10.0)),
        (
            "a blocked receiver",
            100.0 * kill_after(BLOCKED_FOR).1.div_duration_f64(BLOCKED_FOR),
            "% of a core",
            Some(1.0),
        ),
        ("a message, 2 ranks on 1 core", oversubscribed(1, 1), "µs", Some(5.0)),
        ("a message, 8 ranks on 2 cores", oversubscribed(4, 2), "µs", None),
    ];
    let mut status = ExitCode::SUCCESS;
    for (what, value, unit, target) in rows {
        let verdict = match target {
            Some(target) if value < target => format!("under {target}"),
            Some(target) => {
                status = ExitCode::FAILURE;
                format!("MISSES {target}")
            }
            None => String::new(),
        };
        println!("{what:<36} {value:>8.3} {unit:<12} {verdict}");
    }
    status
}
