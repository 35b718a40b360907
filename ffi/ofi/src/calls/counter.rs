//! Counters.

use std::{
    ffi::{c_int, c_void},
    sync::Mutex,
};

use nearwire::internals::wait::Stop;

use super::{
    boundary::{required, shield, status},
    handles::OpenDomain,
    object::{Member, Object, Wait, closing_with},
};
use crate::{
    abi::*,
    errno::{Errno, Result, check_flags, refuse},
    sleep::{deadline, lock},
    state::Counter,
};

pub struct Cntr {
    pub member: Member,
    wait: Wait,
    /// As it stood at the last `fi_trywait`.
    seen: Mutex<Counter>,
}

impl Object for Cntr {
    type Face = fid_cntr;
    const CLASS: usize = FI_CLASS_CNTR;
}

pub static OBJECT: fi_ops = fi_ops { control, ..closing_with(close) };
static CALLS: fi_ops_cntr =
    fi_ops_cntr { size: size_of::<fi_ops_cntr>(), read, readerr, add, set, wait, adderr, seterr };

pub unsafe extern "C" fn open(domain: Fid, attr: *mut fi_cntr_attr, out: *mut Fid, context: Context) -> c_int {
    status(|| {
        let attr = required(attr, "attr")?;
        check_flags(attr.flags, 0, "fi_cntr_open")?;
        if attr.events != FI_CNTR_EVENTS_COMP {
            return Err(refuse(FI_ENOSYS, "a counter counts FI_CNTR_EVENTS_COMP only"));
        }
        let (wait, domain) = (Wait::new(attr.wait_obj)?, &OpenDomain::of(domain).domain);
        let member = Member::new(domain, |state| state.shared.counters.insert(Counter::default()));
        let face = fid_cntr { fid: Cntr::fid(context, &OBJECT), ops: &CALLS };
        Cntr { member, wait, seen: Mutex::default() }.publish(out, face)
    })
}

unsafe extern "C" fn close(fid: Fid) -> c_int {
    status(|| {
        Cntr::of(fid).member.remove(Cntr::CLASS, |state, index| state.shared.counters.remove(index))?;
        drop(Cntr::destroy(fid));
        Ok(())
    })
}

unsafe extern "C" fn control(fid: Fid, command: c_int, argument: *mut c_void) -> c_int {
    status(|| Cntr::of(fid).wait.control(command, argument))
}

unsafe fn poll(fid: Fid) -> Counter {
    let Member { domain, index } = &Cntr::of(fid).member;
    shield(Counter::default(), || {
        domain.poll(|state| {
            state.progress();
            state.shared.counters[*index]
        })
    })
}

unsafe extern "C" fn read(fid: Fid) -> u64 {
    poll(fid).successes
}

unsafe extern "C" fn readerr(fid: Fid) -> u64 {
    poll(fid).failures
}

unsafe fn change(fid: Fid, change: impl FnOnce(&mut Counter)) -> c_int {
    let Member { domain, index } = &Cntr::of(fid).member;
    status(|| {
        domain.with(|state| change(&mut state.shared.counters[*index]));
        Ok(())
    })
}

unsafe extern "C" fn add(fid: Fid, value: u64) -> c_int {
    change(fid, |counter| counter.successes = counter.successes.wrapping_add(value))
}

unsafe extern "C" fn set(fid: Fid, value: u64) -> c_int {
    change(fid, |counter| counter.successes = value)
}

unsafe extern "C" fn adderr(fid: Fid, value: u64) -> c_int {
    change(fid, |counter| counter.failures = counter.failures.wrapping_add(value))
}

unsafe extern "C" fn seterr(fid: Fid, value: u64) -> c_int {
    change(fid, |counter| counter.failures = value)
}

unsafe extern "C" fn wait(fid: Fid, threshold: u64, timeout: c_int) -> c_int {
    status(|| {
        let (Member { domain, index }, deadline) = (&Cntr::of(fid).member, deadline(timeout));
        let failures = domain.without_waking(|state| state.shared.counters[*index].failures);
        loop {
            let found = domain.wait(deadline, |state| match state.shared.counters[*index] {
                counter if counter.successes >= threshold => Some(Ok(())),
                counter => (counter.failures != failures).then_some(Err(Errno(FI_EAVAIL))),
            });
            match found {
                Ok(result) => return result,
                Err(Stop::Deadline) => return Err(Errno(FI_ETIMEDOUT)),
                Err(Stop::Interrupt) => {}
            }
        }
    })
}

pub unsafe fn trywait(fid: Fid) -> Result {
    let Cntr { member, wait, seen } = Cntr::checked(fid, &OBJECT)?;
    let object = wait.object.as_ref().ok_or_else(|| refuse(FI_EINVAL, "fi_trywait needs FI_WAIT_FD"))?;
    object.arm(&member.domain, |state| {
        let counter = state.shared.counters[member.index];
        std::mem::replace(&mut *lock(seen), counter) != counter
    })
}
