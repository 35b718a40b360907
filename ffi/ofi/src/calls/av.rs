//! Address vectors.

use std::ffi::{c_char, c_int};

use nearwire::Address;

use super::{
    boundary::{absent, copy_out, copy_text_out, count, list, required, shield, status},
    handles::OpenDomain,
    object::{Member, Object, closing_with},
};
use crate::{
    abi::*,
    errno::{check_flags, refuse},
    host::c_text,
    state::Vector,
};

pub struct Av(pub Member);

impl Object for Av {
    type Face = fid_av;
    const CLASS: usize = FI_CLASS_AV;
}

pub static OBJECT: fi_ops = closing_with(close);
static CALLS: fi_ops_av = fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert,
    insertsvc: absent,
    insertsym: absent,
    remove,
    lookup,
    straddr,
    av_set: absent,
};

pub unsafe extern "C" fn open(domain: Fid, attr: *mut fi_av_attr, out: *mut Fid, context: Context) -> c_int {
    status(|| {
        let &fi_av_attr { r#type, name, flags, .. } = required(attr, "attr")?;
        if !name.is_null() || flags & !FI_SYMMETRIC != 0 {
            return Err(refuse(FI_ENOSYS, "an address vector cannot be named, shared or asynchronous"));
        }
        match r#type {
            0 => (*attr).r#type = FI_AV_TABLE,
            FI_AV_MAP | FI_AV_TABLE => {}
            _ => return Err(refuse(FI_EINVAL, "an address vector's type is FI_AV_MAP or FI_AV_TABLE")),
        }
        let member =
            Member::new(&OpenDomain::of(domain).domain, |state| state.shared.vectors.insert(Vector::default()));
        Av(member).publish(out, fid_av { fid: Av::fid(context, &OBJECT), ops: &CALLS })
    })
}

unsafe extern "C" fn close(fid: Fid) -> c_int {
    status(|| {
        Av::of(fid).0.remove(Av::CLASS, |state, index| state.shared.vectors.remove(index))?;
        drop(Av::destroy(fid));
        Ok(())
    })
}

unsafe extern "C" fn insert(
    fid: Fid,
    addresses: *const u8,
    len: usize,
    places: *mut fi_addr_t,
    flags: u64,
    errors: Context,
) -> c_int {
    count(|| {
        check_flags(flags, FI_MORE | FI_SYNC_ERR, "fi_av_insert")?;
        let (Member { domain, index }, mut inserted) = (&Av::of(fid).0, 0);
        for (at, bytes) in list(addresses.cast::<[u8; Address::LEN]>(), len).iter().enumerate() {
            let address =
                Address::from_bytes(bytes).map_err(|why| refuse(FI_EINVAL, format_args!("fi_av_insert: {why}")));
            let place = address.map(|address| domain.with(|state| state.insert_address(*index, address)));
            inserted += usize::from(place.is_ok());
            if !places.is_null() {
                places.add(at).write(place.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                errors.cast::<c_int>().add(at).write(place.map_or_else(|error| error.0, |_| 0));
            }
        }
        Ok(inserted)
    }) as c_int
}

unsafe extern "C" fn remove(fid: Fid, places: *const fi_addr_t, len: usize, flags: u64) -> c_int {
    status(|| {
        check_flags(flags, 0, "fi_av_remove")?;
        let Member { domain, index } = &Av::of(fid).0;
        domain.with(|state| list(places, len).iter().try_for_each(|&at| state.remove_address(*index, at)))
    })
}

unsafe extern "C" fn lookup(fid: Fid, at: fi_addr_t, out: *mut u8, len: *mut usize) -> c_int {
    status(|| {
        let Member { domain, index } = &Av::of(fid).0;
        let bytes = domain.with(|state| state.shared.vectors[*index].get(at).map(Address::to_bytes))?;
        copy_out(&bytes, out, *required(len, "addrlen")?);
        len.write(bytes.len());
        Ok(())
    })
}

/// MPI libraries put this in their logs, so it leaves out the secret.
unsafe extern "C" fn straddr(_: Fid, address: *const u8, out: *mut c_char, len: *mut usize) -> *const c_char {
    shield((), || {
        let address = Address::from_bytes(list(address, Address::LEN));
        let text = c_text(address.map_or("no nearwire address".into(), |address| format!("{address:?}")));
        if let Some(len) = len.as_mut() {
            copy_text_out(&text, out, std::mem::replace(len, text.count_bytes() + 1));
        }
    });
    out
}
