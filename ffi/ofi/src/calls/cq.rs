//! Completion queues.

use std::{
    ffi::{c_char, c_int, c_void},
    ptr::null_mut,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use super::{
    boundary::{copy_text_out, count, required, shield, status, text},
    handles::OpenDomain,
    object::{Member, Object, Wait, closing_with},
};
use crate::{
    abi::*,
    errno::{Errno, Result, check_flags, refuse},
    sleep::deadline,
    state::{Queue, State},
};

pub struct Cq {
    pub member: Member,
    wait: Wait,
    /// How often `fi_cq_signal` has been called, and how many of those calls have ended a wait.
    signals: AtomicU64,
    heeded: AtomicU64,
}

impl Object for Cq {
    type Face = fid_cq;
    const CLASS: usize = FI_CLASS_CQ;
}

pub static OBJECT: fi_ops = fi_ops { control, ..closing_with(close) };

/// The calls for entries of one format.
const fn calls<Format>() -> fi_ops_cq {
    fi_ops_cq {
        size: size_of::<fi_ops_cq>(),
        read: read::<Format>,
        readfrom: readfrom::<Format>,
        readerr,
        sread: sread::<Format>,
        sreadfrom: sreadfrom::<Format>,
        signal,
        strerror,
    }
}

pub unsafe extern "C" fn open(domain: Fid, attr: *mut fi_cq_attr, out: *mut Fid, context: Context) -> c_int {
    status(|| {
        let &fi_cq_attr { format, flags, wait_obj, .. } = required(attr, "attr")?;
        check_flags(flags, FI_AFFINITY, "fi_cq_open")?;
        let ops = match format {
            0 | FI_CQ_FORMAT_CONTEXT => &const { calls::<fi_cq_entry>() },
            FI_CQ_FORMAT_MSG => &const { calls::<fi_cq_msg_entry>() },
            FI_CQ_FORMAT_DATA => &const { calls::<fi_cq_data_entry>() },
            FI_CQ_FORMAT_TAGGED => &const { calls::<fi_cq_tagged_entry>() },
            _ => return Err(refuse(FI_EINVAL, format_args!("{format} is no format of completion queue"))),
        };
        if format == 0 {
            (*attr).format = FI_CQ_FORMAT_CONTEXT;
        }
        let wait = Wait::new(wait_obj)?;
        let member = Member::new(&OpenDomain::of(domain).domain, |state| state.shared.queues.insert(Queue::default()));
        let cq = Cq { member, wait, signals: 0.into(), heeded: 0.into() };
        cq.publish(out, fid_cq { fid: Cq::fid(context, &OBJECT), ops })
    })
}

unsafe extern "C" fn close(fid: Fid) -> c_int {
    status(|| {
        Cq::of(fid).member.remove(Cq::CLASS, |state, index| state.shared.queues.remove(index))?;
        drop(Cq::destroy(fid));
        Ok(())
    })
}

unsafe extern "C" fn control(fid: Fid, command: c_int, argument: *mut c_void) -> c_int {
    status(|| Cq::of(fid).wait.control(command, argument))
}

/// `sources` may be null.
#[inline(always)]
unsafe fn take<Format>(queue: &mut Queue, out: *mut c_void, most: usize, sources: *mut fi_addr_t) -> Result<usize> {
    queue.read(most, |at, entry| {
        out.cast::<Format>().add(at).write((&raw const entry.fields).cast::<Format>().read());
        if !sources.is_null() {
            sources.add(at).write(entry.source);
        }
    })
}

#[inline(always)]
unsafe fn poll<Format>(fid: Fid, out: *mut c_void, most: usize, sources: *mut fi_addr_t) -> Result<usize> {
    let &Member { ref domain, index } = &Cq::of(fid).member;
    domain.poll(
        #[inline(always)]
        |state| {
            let should_poll = state.should_poll(index, most);
            if should_poll {
                state.progress_or_linger();
            }
            let count = take::<Format>(&mut state.shared.queues[index], out, most, sources)?;
            state.just_drained = (should_poll && count < most).then_some(index);
            Ok(count)
        },
    )
}

unsafe extern "C" fn read<Format>(fid: Fid, out: *mut c_void, most: usize) -> isize {
    count(|| poll::<Format>(fid, out, most, null_mut()))
}

unsafe extern "C" fn readfrom<Format>(fid: Fid, out: *mut c_void, most: usize, sources: *mut fi_addr_t) -> isize {
    count(|| poll::<Format>(fid, out, most, sources))
}

unsafe extern "C" fn sread<Format>(fid: Fid, out: *mut c_void, most: usize, _: *const c_void, timeout: c_int) -> isize {
    sreadfrom::<Format>(fid, out, most, null_mut(), null_mut(), timeout)
}

/// The condition is a hint, which a provider may ignore.
unsafe extern "C" fn sreadfrom<Format>(
    fid: Fid,
    out: *mut c_void,
    most: usize,
    sources: *mut fi_addr_t,
    _condition: *const c_void,
    timeout: c_int,
) -> isize {
    count(|| {
        let cq = Cq::of(fid);
        let heeded = cq.heeded.load(SeqCst);
        let found = cq.member.domain.wait(deadline(timeout), |state| {
            match take::<Format>(&mut state.shared.queues[cq.member.index], out, most, sources) {
                Err(Errno::AGAIN) if !cq.heed_signal(heeded) => None,
                result => Some(result),
            }
        });
        found.unwrap_or(Err(Errno::AGAIN))
    })
}

impl Cq {
    /// Whether a signal has come since `heeded` were dealt with. One signal so ends every wait that is under way.
    fn heed_signal(&self, heeded: u64) -> bool {
        let signals = self.signals.load(SeqCst);
        self.heeded.fetch_max(signals, SeqCst);
        signals != heeded
    }
}

/// It is called while another thread waits, whatever the threading model, so it leaves the state alone.
unsafe extern "C" fn signal(fid: Fid) -> c_int {
    status(|| {
        Cq::of(fid).signals.fetch_add(1, SeqCst);
        Cq::of(fid).member.domain.sleepers.wake();
        Ok(())
    })
}

pub unsafe fn trywait(fid: Fid) -> Result {
    let cq = Cq::checked(fid, &OBJECT)?;
    let object = cq.wait.object.as_ref().ok_or_else(|| refuse(FI_EINVAL, "fi_trywait needs FI_WAIT_FD"))?;
    let has_entries = |state: &mut State| !state.shared.queues[cq.member.index].is_empty();
    object.arm(&cq.member.domain, |state| has_entries(state) || cq.heed_signal(cq.heeded.load(SeqCst)))
}

unsafe extern "C" fn readerr(fid: Fid, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
    count(|| {
        required(out.cast::<fi_cq_entry>(), "buf")?;
        let Member { domain, index } = &Cq::of(fid).member;
        domain.with(|state| {
            let queue = &mut state.shared.queues[*index];
            let (fields, failure) = queue.read_failure().ok_or(Errno::AGAIN)?;
            let prov_errno = failure.cause.map_or(0, |cause| queue.keep_explanation(&cause));
            let explanation = queue.explanation(prov_errno);
            // Before 1.5 the entry ended with `err_data`, which was always the provider's.
            let has_size = domain.api_version >= version(1, 5);
            let room = if has_size { (*out).err_data_size } else { 0 };
            let (err_data, size) = match explanation {
                Some(text) if room > 0 => ((*out).err_data, copy_text_out(text, (*out).err_data, room)),
                // With a size, an entry that is used again would offer this text as room, even once it is freed.
                Some(text) => (text.as_ptr().cast_mut(), 0),
                None => (if room > 0 { (*out).err_data } else { null_mut() }, 0),
            };
            out.cast::<fi_cq_tagged_entry>().write(fields);
            ((*out).olen, (*out).err) = (failure.overflow, failure.number.0);
            ((*out).prov_errno, (*out).err_data) = (prov_errno, err_data);
            if has_size {
                (*out).err_data_size = size;
            }
            Ok(1)
        })
    })
}

unsafe extern "C" fn strerror(
    fid: Fid,
    prov_errno: c_int,
    err_data: *const c_char,
    out: *mut c_char,
    room: usize,
) -> *const c_char {
    const NOTHING: &std::ffi::CStr = c"the error number says all that is known";
    shield(NOTHING.as_ptr(), || {
        let Member { domain, index } = &Cq::of(fid).member;
        domain.with(|state| {
            let kept = state.shared.queues[*index].explanation(prov_errno);
            let explanation = kept.or_else(|| if prov_errno == 0 { None } else { text(err_data) }).unwrap_or(NOTHING);
            if copy_text_out(explanation, out, room) > 0 { out } else { explanation.as_ptr() }
        })
    })
}
