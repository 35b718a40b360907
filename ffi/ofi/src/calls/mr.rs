//! Memory regions. Local buffers need none, though a long one that has one is registered with a NIC only once.

use std::{
    ffi::{c_int, c_void},
    ptr::without_provenance_mut,
    sync::Arc,
};

use nearwire::raw::Part;

use super::{
    boundary::{give, list, required, status},
    handles::OpenDomain,
    object::{Object, closing_with},
};
use crate::{
    abi::*,
    domain::Domain,
    errno::{Errno, check_flags, refuse},
};

struct Mr {
    domain: Arc<Domain>,
    /// If peers can reach it.
    key: Option<u64>,
    /// The address by which peers name its first byte.
    base: u64,
    descriptor: usize,
}

impl Object for Mr {
    type Face = fid_mr;
    const CLASS: usize = FI_CLASS_MR;
}

static OBJECT: fi_ops = fi_ops { control, ..closing_with(close) };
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
        let register = || domain.with(|state| state.register(memory, access & FI_REMOTE_WRITE != 0, requested_key));
        let key = (access & (FI_REMOTE_READ | FI_REMOTE_WRITE) != 0).then(register).transpose()?;
        let (base, descriptor) = domain.without_waking(|state| (state.base_of(memory), state.keep_registered(memory)));
        let mem_desc = without_provenance_mut(descriptor);
        let face = fid_mr { fid: Mr::fid(context, &OBJECT), mem_desc, key: key.unwrap_or(requested_key) };
        Mr { domain, key, base, descriptor }.publish(out, face)
    })
}

/// Programs that were built for early versions have a shorter struct, so it is read field by field.
unsafe extern "C" fn regattr(domain: Fid, attr: *const fi_mr_attr, flags: u64, out: *mut Fid) -> c_int {
    let check = || {
        required(attr.cast::<usize>(), "attr")?;
        if OpenDomain::of(domain).domain.api_version >= version(1, 5) && (*attr).auth_key_size > 0 {
            return Err(refuse(FI_EINVAL, "a memory region cannot have an authorization key"));
        }
        Ok(())
    };
    match status(check) {
        0 => {
            let (parts, count, access) = ((*attr).mr_iov, (*attr).iov_count, (*attr).access);
            regv(domain, parts, count, access, (*attr).offset, (*attr).requested_key, flags, out, (*attr).context)
        }
        refused => refused,
    }
}

/// A raw key is the key's own bytes.
unsafe extern "C" fn control(fid: Fid, command: c_int, argument: *mut c_void) -> c_int {
    status(|| {
        if command != FI_GET_RAW_MR {
            return Err(Errno(FI_ENOSYS));
        }
        let raw = required(argument.cast::<fi_mr_raw_attr>(), "arg")?;
        check_flags(raw.flags, 0, "fi_mr_raw_attr")?;
        raw.base_addr.as_mut().into_iter().for_each(|base| *base = Mr::of(fid).base);
        give(&(*fid.cast::<fid_mr>()).key.to_le_bytes(), raw.raw_key, raw.key_size)
    })
}

/// A domain's commands, which turn raw keys back.
pub unsafe extern "C" fn map_keys(_: Fid, command: c_int, argument: *mut c_void) -> c_int {
    status(|| match command {
        FI_MAP_RAW_MR => {
            let raw = required(argument.cast::<fi_mr_map_raw>(), "arg")?;
            check_flags(raw.flags, 0, "fi_mr_map_raw")?;
            let bytes =
                list(raw.raw_key, raw.key_size).try_into().map_err(|_| refuse(FI_EINVAL, "a raw key has 8 bytes"))?;
            required(raw.key, "key")?;
            raw.key.write(u64::from_le_bytes(bytes));
            Ok(())
        }
        FI_UNMAP_KEY => Ok(()),
        _ => Err(Errno(FI_ENOSYS)),
    })
}

unsafe extern "C" fn close(fid: Fid) -> c_int {
    status(|| {
        let Mr { domain, key, descriptor, .. } = Mr::destroy(fid);
        domain.without_waking(|state| state.forget_descriptor(descriptor));
        key.into_iter().for_each(|key| domain.with(|state| state.deregister(key)));
        Ok(())
    })
}
