//! Completion queues and counters. A queue grows as needed, so it cannot overrun.

use std::{
    collections::VecDeque,
    ffi::{CStr, CString, c_int},
};

use nearwire::{Error, ErrorKind};

use crate::{
    abi::*,
    errno::{Errno, Result},
    host::c_text,
};

/// Marks an entry whose failure is the next in a queue of its own.
const FAILED: u64 = 1 << 63;
const EXPLANATIONS_KEPT: usize = 16;

#[derive(Clone, Copy)]
pub struct Entry {
    pub fields: fi_cq_tagged_entry,
    pub source: fi_addr_t,
}

pub struct Failure {
    pub number: Errno,
    /// The bytes that did not fit.
    pub overflow: usize,
    /// `None` where the number says it all.
    pub cause: Option<Error>,
}

impl Failure {
    pub fn plain(number: c_int) -> Self {
        Self { number: Errno(number), overflow: 0, cause: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { number: Errno::of(&error), overflow: 0, cause: (error.kind() != ErrorKind::Cancelled).then_some(error) }
    }
}

#[derive(Default)]
pub struct Queue {
    entries: VecDeque<Entry>,
    failures: VecDeque<Failure>,
    /// The latest that were read, by `prov_errno`, as a caller's `err_data` may be too short for one.
    explanations: VecDeque<(c_int, CString)>,
}

impl Queue {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: Entry) {
        self.entries.push_back(entry);
    }

    pub(super) fn push_failure(&mut self, mut entry: Entry, failure: Failure) {
        entry.fields.flags |= FAILED;
        self.entries.push_back(entry);
        self.failures.push_back(failure);
    }

    /// Hands up to `most` entries to `take`, each with its place. It stops at a failure.
    #[inline(always)]
    pub fn read(&mut self, most: usize, mut take: impl FnMut(usize, &Entry)) -> Result<usize> {
        let mut count = 0;
        while count < most
            && let Some(entry) = self.entries.front()
            && entry.fields.flags & FAILED == 0
        {
            take(count, entry);
            self.entries.pop_front();
            count += 1;
        }
        match self.entries.front() {
            _ if count > 0 => Ok(count),
            None => Err(Errno::AGAIN),
            Some(entry) if entry.fields.flags & FAILED == 0 => Ok(0),
            Some(_) => Err(Errno(FI_EAVAIL)),
        }
    }

    /// The oldest entry, if that is a failure.
    pub fn read_failure(&mut self) -> Option<(fi_cq_tagged_entry, Failure)> {
        let fields = self.entries.front().filter(|entry| entry.fields.flags & FAILED != 0)?.fields;
        self.entries.pop_front();
        Some((fi_cq_tagged_entry { flags: fields.flags & !FAILED, ..fields }, self.failures.pop_front()?))
    }

    /// Keeps an explanation, and gives the number by which to ask for it.
    pub fn keep_explanation(&mut self, cause: &Error) -> c_int {
        let number = self.explanations.back().and_then(|(last, _)| last.checked_add(1)).unwrap_or(1);
        if self.explanations.len() == EXPLANATIONS_KEPT {
            self.explanations.pop_front();
        }
        self.explanations.push_back((number, c_text(cause)));
        number
    }

    pub fn explanation(&self, number: c_int) -> Option<&CStr> {
        self.explanations.iter().find(|(other, _)| *other == number).map(|(_, text)| text.as_c_str())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Counter {
    pub successes: u64,
    pub failures: u64,
}
