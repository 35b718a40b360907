//! The sockets of disconnected peers, which stay open until the peer's kernel has the reason.
//!
//! To close one sooner could reset the connection, and drop whatever the peer has had no room for.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    net::Shutdown,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use super::reactor::{Backoff, Reactor, TaskId};
use crate::sys::{Interest, Moment, Socket};

/// Past either bound the oldest socket is closed. One whose peer reads is done within a round trip.
const MOST_SOCKETS: usize = 1024;
const MOST_BYTES: usize = 64 << 20;

/// The tasks that linger, oldest first, with the bytes that each keeps.
#[derive(Default)]
pub(super) struct Lingering {
    tasks: RefCell<BTreeMap<TaskId, usize>>,
    bytes: Cell<usize>,
}

impl Lingering {
    pub fn is_empty(&self) -> bool {
        self.tasks.borrow().is_empty()
    }

    /// Writes `rest` and closes the socket, within `timeout`.
    pub fn start(self: &Rc<Self>, reactor: &Rc<Reactor>, socket: Arc<Socket>, rest: Vec<u8>, timeout: Duration) {
        let (lingering, shared, len) = (self.clone(), reactor.clone(), rest.len());
        let task = reactor.spawn(async move {
            let _ = deliver(&shared, &socket, &rest, Moment::now() + timeout).await;
            lingering.remove(shared.running());
        });
        self.tasks.borrow_mut().insert(task, len);
        self.bytes.set(self.bytes.get() + len);
        while let Some(oldest) = self.oldest_if_over_a_bound() {
            self.remove(oldest);
            reactor.cancel(oldest);
        }
    }

    fn oldest_if_over_a_bound(&self) -> Option<TaskId> {
        let tasks = self.tasks.borrow();
        tasks.keys().next().copied().filter(|_| tasks.len() > MOST_SOCKETS || self.bytes.get() > MOST_BYTES)
    }

    fn remove(&self, task: TaskId) {
        self.bytes.set(self.bytes.get() - self.tasks.borrow_mut().remove(&task).unwrap_or(0));
    }
}

async fn deliver(reactor: &Reactor, socket: &Socket, mut rest: &[u8], deadline: Moment) -> io::Result<()> {
    reactor.forget(socket);
    reactor.watch(socket, Interest::AnyChange)?;
    while !rest.is_empty() && !deadline.has_passed() {
        match socket.write(rest) {
            Ok(len) => rest = &rest[len..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => drop(reactor.pause(Some(deadline)).await),
            Err(error) => return Err(error),
        }
    }
    if !socket.is_intact() {
        return Ok(());
    }
    socket.shutdown(Shutdown::Write)?;
    // The kernel does not announce an acknowledgement. A connection that has been reset has no other end.
    let began = Moment::now();
    while socket.unacknowledged() > 0 && socket.remote().is_some() && !deadline.has_passed() {
        reactor.pause(Some(Moment::now() + Backoff::pause_after(began.elapsed()))).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use socket2::Domain;

    use super::*;
    use crate::sys::Poller;

    /// Which of the sockets are still open, after each has been left with this many bytes.
    fn survivors(lens: &[usize]) -> Vec<bool> {
        let (reactor, lingering) = (Rc::new(Reactor::new(Poller::new().unwrap())), Rc::<Lingering>::default());
        let socket = Arc::new(Socket::new(Domain::UNIX).unwrap());
        lens.iter().for_each(|&len| lingering.start(&reactor, socket.clone(), vec![0; len], Duration::ZERO));
        let kept = (1..=lens.len() as TaskId).map(|task| lingering.tasks.borrow().contains_key(&task));
        let kept: Vec<bool> = kept.collect();
        assert_eq!(Arc::strong_count(&socket) - 1, kept.iter().filter(|&&is_kept| is_kept).count());
        reactor.turn().unwrap();
        assert_eq!((Arc::strong_count(&socket), lingering.bytes.get(), lingering.is_empty()), (1, 0, true));
        kept
    }

    #[test]
    fn the_oldest_sockets_make_room_for_new_ones() {
        assert_eq!(survivors(&[MOST_BYTES / 2, MOST_BYTES / 2, 1]), [false, true, true]);
        assert_eq!(survivors(&[0; MOST_SOCKETS + 2]), [&[false; 2][..], &[true; MOST_SOCKETS]].concat());
    }
}
