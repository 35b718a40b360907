//! A goodbye that the connection manager has stored, while a send that has arrived still counts as blocked.

use std::{net::TcpListener, sync::Arc};

use socket2::Domain;

use super::specimens::{Frames, frame};
use crate::{
    Route, RouteKind,
    sys::{Doorbell, Socket},
    transport::{
        Carrier, ResumableLink,
        tcp::{Flusher, TcpLink},
    },
    wire::{Header, Kind, Sent},
};

#[test]
fn a_stored_goodbye_lets_a_send_that_has_arrived_end_first() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = || {
        let socket = Arc::new(Socket::new(Domain::IPV4).unwrap());
        let _in_progress = socket.connect(&listener.local_addr().unwrap().into());
        let flusher = Arc::new(Flusher::new(Arc::new(Doorbell::new().unwrap())));
        (Carrier::Tcp(TcpLink::new(socket.clone(), flusher)), socket, listener.accept().unwrap())
    };
    let (carrier, socket, _first_peer) = connect();
    let (mut link, handle) = ResumableLink::new(carrier, socket);
    let ((header, payload), mut progress) = (frame(1, 20_000), 0);
    assert_eq!(link.send(header, payload[..].into(), &mut progress), Sent::Blocked);

    handle.retire();
    let goodbye = Header::new(Kind::Bye, 0, 0, 0);
    handle.replayed(&goodbye.to_bytes()).unwrap();
    let (carrier, socket, _second_peer) = connect();
    let route = Route::new(RouteKind::Tcp, String::new(), Vec::new());
    handle.install(carrier, socket, (Header::LEN + payload.len()) as u64, route);

    let mut frames = Frames::default();
    assert!(matches!(link.poll(&mut frames, &mut Vec::new(), false), Ok(true)) && frames.0.is_empty());
    assert_eq!(link.send(header, payload[..].into(), &mut progress), Sent::Delivered);
    assert!(matches!(link.poll(&mut frames, &mut Vec::new(), false), Ok(true)));
    assert_eq!(frames.0, [(goodbye, Vec::new())]);
}
