//! A queue between two threads, whose reader can either poll a flag or sleep on a descriptor.

use std::{
    io,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::sys::Doorbell;

pub(crate) struct Mailbox<T> {
    /// Only a hint. It changes under the lock, which orders the letters themselves.
    has_mail: AtomicBool,
    letters: Mutex<Vec<T>>,
    pub bell: Arc<Doorbell>,
}

impl<T> Mailbox<T> {
    pub fn new() -> io::Result<Self> {
        Ok(Self { has_mail: AtomicBool::new(false), letters: Mutex::default(), bell: Arc::new(Doorbell::new()?) })
    }

    pub fn post(&self, letter: T) {
        let mut letters = self.letters.lock().unwrap_or_else(PoisonError::into_inner);
        letters.push(letter);
        self.has_mail.store(true, Relaxed);
        drop(letters);
        self.bell.ring();
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Relaxed)
    }

    pub fn collect(&self) -> Vec<T> {
        // Before the letters are taken, so that one which comes later rings anew.
        self.bell.silence();
        let mut letters = self.letters.lock().unwrap_or_else(PoisonError::into_inner);
        self.has_mail.store(false, Relaxed);
        std::mem::take(&mut letters)
    }
}
