//! A queue between two threads, whose reader can either poll a flag or sleep on a descriptor.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{lock::lock, sys::Doorbell};

pub(crate) struct Mailbox<T> {
    /// Only a hint. It changes under the lock, which orders the messages themselves.
    has_mail: AtomicBool,
    messages: Mutex<Vec<T>>,
    pub doorbell: Arc<Doorbell>,
}

impl<T> Mailbox<T> {
    pub fn new() -> io::Result<Self> {
        Ok(Self { has_mail: AtomicBool::new(false), messages: Mutex::default(), doorbell: Arc::new(Doorbell::new()?) })
    }

    pub fn post(&self, message: T) {
        let mut messages = lock(&self.messages);
        messages.push(message);
        self.has_mail.store(true, Relaxed);
        drop(messages);
        self.doorbell.ring();
    }

    /// Has a reader that polls look, though there may be nothing.
    pub fn flag(&self) {
        let _messages = lock(&self.messages);
        self.has_mail.store(true, Relaxed);
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Relaxed)
    }

    pub fn collect(&self) -> Vec<T> {
        // Before the messages are taken, so that a later one rings the doorbell again.
        self.doorbell.clear();
        let mut messages = lock(&self.messages);
        self.has_mail.store(false, Relaxed);
        std::mem::take(&mut messages)
    }
}
