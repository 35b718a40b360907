//! Event queues. The provider has no events of its own, so one holds only what the program writes to it.

use std::{
    collections::VecDeque,
    ffi::{c_char, c_int, c_void},
    sync::{Arc, Mutex, OnceLock},
};

use super::{
    boundary::{copy_out, copy_text_out, count, list, required, shield, status},
    object::{Fabric, Object, check_unused, check_wait_kind, closing_with, describe_wait},
};
use crate::{
    abi::*,
    errno::{Errno, Result, check_flags, refuse},
    sleep::{Doorbell, Moment, deadline, lock, sleep_on},
};

struct Eq {
    events: Mutex<VecDeque<(u32, Vec<u8>)>>,
    /// It rings for as long as there are events.
    doorbell: Doorbell,
    wait_kind: c_int,
    /// Each [`Binding`] holds a copy.
    users: Arc<()>,
    _fabric: Fabric,
}

/// The event queue of a domain or an endpoint, which cannot close before it.
#[derive(Default)]
pub struct Binding(OnceLock<Arc<()>>);

impl Binding {
    pub unsafe fn bind(&self, queue: Fid) -> Result {
        let users = Eq::checked(queue, &OBJECT)?.users.clone();
        self.0.set(users).map_err(|_| refuse(FI_EINVAL, "the object already has an event queue"))
    }
}

impl Object for Eq {
    type Face = fid_eq;
    const CLASS: usize = FI_CLASS_EQ;
}

static OBJECT: fi_ops = fi_ops { control, ..closing_with(close) };
static CALLS: fi_ops_eq = fi_ops_eq { size: size_of::<fi_ops_eq>(), read, readerr, write, sread, strerror };

pub unsafe extern "C" fn open(fabric: Fid, attr: *mut fi_eq_attr, out: *mut Fid, context: Context) -> c_int {
    status(|| {
        let &fi_eq_attr { flags, wait_obj: wait_kind, .. } = required(attr, "attr")?;
        check_flags(flags, FI_WRITE | FI_AFFINITY, "fi_eq_open")?;
        check_wait_kind(wait_kind)?;
        let eq = Eq {
            events: Mutex::default(),
            doorbell: Doorbell::new()?,
            wait_kind,
            users: Arc::default(),
            _fabric: Fabric::of(fabric).clone(),
        };
        eq.publish(out, fid_eq { fid: Eq::fid(context, &OBJECT), ops: &CALLS })
    })
}

unsafe extern "C" fn close(fid: Fid) -> c_int {
    status(|| check_unused(&Eq::of(fid).users, "event queue").map(|()| drop(Eq::destroy(fid))))
}

unsafe extern "C" fn control(fid: Fid, command: c_int, argument: *mut c_void) -> c_int {
    status(|| describe_wait(Eq::of(fid).wait_kind, Some(Eq::of(fid).doorbell.descriptor()), command, argument))
}

unsafe extern "C" fn write(fid: Fid, event: u32, bytes: *const u8, len: usize, _flags: u64) -> isize {
    count(|| {
        let mut events = lock(&Eq::of(fid).events);
        events.push_back((event, list(bytes, len).to_vec()));
        Eq::of(fid).doorbell.ring();
        Ok(len)
    })
}

unsafe extern "C" fn read(fid: Fid, event: *mut u32, out: *mut u8, room: usize, flags: u64) -> isize {
    count(|| {
        let mut events = lock(&Eq::of(fid).events);
        let (kind, bytes) = events.front().ok_or(Errno::AGAIN)?;
        if bytes.len() > room {
            return Err(Errno(FI_ETOOSMALL));
        }
        if !event.is_null() {
            event.write(*kind);
        }
        let len = copy_out(bytes, out, room);
        if flags & FI_PEEK == 0 && events.pop_front().is_some() && events.is_empty() {
            Eq::of(fid).doorbell.clear();
        }
        Ok(len)
    })
}

unsafe extern "C" fn sread(fid: Fid, event: *mut u32, out: *mut u8, room: usize, timeout: c_int, flags: u64) -> isize {
    let deadline = deadline(timeout);
    shield(-FI_EOTHER as isize, || {
        loop {
            let result = read(fid, event, out, room, flags);
            let is_late = deadline.is_some_and(Moment::has_passed);
            if result != -FI_EAGAIN as isize || is_late || !sleep_on(&[Eq::of(fid).doorbell.descriptor()], deadline) {
                return result;
            }
        }
    })
}

extern "C" fn readerr(_: Fid, _: *mut c_void, _: u64) -> isize {
    -FI_EAGAIN as isize
}

unsafe extern "C" fn strerror(_: Fid, _: c_int, _: *const c_char, out: *mut c_char, room: usize) -> *const c_char {
    let text = c"an event queue of nearwire's has no errors";
    if copy_text_out(text, out, room) > 0 { out } else { text.as_ptr() }
}

pub unsafe fn trywait(fid: Fid) -> Result {
    if lock(&Eq::checked(fid, &OBJECT)?.events).is_empty() { Ok(()) } else { Err(Errno::AGAIN) }
}
