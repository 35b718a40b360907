//! Memory that an RDMA NIC uses where it lies.

use std::{ffi::c_void, ptr};

use nearwire::RegisteredBuffer;

use crate::{
    args::output,
    error::{NW_OK, guard, nw_result_t},
};

/// Memory that stays registered with an RDMA NIC, so that long messages need no copy and no registration.
pub struct nw_buffer_t(RegisteredBuffer);

/// Allocates `length` zero bytes at `*start`, which is a page boundary.
///
/// Any part of it serves any endpoint of the process, and on the other routes it is ordinary memory. Peers that were
/// sent a part of it over RDMA hold a key that reads all of it.
///
/// Ownership: the caller frees `*buffer` with `nw_buffer_free`. Both outputs are NULL after an error.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_buffer_new(
    length: usize,
    buffer: *mut *mut nw_buffer_t,
    start: *mut *mut c_void,
) -> nw_result_t {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (buffer, start) = unsafe { (output(buffer, "buffer")?, output(start, "start")?) };
        let (buffer, start) = (buffer.write(ptr::null_mut()), start.write(ptr::null_mut()));
        let mut made = Box::new(nw_buffer_t(RegisteredBuffer::new(length)?));
        *start = made.0.as_mut_ptr().cast();
        *buffer = Box::into_raw(made);
        Ok(NW_OK)
    })
}

/// Frees such memory. NULL is ignored.
///
/// Ownership: takes `buffer`, no part of which may still be lent.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_buffer_free(buffer: *mut nw_buffer_t) {
    guard(|| {
        // SAFETY: it came from a box, and the caller gives it up.
        drop((!buffer.is_null()).then(|| unsafe { Box::from_raw(buffer) }));
        Ok(NW_OK)
    });
}
