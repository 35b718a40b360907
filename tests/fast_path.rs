//! A small message to a connected shared-memory peer makes no allocation and no system call.
//!
//! One thread drives both endpoints, so nothing ever waits and the counts do not depend on timing.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    hint::black_box,
    io,
    sync::{
        Mutex,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use nearwire::{Endpoint, Filter, PeerId, Source, raw::Posted};
use nearwire_testbed::{DEADLINE, Spawn, Test, skip};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work. The trait's other methods are made of these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The number of each system call that the watched thread has made.
static CALLS: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// From now on, seccomp holds each system call of this thread until another thread has noted it.
fn watch_this_thread() -> io::Result<()> {
    static LISTENER: AtomicI32 = AtomicI32::new(-1);
    // Started first, or it would inherit the filter. It cannot be woken, because waking takes a system call.
    std::thread::spawn(|| {
        while LISTENER.load(Ordering::Relaxed) < 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        note_calls(LISTENER.load(Ordering::Relaxed));
    });
    nix::sys::prctl::set_no_new_privs()?;
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut notify = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
    let program = libc::sock_fprog { len: 1, filter: &raw mut notify };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel only reads the program, which outlives the call.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) };
    LISTENER.store(nix::errno::Errno::result(listener)? as i32, Ordering::Relaxed);
    Ok(())
}

fn note_calls(listener: i32) {
    loop {
        // SAFETY: the structure is plain integers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request fills one such structure.
        if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } == 0 {
            CALLS.lock().unwrap().push(call.data.nr);
            let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
            // SAFETY: the request reads one such structure.
            unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
        }
    }
}

/// The allocations and the system calls of `work`.
fn cost(work: impl FnOnce()) -> (usize, Vec<i32>) {
    CALLS.lock().unwrap().clear();
    let before = ALLOCATIONS.get();
    work();
    (ALLOCATIONS.get() - before, std::mem::take(&mut *CALLS.lock().unwrap()))
}

struct Side {
    end: Endpoint,
    peer: PeerId,
    buffer: Vec<u8>,
}

/// Moves `bytes` from one side into the other's buffer, and gives the length that was received.
type Style = fn(&mut Side, &mut Side, &[u8]) -> usize;

const STYLES: [(&str, Style); 6] = [
    ("blocking", |from, to, bytes| {
        from.end.send(from.peer, 1, bytes).unwrap();
        to.end.recv(to.peer, 1, &mut to.buffer).unwrap().len()
    }),
    ("try_send to a wildcard", |from, to, bytes| {
        assert!(from.end.try_send(from.peer, 2, bytes).unwrap().is_sent());
        to.end.recv(Source::Any, Filter::ANY, &mut to.buffer).unwrap().len()
    }),
    ("unexpected", |from, to, bytes| {
        from.end.send(from.peer, 3, bytes).unwrap();
        to.end.probe(to.peer, 3).unwrap();
        to.end.recv(to.peer, 3, &mut to.buffer).unwrap().len()
    }),
    ("owned", |from, to, bytes| {
        let receive = to.end.start_recv(to.peer, 4, std::mem::take(&mut to.buffer));
        from.buffer.clear();
        from.buffer.extend_from_slice(bytes);
        let send = from.end.start_send(from.peer, 4, std::mem::take(&mut from.buffer));
        from.buffer = from.end.wait(send).unwrap().buffer;
        from.buffer.resize(LONGEST, 0);
        let finished = to.end.wait(receive).unwrap();
        to.buffer = finished.buffer;
        finished.result.unwrap().len()
    }),
    ("scoped", |from, to, bytes| {
        from.end.scope(|scope| scope.send(from.peer, 5, bytes)).unwrap();
        to.end.scope(|scope| scope.recv(to.peer, 5, &mut to.buffer).and_then(|it| scope.wait(it))).unwrap().len()
    }),
    ("raw", |from, to, bytes| {
        // SAFETY: the send is done at once, and the receive's completion is taken before the buffer is used.
        unsafe {
            to.end.raw().recv(to.peer, 6, to.buffer.as_mut_ptr(), to.buffer.len(), 0).unwrap();
            assert_eq!(from.end.raw().send(from.peer, 6, bytes.as_ptr(), bytes.len(), 0).unwrap(), Posted::Done);
        }
        to.end.raw().wait_completion(None).unwrap().result.unwrap().len()
    }),
];

const LONGEST: usize = 1024;
/// Enough to go round the ring many times, and to use up both kinds of credit.
const ROUNDS: usize = 2500;

fn ping_pong([one, other]: &mut [Side; 2], style: Style) {
    for round in 0..ROUNDS {
        let bytes = &[round as u8; LONGEST][..[0, 8, 32, 33, 256, LONGEST][round % 6]];
        assert_eq!(style(one, other, bytes), bytes.len());
        assert!(other.buffer.starts_with(bytes));
        assert_eq!(style(other, one, bytes), bytes.len());
    }
}

fn count(test: &mut Test) {
    let [mut one, mut other] = [(); 2].map(|()| Endpoint::open().unwrap());
    let peers = [one.connect(other.address()).unwrap(), other.connect(one.address()).unwrap()];
    let routes = [one.within(DEADLINE).establish(&peers[0]), other.within(DEADLINE).establish(&peers[1])];
    test.say(routes.map(|route| route.unwrap().kind().to_string()).join(" and "));
    let mut sides = [(one, &peers[0]), (other, &peers[1])].map(|(end, peer)| Side {
        end,
        peer: peer.id(),
        buffer: vec![0; LONGEST],
    });
    // Tables grow on first use.
    STYLES.iter().for_each(|&(_, style)| ping_pong(&mut sides, style));
    if let Err(error) = watch_this_thread() {
        return test.say(error);
    }
    test.say("watching");
    assert_eq!(cost(|| drop(black_box(Box::new(0)))).0, 1, "the counter misses an allocation");
    assert_eq!(cost(std::thread::yield_now), (0, vec![libc::SYS_sched_yield as i32]), "the counter misses a call");
    for (name, style) in STYLES {
        assert_eq!(cost(|| ping_pong(&mut sides, style)), (0, vec![]), "allocations and system calls: {name}");
    }
}

#[test]
fn a_small_message_makes_no_allocation_and_no_system_call() {
    for (directory, route) in [("/dev/shm", "shm (file)"), ("none", "shm (memfd)")] {
        let mut rank = Spawn::new("counter").env("NEARWIRE_SHM_DIR", directory).run(count);
        rank.expect(&format!("{route} and {route}"));
        match rank.hear().as_str() {
            "watching" => drop(rank.finish()),
            refusal => return skip(format_args!("seccomp cannot report system calls here: {refusal}")),
        }
    }
}
