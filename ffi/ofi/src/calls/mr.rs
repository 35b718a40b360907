//! Memory regions. Local buffers need none, so only remote access makes one mean anything.

use std::{ffi::c_int, ptr::null_mut, sync::Arc};

use nearwire::raw::Part;

use super::{
    fabric::OpenDomain,
    list,
    object::{Object, closing_with},
    required, status,
};
use crate::{
    abi::*,
    domain::Domain,
    errno::{check_flags, refuse},
};

struct Mr {
    domain: Arc<Domain>,
    /// If peers can reach it.
    key: Option<u64>,
}

impl Object for Mr {
    type Face = fid_mr;
    const CLASS: usize = FI_CLASS_MR;
}

static OBJECT: fi_ops = closing_with(close);
pub static CALLS: fi_ops_mr = fi_ops_mr { size: size_of::<fi_ops_mr>(), reg, regv, regattr };

unsafe extern "C" fn reg(
    domain: Fid,
    start: *mut u8,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut Fid,
    context: Context,
) -> c_int {
    regv(domain, &Part { start, len }, 1, access, offset, key, flags, out, context)
}

unsafe extern "C" fn regv(
    domain: Fid,
    parts: *const Part,
    count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut Fid,
    context: Context,
) -> c_int {
    status(|| {
        check_flags(flags, 0, "memory registration")?;
        let (&[memory], 0) = (list(parts, count), offset) else {
            return Err(refuse(FI_EINVAL, "a memory region has one part, and the offset 0"));
        };
        let domain = OpenDomain::of(domain).domain.clone();
        let register = || domain.with(|engine| engine.register(memory, access & FI_REMOTE_WRITE != 0, requested_key));
        let key = (access & (FI_REMOTE_READ | FI_REMOTE_WRITE) != 0).then(register).transpose()?;
        let face = fid_mr { fid: Mr::fid(context, &OBJECT), mem_desc: null_mut(), key: key.unwrap_or(requested_key) };
        Mr { domain, key }.publish(out, face)
    })
}

/// Programs that were built for early versions have a shorter struct, so it is read field by field.
unsafe extern "C" fn regattr(domain: Fid, attr: *const fi_mr_attr, flags: u64, out: *mut Fid) -> c_int {
    match status(|| required(attr.cast::<usize>(), "attr").map(drop)) {
        0 => {
            let (parts, count, access) = ((*attr).mr_iov, (*attr).iov_count, (*attr).access);
            regv(domain, parts, count, access, (*attr).offset, (*attr).requested_key, flags, out, (*attr).context)
        }
        refused => refused,
    }
}

unsafe extern "C" fn close(fid: Fid) -> c_int {
    status(|| {
        let Mr { domain, key } = Mr::destroy(fid);
        key.into_iter().for_each(|key| domain.with(|engine| engine.deregister(key)));
        Ok(())
    })
}
