//! Asynchronous events: the failures of a device that make no completion.
//!
//! A device has one stream of them for the whole process. Whoever reads it hands each to the queue that it concerns.

use std::{
    io,
    os::fd::BorrowedFd,
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{abi, device::Device};
use crate::{lock::lock, sys::Doorbell};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The completion queue, or the whole device, will never work again.
    Fatal(String),
    PairFailed(u32, String),
}

/// The events of one completion queue and its pairs.
pub(super) struct Watch {
    /// The queue's address.
    queue: usize,
    events: Mutex<Vec<Event>>,
    /// Rings for each event, which another endpoint's thread may have read.
    pub doorbell: Doorbell,
}

#[derive(Default)]
pub(super) struct Watches {
    all: Mutex<Vec<Weak<Watch>>>,
    has_failed: AtomicBool,
    reading: Mutex<()>,
}

impl Watches {
    pub fn add(&self, queue: *mut abi::Cq) -> io::Result<Arc<Watch>> {
        let queue = queue as usize;
        let (watch, mut all) =
            (Arc::new(Watch { queue, events: Mutex::default(), doorbell: Doorbell::new()? }), lock(&self.all));
        all.retain(|watch| watch.strong_count() > 0);
        all.push(Arc::downgrade(&watch));
        Ok(watch)
    }

    fn tell(&self, concerns: impl Fn(&Watch) -> bool, event: &Event) {
        for watch in lock(&self.all).iter().filter_map(Weak::upgrade).filter(|watch| concerns(watch)) {
            lock(&watch.events).push(event.clone());
            watch.doorbell.ring();
        }
    }

    fn tell_about(&self, queue: *mut abi::Cq, event: &Event) {
        self.tell(|watch| watch.queue == queue as usize, event);
    }

    fn fail_all(&self, why: String) {
        if !self.has_failed.swap(true, Relaxed) {
            self.tell(|_| true, &Event::Fatal(why));
        }
    }
}

impl Device {
    /// Readable while the device has an event that nobody has read.
    pub(super) fn event_stream(&self) -> BorrowedFd<'_> {
        // SAFETY: the context is live, and owns the descriptor.
        unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) }
    }

    /// Whether the device was reset or removed. It can then only be closed, and opened anew.
    pub fn has_failed(&self) -> bool {
        self.deal_events();
        self.watches.has_failed.load(Relaxed)
    }

    /// Broadcom's provider before rdma-core 64 changes a completion queue, without its lock, when an event is read. So that
    /// must not happen while the queue is polled or one of its pairs is destroyed.
    pub fn hold_off_events(&self) -> Option<MutexGuard<'_, ()>> {
        self.is_broadcoms().then(|| lock(&self.watches.reading))
    }

    pub(super) fn take_events(&self, watch: &Watch) -> Vec<Event> {
        self.deal_events();
        std::mem::take(&mut lock(&watch.events))
    }

    fn deal_events(&self) {
        let (mut event, _alone) = (abi::AsyncEvent::default(), self.hold_off_events());
        // SAFETY: the context is live and its stream does not block. The object that an event names cannot be
        // destroyed until the event is acknowledged.
        unsafe {
            while (self.library.ibv_get_async_event)(self.context.as_ptr(), &mut event) == 0 {
                self.deal(event);
                (self.library.ibv_ack_async_event)(&mut event);
            }
        }
        let error = io::Error::last_os_error();
        if error.raw_os_error() == Some(libc::EIO) {
            self.watches.fail_all("it was removed".into());
        }
    }

    /// A port that goes down needs no word: it may come back, and else the pairs run out of retries.
    ///
    /// # Safety
    /// The object that the event names must be live.
    unsafe fn deal(&self, abi::AsyncEvent { element, event_type }: abi::AsyncEvent) {
        let words = || format!("its event is \"{}\"", self.library.event_in_words(event_type));
        // SAFETY: this is called only for the events that name a pair.
        let pair = || unsafe { *element.cast::<abi::Qp>() };
        match event_type {
            abi::EVENT_DEVICE_FATAL => self.watches.fail_all(words()),
            abi::EVENT_CQ_ERR => self.watches.tell_about(element.cast(), &Event::Fatal(words())),
            abi::EVENT_QP_FATAL | abi::EVENT_QP_REQ_ERR | abi::EVENT_QP_ACCESS_ERR => {
                self.watches.tell_about(pair().send_cq, &Event::PairFailed(pair().qp_num, words()));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::sys::{
        Interest, Poller,
        verbs::{CompletionQueue, Path, QueuePair},
    };

    #[test]
    #[ignore = "needs a RoCE device: run it under tools/rdma-guest"]
    fn an_overrun_wakes_its_own_queues_whoever_reads_the_event() {
        let device = Device::all().unwrap().remove(0).1.unwrap();
        let [small, other] = [(); 2].map(|()| Arc::new(CompletionQueue::new(&device, 1).unwrap()));
        let poller = Poller::new().unwrap();
        poller.add(small.descriptors()[2], 7, Interest::NewInput).unwrap();

        let (pair, port) = (QueuePair::new(&small, 64, 1).unwrap(), device.ports().unwrap().remove(0));
        let path = Path {
            port: port.number,
            partition_index: 0,
            lid: 0,
            global: port.gids.last().copied(),
            mtu: port.mtu,
            traffic_class: 0,
            service_level: 0,
            queue_pair: pair.number,
            send_sequence: 0,
            receive_sequence: 0,
            reads: 1,
            timeout: Duration::from_secs(5),
        };
        pair.connect(&path).unwrap();
        let write = abi::SendWr { opcode: abi::WR_RDMA_WRITE, send_flags: abi::SEND_SIGNALED, ..Default::default() };
        // SAFETY: the requests have no buffers.
        unsafe { pair.post(&mut [(write, abi::Sge::default()); 32]) }.unwrap();

        let deadline = Instant::now() + Duration::from_secs(30);
        while poller.wait(Duration::from_millis(10)).unwrap().count() == 0 {
            assert_eq!(other.take_events(), []);
            assert!(Instant::now() < deadline, "no event came");
        }
        assert!(small.take_events().contains(&Event::Fatal("its event is \"CQ error\"".into())));
        assert!(!device.has_failed());
    }
}
