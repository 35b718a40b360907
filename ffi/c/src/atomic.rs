//! Atomics.

use std::ffi::c_void;

use nearwire::{AtomicOp, Target, raw::Raw};

use crate::{
    args::{null, range, tell},
    error::{Failure, Result, nw_result_t},
    growing::{self, Growing},
    ids::{NW_NO_REQUEST, nw_peer_t, nw_request_t},
    number::{nw_type_t, scalar_kind},
    one_sided::{access, target, until},
    request::Start,
    state::{nw_endpoint_t, on},
};

/// What an atomic does to a number: an `NW_OP_` number.
pub type nw_op_t = u32;
/// Leaves the number as it is. It needs no operands, and works on a read-only region.
pub const NW_OP_LOAD: nw_op_t = 1;
/// Replaces it.
pub const NW_OP_SWAP: nw_op_t = 2;
/// Replaces it if it has the same bits as the expected number.
pub const NW_OP_COMPARE_SWAP: nw_op_t = 3;
/// Adds to it. Integers wrap around.
pub const NW_OP_ADD: nw_op_t = 4;
/// Keeps the lesser. A NaN loses to any number.
pub const NW_OP_MIN: nw_op_t = 5;
/// Keeps the greater. A NaN loses to any number.
pub const NW_OP_MAX: nw_op_t = 6;
/// Bitwise and, for integers.
pub const NW_OP_AND: nw_op_t = 7;
/// Bitwise or, for integers.
pub const NW_OP_OR: nw_op_t = 8;
/// Bitwise exclusive or, for integers.
pub const NW_OP_XOR: nw_op_t = 9;

/// An update of `count` numbers in a row, each of them atomically.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_atomic_t {
    pub struct_size: u32,
    /// 0 or `NW_DEFERRED`, which counts only without `results`.
    pub flags: u32,
    pub op: nw_op_t,
    pub r#type: nw_type_t,
    pub count: usize,
    /// `count` numbers, unless the operation is `NW_OP_LOAD`.
    pub operands: *const c_void,
    /// `count` numbers, for `NW_OP_COMPARE_SWAP`.
    pub expected: *const c_void,
    /// Optional: room for the `count` numbers as they were.
    pub results: *mut c_void,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_atomic_t {
    const FIRST_SIZE: usize = 48;
}

fn decode_op(op: nw_op_t) -> Result<AtomicOp> {
    Ok(match op {
        NW_OP_LOAD => AtomicOp::Load,
        NW_OP_SWAP => AtomicOp::Swap,
        NW_OP_COMPARE_SWAP => AtomicOp::CompareSwap,
        NW_OP_ADD => AtomicOp::Add,
        NW_OP_MIN => AtomicOp::Min,
        NW_OP_MAX => AtomicOp::Max,
        NW_OP_AND => AtomicOp::And,
        NW_OP_OR => AtomicOp::Or,
        NW_OP_XOR => AtomicOp::Xor,
        _ => return Err(Failure::invalid(format!("`op` is {op}, which is no NW_OP_ number"))),
    })
}

/// # Safety
/// `atomic` is null or valid, and its results are lent until the operation ends.
unsafe fn update(target: Target, atomic: *const nw_atomic_t) -> Result<impl Start> {
    if atomic.is_null() {
        return Err(null("atomic"));
    }
    // SAFETY: the caller's promise.
    let nw_atomic_t { flags, op, r#type, count, operands, expected, results, .. } = unsafe { growing::read(atomic) }?;
    let (op, kind, until) = (decode_op(op)?, scalar_kind(r#type)?, until(flags)?);
    let length = count.saturating_mul(kind.size());
    let needed =
        |numbers: *const c_void, name, is_used| range(numbers.cast::<u8>(), if is_used { length } else { 0 }, name);
    let operands = needed(operands, "operands", op != AtomicOp::Load)?;
    let expected = needed(expected, "expected", op == AtomicOp::CompareSwap)?;
    Ok(move |mut raw: Raw<'_>, word| {
        // SAFETY: the caller's promise.
        unsafe { raw.atomic(target, op, kind, count, operands, expected, results.cast(), until, word) }
    })
}

/// Updates numbers from `offset` on, in the peer's region that has `key`. The offset is a multiple of their size.
///
/// A CPU does every atomic, so those by all routes, and the owner's own C11 atomics, can meet on one number.
///
/// Ownership: borrows `atomic` and what it points to.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_atomic(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    key: u64,
    offset: u64,
    atomic: *const nw_atomic_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let start = update(target(peer, key, offset), atomic)?;
            access(endpoint, "an atomic at", peer, timeout, start)
        })
    }
}

/// Starts an `nw_atomic`. See `nw_isend` for `context` and `request`.
///
/// Ownership: lends the results. Borrows `atomic`, the operands and the expected numbers.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_iatomic(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    key: u64,
    offset: u64,
    atomic: *const nw_atomic_t,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |endpoint| endpoint.start(context, request, update(target(peer, key, offset), atomic)?))
    }
}
