//! A relay on loopback, which records and can alter what its one client sends.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use nix::sys::socket::{setsockopt, sockopt::Linger};

type Edit = Box<dyn FnMut(&mut Vec<u8>) + Send>;

/// Passes one connection on to a port of loopback.
pub struct Relay {
    /// Where the client connects.
    pub place: SocketAddr,
    edit: Arc<Mutex<Edit>>,
    recording: Arc<Mutex<Vec<u8>>>,
    resets: Arc<AtomicBool>,
}

impl Relay {
    /// Its threads end with the connection.
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (edit, recording) = (Arc::new(Mutex::<Edit>::new(Box::new(|_| {}))), Arc::<Mutex<Vec<u8>>>::default());
        let resets = Arc::new(AtomicBool::new(false));
        let place = listener.local_addr().unwrap();
        let relay = Self { place, edit: edit.clone(), recording: recording.clone(), resets: resets.clone() };
        thread::spawn(move || {
            let (client, server) =
                (listener.accept().unwrap().0, TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap());
            thread::scope(|threads| {
                threads.spawn(|| {
                    forward(&server, &client, |_| true);
                    let _ = client.shutdown(Shutdown::Write);
                });
                forward(&client, &server, |bytes| {
                    recording.lock().unwrap().extend_from_slice(bytes);
                    edit.lock().unwrap()(bytes);
                    !resets.load(Relaxed)
                });
                if resets.load(Relaxed) {
                    setsockopt(&server, Linger, &libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
                }
                let _ = server.shutdown(if resets.load(Relaxed) { Shutdown::Read } else { Shutdown::Write });
            });
        });
        relay
    }

    /// All that the client has sent so far.
    pub fn recording(&self) -> Vec<u8> {
        self.recording.lock().unwrap().clone()
    }

    /// Resets the server's connection in place of passing the client's next bytes on.
    pub fn reset(&self) {
        self.resets.store(true, Relaxed);
    }

    /// Flips a bit of the byte that is `distance` from here.
    pub fn flip(&self, distance: usize) {
        let mut distance = Some(distance);
        *self.edit.lock().unwrap() = Box::new(move |bytes| {
            if let Some(byte) = distance.and_then(|at| bytes.get_mut(at)) {
                *byte ^= 1;
            }
            distance = distance.and_then(|at| at.checked_sub(bytes.len()));
        });
    }

    /// Sends these bytes in place of the client's next ones, and none after.
    pub fn replace(&self, mut forged: Vec<u8>) {
        *self.edit.lock().unwrap() = Box::new(move |bytes| *bytes = std::mem::take(&mut forged));
    }
}

/// Until either side has gone, or `edit` says to stop.
fn forward(mut from: &TcpStream, mut to: &TcpStream, mut edit: impl FnMut(&mut Vec<u8>) -> bool) {
    to.set_nodelay(true).unwrap();
    let mut room = vec![0; 64 << 10];
    while let Ok(len @ 1..) = from.read(&mut room) {
        let mut bytes = room[..len].to_vec();
        if !edit(&mut bytes) || to.write_all(&bytes).is_err() {
            break;
        }
    }
}
