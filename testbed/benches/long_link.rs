//! Streams between two nodes with a round trip of 40 ms, beside a plain socket. It needs root. Exits with 1 if a stream
//! reaches less than half of the socket's rate.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nearwire::{Endpoint, Source, Target, Transport};
use nearwire_testbed::{Bed, Node, Test};

const ONE_WAY: Duration = Duration::from_millis(20);
/// The rate of the link, in bytes a second, and how long its queue may get.
const RATE: f64 = 50e6;
const QUEUE: Duration = Duration::from_millis(40);
const ADDRESSES: [&str; 2] = ["10.78.0.1", "10.78.0.2"];
const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(3);
const IN_FLIGHT: usize = 16;
/// Too long to be eager.
const LONG: usize = 1_100_000;
const ROWS: [(usize, &[&str]); 2] = [(64, &["send"]), (LONG, &["start_send", "start_put", "start_get"])];

/// An interface whose packets this process reads and writes. Not every kernel has netem.
fn tunnel(node: &Node, address: &str) -> Arc<File> {
    let device = node.inside(|| {
        let device = File::options().read(true).write(true).open("/dev/net/tun").unwrap();
        // An `ifreq`: the name, and then the flags.
        let mut request = [0_u8; size_of::<libc::ifreq>()];
        request[..4].copy_from_slice(b"far0");
        request[libc::IFNAMSIZ..][..2].copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
        // SAFETY: the kernel reads and writes one `ifreq`.
        assert_eq!(unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) }, 0);
        device
    });
    node.ip(&format!("address add {address}/24 dev far0\nlink set far0 txqueuelen 20000 up"));
    Arc::new(device)
}

fn delay(from: Arc<File>, to: Arc<File>) {
    let (queue, packets) = mpsc::channel();
    thread::spawn(move || {
        let (mut packet, mut free_at) = ([0; 2048], Instant::now());
        while let (Ok(len), now) = ((&*from).read(&mut packet), Instant::now()) {
            if free_at < now + QUEUE {
                free_at = free_at.max(now) + Duration::from_secs_f64(len as f64 / RATE);
                queue.send((free_at + ONE_WAY, packet[..len].to_vec())).unwrap();
            }
        }
    });
    thread::spawn(move || {
        for (due, packet) in packets {
            if let Some(early) = due.checked_duration_since(Instant::now()) {
                thread::sleep(early + Duration::from_micros(500));
            }
            let _ = (&*to).write(&packet);
        }
    });
}

/// Says how many bytes a second `step` moves, once the windows have grown.
fn measure(test: &mut Test, mut step: impl FnMut() -> usize) -> ! {
    let [_, rate] = [WARM_UP, MEASURED].map(|time| {
        let (start, mut bytes) = (Instant::now(), 0);
        while start.elapsed() < time {
            bytes += step();
        }
        bytes as f64 / start.elapsed().as_secs_f64()
    });
    test.say(rate);
    test.idle()
}

fn receiver(test: &mut Test) {
    let (style, len) = (test.hear(), test.read());
    let mut buffer = vec![0; len];
    if style == "socket" {
        let listener = TcpListener::bind((ADDRESSES[0], 0)).unwrap();
        test.say(listener.local_addr().unwrap());
        let (mut socket, mut buffer) = (listener.accept().unwrap().0, vec![0; LONG]);
        measure(test, || socket.read(&mut buffer).unwrap());
    }
    let mut endpoint = Endpoint::open().unwrap();
    let region = endpoint.create_region(len).unwrap();
    test.say(format_args!("{} {}", endpoint.address(), region.key()));
    if style == "send" {
        measure(test, || endpoint.recv(Source::Any, 1, &mut buffer).unwrap().len());
    }
    (0..IN_FLIGHT).for_each(|_| _ = endpoint.start_recv(Source::Any, 1, buffer.clone()));
    loop {
        let buffer = endpoint.wait_any().unwrap().buffer;
        endpoint.start_recv(Source::Any, 1, buffer);
    }
}

fn sender(test: &mut Test) {
    let (style, bytes, place) = (test.hear(), vec![0; test.read()], test.hear());
    let Some((address, key)) = place.split_once(' ') else {
        let mut socket = TcpStream::connect(place).unwrap();
        while socket.write_all(&bytes).is_ok() {}
        return;
    };
    let mut endpoint = Endpoint::open().unwrap();
    let peer = endpoint.connect(&address.parse().unwrap()).unwrap();
    assert_eq!(endpoint.establish(&peer).unwrap().kind().transport(), Some(Transport::Tcp));
    if style == "send" {
        while endpoint.send(&peer, 1, &bytes).is_ok() {}
        return;
    }
    let at = Target::new(&peer, key.parse().unwrap(), 0);
    let start = |endpoint: &mut Endpoint, bytes| match &*style {
        "start_send" => endpoint.start_send(&peer, 1, bytes),
        "start_put" => endpoint.start_put(at, bytes),
        _ => endpoint.start_get(at, bytes),
    };
    (0..IN_FLIGHT).for_each(|_| _ = start(&mut endpoint, bytes.clone()));
    measure(test, || {
        let buffer = endpoint.wait_any().unwrap().into_bytes().unwrap();
        start(&mut endpoint, buffer);
        bytes.len()
    });
}

fn rate(nodes: &[Node; 2], style: &str, len: usize) -> f64 {
    let spawn = |node: &Node| node.spawn(style).env("NEARWIRE_INTERFACES", "far0").env("NEARWIRE_ROUTES", "tcp");
    let mut ranks = [spawn(&nodes[0]).run(receiver), spawn(&nodes[1]).run(sender)];
    for rank in &mut ranks {
        rank.say(style);
        rank.say(len);
    }
    let place = ranks[0].hear();
    ranks[1].say(place);
    ranks[usize::from(style.starts_with("start_"))].read()
}

fn main() -> ExitCode {
    let Some(bed) = Bed::new() else { return ExitCode::FAILURE };
    let nodes = ["near", "far"].map(|name| bed.node(name).start());
    let [near, far] = [0, 1].map(|side| tunnel(&nodes[side], ADDRESSES[side]));
    delay(near.clone(), far.clone());
    delay(far, near);
    let mut is_met = true;
    for (len, styles) in ROWS {
        let plain = rate(&nodes, "socket", len);
        println!("{:<10} {len:>8} B {:6.1} MB/s", "socket", plain / 1e6);
        for style in styles {
            let rate = rate(&nodes, style, len);
            println!("{style:<10} {len:>8} B {:6.1} MB/s ({:.2})", rate / 1e6, rate / plain);
            is_met &= rate >= plain / 2.0;
        }
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
