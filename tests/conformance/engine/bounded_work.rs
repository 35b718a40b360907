//! A call that does not wait copies a few MiB at most.
//!
//! Where a NIC moves the bytes they land between calls too, so RDMA has only the tests in which the CPU does.

use std::{
    future::poll_fn,
    sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use nearwire::{
    Access, AsyncEndpoint, AtomicOp, Endpoint, RegionMemory, RegionRoute, RemoteRegion, Request, Source, Target,
    raw::Part,
};
use nix::sys::{
    signal::{SigEvent, SigHandler, SigevNotify, Signal, signal},
    timer::{Expiration, Timer, TimerSetTimeFlags},
};

use super::{
    connected,
    meter::{BOUND, Meter},
    reconnect, runtime, spin_until,
};
use crate::{
    pair::{Side, all_succeed},
    pattern,
    sizes::{KIB, MIB},
};

const LEN: usize = 32 * MIB;
/// An unoptimised build takes long over each number, so arrays are only just past the bound.
const ARRAY: usize = BOUND + MIB;
/// Tiny parts lie this far apart, so the bound on the buffer is one of 131,072 parts a call.
const STRIDE: usize = 128;
const PART: usize = 16;
const IN_PARTS: usize = LEN / STRIDE * PART;

fn tiny_parts(memory: &mut [u8]) -> Vec<Part> {
    let start = memory.as_mut_ptr();
    (0..memory.len()).step_by(STRIDE).map(|at| Part { start: start.wrapping_add(at), len: PART }).collect()
}

/// Sends a pattern. If the receiver can read it from here, this side makes no call until the two meet again.
fn send_and_compute(side: &mut Side<'_>, len: usize) {
    let request = side.end.start_send(side.peer, 1, pattern::make(1, len));
    side.meet_idle();
    if side.way.crosses_memory() {
        side.meet_idle();
        side.end.wait(request).unwrap().result.unwrap();
    } else {
        side.end.wait(request).unwrap().result.unwrap();
        side.meet();
    }
}

fn poll_completion(end: &mut Endpoint, meter: &mut Meter) {
    spin_until("a completion", || meter.measure(|| end.raw().next_completion())).result.unwrap();
}

fn poll_request(end: &mut Endpoint, meter: &mut Meter, request: Request) -> Vec<u8> {
    let finished = spin_until("a request", || meter.measure(|| end.test(request)).unwrap());
    finished.result.unwrap();
    finished.buffer
}

/// Receives into `parts`: posted before the message has been seen, or after.
fn receive_in_steps(side: &mut Side<'_>, meter: &mut Meter, parts: &[Part], is_unexpected: bool) {
    side.meet_idle();
    if is_unexpected {
        side.end.probe(side.peer, 1).unwrap();
    }
    let pulled = side.counters().bytes_pulled;
    // SAFETY: the caller leaves the parts alone until this returns, which is after the completion.
    meter.measure(|| unsafe { side.end.raw().recv_vectored(side.peer, 1, parts, 0) }).unwrap();
    poll_completion(&mut side.end, meter);
    assert_eq!(side.counters().bytes_pulled > pulled, side.way.crosses_memory());
    side.meet();
}

#[test]
fn a_huge_message_is_received_in_steps_even_from_a_sender_that_computes() {
    pair!(on ["shm", "shm-copy", "shm-checksum", "tcp", "tcp-checksum"];
        |side| (0..2).for_each(|_| send_and_compute(side, LEN)),
        |side| {
            let mut memory = RegionMemory::new(LEN).unwrap();
            for is_unexpected in [false, true] {
                memory.fill(0);
                let mut meter = Meter::of_memory(&mut memory);
                receive_in_steps(side, &mut meter, &[Part { start: memory.as_mut_ptr(), len: LEN }], is_unexpected);
                pattern::check(1, LEN, &memory);
                meter.check("a receive");
            }
        },
    );
}

#[test]
fn a_list_of_tiny_parts_is_filled_in_steps() {
    pair!(on ["shm", "shm-checksum", "tcp"];
        |side| send_and_compute(side, IN_PARTS),
        |side| {
            let mut memory = RegionMemory::new(LEN).unwrap();
            let mut meter = Meter::of_memory(&mut memory);
            receive_in_steps(side, &mut meter, &tiny_parts(&mut memory), true);
            let parts: Vec<_> = memory.chunks(STRIDE).map(|stride| &stride[..PART]).collect();
            pattern::check(1, IN_PARTS, &parts.concat());
            meter.check("a receive into parts");
        },
    );
}

#[test]
fn a_list_of_tiny_parts_is_sent_in_steps() {
    pair!(on ["shm", "shm-checksum", "tcp", "tcp-checksum"];
        |side| {
            let mut memory = RegionMemory::new(LEN).unwrap();
            for (stride, part) in memory.chunks_mut(STRIDE).zip(pattern::make(1, IN_PARTS).chunks(PART)) {
                stride[..PART].copy_from_slice(part);
            }
            let (mut meter, parts) = (Meter::of_memory(&mut memory), tiny_parts(&mut memory));
            // SAFETY: the memory is left alone until the completion.
            meter.measure(|| unsafe { side.end.raw().send_vectored(side.peer, 1, &parts, 0) }).unwrap();
            poll_completion(&mut side.end, &mut meter);
            meter.check("a send of parts");
        },
        |side| side.take(1, IN_PARTS),
    );
}

/// A receiver that read the sender's memory would bring its pages back too, so here none may.
#[test]
fn a_huge_message_is_checksummed_and_sent_in_steps() {
    pair!(on ["shm", "shm-checksum", "tcp", "tcp-checksum"];
        |side| {
            let (mut end, peer) = connected(side, |config| config.cross_memory(false));
            let mut memory = RegionMemory::new(LEN).unwrap();
            pattern::fill(1, &mut memory);
            let mut meter = Meter::of_memory(&mut memory);
            // SAFETY: the memory is left alone until the completion.
            meter.measure(|| unsafe { end.raw().send(peer, 1, memory.as_ptr(), LEN, 0) }).unwrap();
            poll_completion(&mut end, &mut meter);
            meter.check("a send");
        },
        |side| {
            let (mut end, peer) = connected(side, |config| config.cross_memory(false));
            pattern::check(1, LEN, &end.recv_vec(peer, 1).unwrap().0);
        },
    );
}

#[test]
fn the_bound_is_for_the_call_and_not_for_each_peer() {
    const PEERS: usize = 32;
    const EACH: usize = LEN / PEERS;
    pair!(on ["shm", "shm-checksum"];
        |side| {
            let address = side.trade_idle("").parse().unwrap();
            let mut senders = [(); PEERS].map(|()| Endpoint::open().unwrap());
            for (tag, end) in (0..).zip(&mut senders) {
                let peer = end.connect(&address).unwrap();
                end.establish(&peer).unwrap();
                side.assert_route(&peer);
                end.start_send(&peer, tag, pattern::make(tag, EACH));
            }
            side.meet_idle();
            if side.way.crosses_memory() {
                side.meet_idle();
            }
            senders.iter_mut().for_each(|end| all_succeed(end, 1));
        },
        |side| {
            let mut memory = RegionMemory::new(LEN).unwrap();
            let mut meter = Meter::of_memory(&mut memory);
            for (tag, room) in (0..).zip(memory.chunks_mut(EACH)) {
                // SAFETY: the memory is left alone until every completion has come.
                unsafe { side.end.raw().recv(Source::Any, tag, room.as_mut_ptr(), EACH, 0) }.unwrap();
            }
            side.trade_idle(side.end.address().clone());
            side.meet_idle();
            for _ in 0..PEERS {
                spin_until("a completion", || {
                    // Every sender has stalled for long enough by the next call.
                    std::thread::sleep(Duration::from_millis(1));
                    meter.measure(|| side.end.raw().next_completion())
                })
                .result
                .unwrap();
            }
            if side.way.crosses_memory() {
                side.meet();
            }
            (0..).zip(memory.chunks(EACH)).for_each(|(tag, bytes)| pattern::check(tag, EACH, bytes));
            meter.check("receives from many peers");
        },
    );
}

/// Lets the other side map a region, and makes no call until it is done with that.
fn lend_region(side: &mut Side<'_>, len: usize) {
    let region = side.end.create_region(len).unwrap();
    side.trade(region.key());
    side.meet();
    side.meet_idle();
}

fn map_region(side: &mut Side<'_>) -> RemoteRegion {
    let key = side.trade("").parse().unwrap();
    let region = side.end.open_region(side.peer, key).unwrap();
    assert_eq!(region.route(), RegionRoute::Mapped);
    side.meet();
    region
}

#[test]
fn mapped_puts_and_gets_that_are_requests_go_in_steps_and_in_order() {
    pair!(on ["shm"]; |side| lend_region(side, LEN), |side| {
        let region = map_region(side);
        let (end, new_meter) = (&mut side.end, || Meter::of_view(region.view().unwrap()));
        let (mut meter, bytes) = (new_meter(), pattern::make(1, LEN));
        let put = meter.measure(|| end.start_put(region.at(0), bytes));
        // This must not overtake the put.
        let last = meter.measure(|| end.start_get(region.at(LEN as u64 - 8), vec![0; 8]));
        let last = poll_request(end, &mut meter, last);
        assert_eq!(last, poll_request(end, &mut meter, put)[LEN - 8..]);
        meter.check("a put");

        let mut meter = new_meter();
        let get = meter.measure(|| end.start_get(region.at(0), vec![0; LEN]));
        pattern::check(1, LEN, &poll_request(end, &mut meter, get));
        meter.check("a get");

        // These wait behind a put, and must not all be done by the call that ends it.
        let (mut meter, bytes) = (new_meter(), vec![0; LEN]);
        meter.measure(|| end.start_put(region.at(0), bytes));
        for at in (0..LEN as u64).step_by(MIB) {
            meter.measure(|| end.start_put(region.at(at), pattern::make(at, MIB)));
        }
        let flush = meter.measure(|| end.start_flush(side.peer));
        poll_request(end, &mut meter, flush);
        meter.check("many puts");
        let mut bytes = vec![0; MIB];
        for at in (0..LEN).step_by(MIB) {
            region.view().unwrap().read(at, &mut bytes).unwrap();
            pattern::check(at as u64, MIB, &bytes);
        }
        side.meet();
    });
}

#[test]
fn a_mapped_atomic_on_an_array_goes_in_steps() {
    pair!(on ["shm"]; |side| lend_region(side, ARRAY), |side| {
        let region = map_region(side);
        let (view, operands) = (region.view().unwrap(), vec![u64::from_ne_bytes([3; 8]); ARRAY / 8]);
        view.write(0, &pattern::make(1, ARRAY)).unwrap();
        let mut meter = Meter::of_view(view);
        let request = meter.measure(|| side.end.start_fetch_atomic(region.at(0), AtomicOp::Swap, &operands));
        pattern::check(1, ARRAY, &poll_request(&mut side.end, &mut meter, request));
        meter.check("an atomic");
        let mut found = vec![0; ARRAY / 8];
        view.read(0, &mut found).unwrap();
        assert!(found == operands);
        side.meet();
    });
}

/// Serves a region that starts as pattern 1, until the other side sends a message. Gives what it then holds.
fn serve_in_steps(side: &mut Side<'_>, len: usize, what: &str) -> Vec<u8> {
    let (mut end, peer) = connected(side, |config| config.cross_memory(false));
    let mut memory = RegionMemory::new(len).unwrap();
    pattern::fill(1, &mut memory);
    let region = end.share_region(memory, Access::ReadWrite).unwrap();
    let (mut meter, done) = (Meter::of_view(region.view()), end.start_recv_vec(peer, 1));
    side.trade_idle(region.key());
    poll_request(&mut end, &mut meter, done);
    meter.check(what);
    let mut bytes = vec![0; len];
    region.view().read(0, &mut bytes).unwrap();
    bytes
}

/// The region is not opened, so its owner serves the access on every route.
fn access_by_messages(side: &mut Side<'_>, access: fn(&mut Endpoint, Target)) {
    let (mut end, peer) = connected(side, |config| config.cross_memory(false));
    access(&mut end, Target::new(peer, side.trade_idle("").parse().unwrap(), 0));
    end.send(peer, 1, &[]).unwrap();
}

#[test]
fn an_owner_serves_a_huge_put_and_a_huge_get_in_steps() {
    pair!(on ["shm-checksum", "tcp", "tcp-checksum", "rdma-checksum"];
        |side| {
            pattern::check(2, LEN, &serve_in_steps(side, LEN, "serving a put"));
            serve_in_steps(side, LEN, "serving a get");
        },
        |side| {
            access_by_messages(side, |end, target| end.put(target, &pattern::make(2, LEN)).unwrap());
            access_by_messages(side, |end, target| {
                let mut bytes = vec![0; LEN];
                end.get(target, &mut bytes).unwrap();
                pattern::check(1, LEN, &bytes);
            });
        },
    );
}

#[test]
fn an_owner_serves_an_atomic_on_a_huge_array_in_steps() {
    pair!(on ["tcp"];
        |side| assert!(serve_in_steps(side, ARRAY, "serving an atomic") == vec![3; ARRAY]),
        |side| access_by_messages(side, |end, target| {
            let request = end.start_fetch_atomic(target, AtomicOp::Swap, &vec![u64::from_ne_bytes([3; 8]); ARRAY / 8]);
            pattern::check(1, ARRAY, &end.wait(request).unwrap().buffer);
        }),
    );
}

/// The bytes of this process that are in memory. A new vector's pages join them as the message lands.
fn resident() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    size.trim().trim_end_matches(" kB").parse::<usize>().unwrap() * KIB
}

#[test]
fn an_async_receive_of_a_huge_message_lets_other_tasks_run() {
    pair!(on ["shm", "shm-checksum", "tcp"];
        |side| {
            reconnect(side, |config| config);
            send_and_compute(side, 2 * LEN);
        },
        |side| {
            let (end, peer) = connected(side, |config| config);
            side.meet_idle();
            runtime().block_on(async {
                let end = AsyncEndpoint::new(end).unwrap();
                let (handle, first) = (end.clone(), resident());
                let receiver = tokio::spawn(async move { handle.recv_vec(peer, 1).await });
                let (mut last, mut most) = (first, 0);
                // A task that is always ready, and so runs once in each turn of the queue.
                let bystander = tokio::spawn(async move {
                    poll_fn(|context| {
                        let now = resident();
                        (most, last) = (most.max(now.saturating_sub(last)), now);
                        context.waker().wake_by_ref();
                        if receiver.is_finished() { Poll::Ready(()) } else { Poll::Pending }
                    })
                    .await;
                    (receiver.await.unwrap().unwrap().0, last, most)
                });
                let (bytes, last, most) = bystander.await.unwrap();
                pattern::check(1, 2 * LEN, &bytes);
                assert!(last > first + LEN, "the message did not land in new pages");
                assert!(most <= BOUND, "{} KiB landed while another task waited to run", most / KIB);
                side.meet_idle();
            });
        },
    );
}

/// The byte whose change [`stall_once`] waits for.
static WATCHED: AtomicPtr<AtomicU8> = AtomicPtr::new(std::ptr::null_mut());

/// Makes a copy that is under way outlast the second which a blocking call is given past its deadline.
extern "C" fn stall_once(_: libc::c_int) {
    // SAFETY: the pointer is null, or leads into the buffer of the call that this signal has interrupted.
    if unsafe { WATCHED.load(Relaxed).as_ref() }.is_some_and(|byte| byte.load(Relaxed) != 0) {
        WATCHED.store(std::ptr::null_mut(), Relaxed);
        std::thread::sleep(Duration::from_millis(1100));
    }
}

/// Runs `call`, which fills a zeroed buffer, and stalls it half way.
fn stalled<R>(buffer: *mut u8, call: impl FnOnce() -> R) -> R {
    let middle = pattern::make(1, LEN / 2).iter().rposition(|&byte| byte != 0).unwrap();
    // SAFETY: the handler uses atomics and sleeps, which a handler may do.
    unsafe { signal(Signal::SIGALRM, SigHandler::Handler(stall_once)) }.unwrap();
    let thread_id = nix::unistd::gettid().as_raw();
    let event = SigEvent::new(SigevNotify::SigevThreadId { signal: Signal::SIGALRM, thread_id, si_value: 0 });
    let mut timer = Timer::new(nix::time::ClockId::CLOCK_MONOTONIC, event).unwrap();
    WATCHED.store(buffer.wrapping_add(middle).cast(), Relaxed);
    timer.set(Expiration::Interval(Duration::from_micros(500).into()), TimerSetTimeFlags::empty()).unwrap();
    let result = call();
    WATCHED.store(std::ptr::null_mut(), Relaxed);
    result
}

#[test]
fn a_receive_that_this_side_alone_is_copying_finishes_past_its_deadline() {
    pair!(on ["shm"];
        |side| {
            if side.way.crosses_memory() {
                send_and_compute(side, LEN);
                side.take(2, 8);
            }
        },
        |side| {
            if side.way.crosses_memory() {
                side.meet_idle();
                side.end.probe(side.peer, 1).unwrap();
                let mut bytes = vec![0; LEN];
                stalled(bytes.as_mut_ptr(), || side.end.within(Duration::ZERO).recv(side.peer, 1, &mut bytes)).unwrap();
                pattern::check(1, LEN, &bytes);
                side.meet();
                side.give(2, 8);
            }
        },
    );
}

#[test]
fn a_mapped_access_finishes_past_its_deadline() {
    pair!(on ["shm"];
        |side| {
            lend_region(side, LEN);
            side.take(2, 8);
        },
        |side| {
            let (region, mut bytes) = (map_region(side), pattern::make(1, LEN));
            let start = region.view().unwrap().as_ptr();
            stalled(start, || side.end.within(Duration::ZERO).put(region.at(0), &bytes)).unwrap();
            bytes.fill(0);
            side.end.within(Duration::ZERO).get(region.at(0), &mut bytes).unwrap();
            pattern::check(1, LEN, &bytes);
            side.meet();
            side.give(2, 8);
        },
    );
}
