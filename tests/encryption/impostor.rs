//! A relay that ends the dialler's TLS, and passes its messages on in a session of its own with the listener.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    thread::{self, JoinHandle},
};

use nearwire_testbed::DEADLINE;
use rustls::StreamOwned;

use crate::bare::{as_dialler, as_listener};

pub struct Impostor {
    pub place: SocketAddr,
    thread: JoinHandle<Vec<u8>>,
}

impl Impostor {
    pub fn before(port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let place = listener.local_addr().unwrap();
        let thread = thread::spawn(move || {
            let (mut dialler, mut server) =
                (listener.accept().unwrap().0, TcpStream::connect((place.ip(), port)).unwrap());
            [&dialler, &server].iter().for_each(|socket| socket.set_read_timeout(Some(DEADLINE)).unwrap());
            let mut overheard = Vec::new();
            pass(&mut dialler, &mut server, &mut overheard).unwrap();
            pass(&mut server, &mut dialler, &mut overheard).unwrap();
            let (mut dialler, mut server) =
                (StreamOwned::new(as_listener(), dialler), StreamOwned::new(as_dialler(), server));
            while pass(&mut dialler, &mut server, &mut overheard)
                .and_then(|()| pass(&mut server, &mut dialler, &mut overheard))
                .is_ok()
            {}
            overheard
        });
        Self { place, thread }
    }

    /// All that it has read, once a side has hung up.
    pub fn finish(self) -> Vec<u8> {
        self.thread.join().unwrap()
    }
}

/// One message of the set-up.
fn pass(from: &mut impl Read, to: &mut impl Write, overheard: &mut Vec<u8>) -> io::Result<()> {
    let mut message = vec![0; 8];
    from.read_exact(&mut message)?;
    message.resize(8 + usize::from(u16::from_le_bytes([message[6], message[7]])), 0);
    from.read_exact(&mut message[8..])?;
    overheard.extend(&message);
    to.write_all(&message).and_then(|()| to.flush())
}
