//! Atomics. Every call comes down to three lists of numbers here, and a list of ranges at the peer.

use std::ffi::c_int;

use nearwire::raw::Part;

use super::{
    boundary::{list, posted, required, status},
    call::Call,
};
use crate::{
    abi::*,
    errno::{Result, check_flags, refuse},
    state::{
        Atomic,
        AtomicCall::{self, Base, Compare, Fetch},
        Lent,
    },
};

pub static CALLS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write,
    writev,
    writemsg,
    inject,
    readwrite,
    readwritev,
    readwritemsg,
    compwrite,
    compwritev,
    compwritemsg,
    writevalid,
    readwritevalid,
    compwritevalid,
};

/// The operands, the expected numbers, and the place for the results.
type Lists<'a> = [&'a [fi_ioc]; 3];
/// The family, the data type and the operation.
type What = (AtomicCall, c_int, c_int);

unsafe fn start(ep: Fid, call: Call, (family, datatype, op): What, lists: Lists<'_>, targets: &[fi_rma_ioc]) -> Result {
    let atomic = Atomic::new(family, datatype, op).map_err(|unsupported| {
        refuse(
            unsupported.0,
            format_args!("the atomic {op} on the type {datatype} is not offered. See fi_query_atomic"),
        )
    })?;
    let bytes = |count: usize| count.saturating_mul(atomic.size());
    let [operands, expected, results] = lists
        .map(|numbers| numbers.iter().map(|run| Part { start: run.addr, len: bytes(run.count) }).collect::<Vec<_>>());
    let targets: Vec<_> =
        targets.iter().map(|&fi_rma_ioc { addr, count, key }| fi_rma_iov { addr, len: bytes(count), key }).collect();
    let memory = [Lent::new(&operands), Lent::new(&expected), Lent::new(&results)];
    call.start(ep, FI_SEND, |port, shared, request| port.atomic(shared, request, atomic, memory, &targets))
}

/// An operation on one range of the peer's.
unsafe fn one_range(ep: Fid, call: Call, what: What, lists: Lists<'_>, addr: u64, key: u64) -> isize {
    let counted = if what.0 == Base { lists[0] } else { lists[2] };
    let count = counted.iter().fold(0, |count: usize, run| count.saturating_add(run.count));
    posted(|| start(ep, call, what, lists, &[fi_rma_ioc { addr, count, key }]))
}

unsafe fn described(
    ep: Fid,
    family: AtomicCall,
    msg: *const fi_msg_atomic,
    expected: &[fi_ioc],
    results: &[fi_ioc],
    flags: u64,
) -> isize {
    posted(|| {
        let msg = required(msg, "msg")?;
        check_flags(flags, !(FI_REMOTE_CQ_DATA | FI_TAGGED), "an atomic")?;
        let (call, what) = (Call::new(FI_ATOMIC, msg.addr, msg.context).with(flags), (family, msg.datatype, msg.op));
        start(
            ep,
            call,
            what,
            [list(msg.msg_iov, msg.iov_count), expected, results],
            list(msg.rma_iov, msg.rma_iov_count),
        )
    })
}

fn run(addr: *mut u8, count: usize) -> [fi_ioc; 1] {
    [fi_ioc { addr, count }]
}

unsafe extern "C" fn write(
    ep: Fid,
    operands: *mut u8,
    count: usize,
    _: Desc,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    one_range(ep, Call::new(FI_ATOMIC, to, context), (Base, datatype, op), [&run(operands, count), &[], &[]], addr, key)
}

unsafe extern "C" fn writev(
    ep: Fid,
    operands: *const fi_ioc,
    _: Desc,
    len: usize,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    one_range(ep, Call::new(FI_ATOMIC, to, context), (Base, datatype, op), [list(operands, len), &[], &[]], addr, key)
}

unsafe extern "C" fn writemsg(ep: Fid, msg: *const fi_msg_atomic, flags: u64) -> isize {
    described(ep, Base, msg, &[], &[], flags)
}

unsafe extern "C" fn inject(
    ep: Fid,
    operands: *mut u8,
    count: usize,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
) -> isize {
    one_range(ep, Call::inject(FI_ATOMIC, to), (Base, datatype, op), [&run(operands, count), &[], &[]], addr, key)
}

unsafe extern "C" fn readwrite(
    ep: Fid,
    operands: *mut u8,
    count: usize,
    _: Desc,
    results: *mut u8,
    _: Desc,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let lists: Lists<'_> = [&run(operands, count), &[], &run(results, count)];
    one_range(ep, Call::new(FI_ATOMIC, to, context), (Fetch, datatype, op), lists, addr, key)
}

unsafe extern "C" fn readwritev(
    ep: Fid,
    operands: *const fi_ioc,
    _: Desc,
    operands_len: usize,
    results: *const fi_ioc,
    _: Desc,
    results_len: usize,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let lists = [list(operands, operands_len), &[], list(results, results_len)];
    one_range(ep, Call::new(FI_ATOMIC, to, context), (Fetch, datatype, op), lists, addr, key)
}

unsafe extern "C" fn readwritemsg(
    ep: Fid,
    msg: *const fi_msg_atomic,
    results: *const fi_ioc,
    _: Desc,
    results_len: usize,
    flags: u64,
) -> isize {
    described(ep, Fetch, msg, &[], list(results, results_len), flags)
}

unsafe extern "C" fn compwrite(
    ep: Fid,
    operands: *mut u8,
    count: usize,
    _: Desc,
    expected: *mut u8,
    _: Desc,
    results: *mut u8,
    _: Desc,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let lists: Lists<'_> = [&run(operands, count), &run(expected, count), &run(results, count)];
    one_range(ep, Call::new(FI_ATOMIC, to, context), (Compare, datatype, op), lists, addr, key)
}

unsafe extern "C" fn compwritev(
    ep: Fid,
    operands: *const fi_ioc,
    _: Desc,
    operands_len: usize,
    expected: *const fi_ioc,
    _: Desc,
    expected_len: usize,
    results: *const fi_ioc,
    _: Desc,
    results_len: usize,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let lists = [list(operands, operands_len), list(expected, expected_len), list(results, results_len)];
    one_range(ep, Call::new(FI_ATOMIC, to, context), (Compare, datatype, op), lists, addr, key)
}

unsafe extern "C" fn compwritemsg(
    ep: Fid,
    msg: *const fi_msg_atomic,
    expected: *const fi_ioc,
    _: Desc,
    expected_len: usize,
    results: *const fi_ioc,
    _: Desc,
    results_len: usize,
    flags: u64,
) -> isize {
    described(ep, Compare, msg, list(expected, expected_len), list(results, results_len), flags)
}

unsafe fn valid((family, datatype, op): What, count: *mut usize) -> c_int {
    status(|| {
        let atomic = Atomic::new(family, datatype, op)?;
        count.as_mut().into_iter().for_each(|count| *count = atomic.most_numbers());
        Ok(())
    })
}

unsafe extern "C" fn writevalid(_: Fid, datatype: c_int, op: c_int, count: *mut usize) -> c_int {
    valid((Base, datatype, op), count)
}

unsafe extern "C" fn readwritevalid(_: Fid, datatype: c_int, op: c_int, count: *mut usize) -> c_int {
    valid((Fetch, datatype, op), count)
}

unsafe extern "C" fn compwritevalid(_: Fid, datatype: c_int, op: c_int, count: *mut usize) -> c_int {
    valid((Compare, datatype, op), count)
}

pub unsafe extern "C" fn query(_: Fid, datatype: c_int, op: c_int, out: *mut fi_atomic_attr, flags: u64) -> c_int {
    status(|| {
        let family = match flags {
            0 => Base,
            FI_FETCH_ATOMIC => Fetch,
            FI_COMPARE_ATOMIC => Compare,
            _ => {
                return Err(refuse(
                    FI_EOPNOTSUPP,
                    "fi_query_atomic takes FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC or no flag",
                ));
            }
        };
        let atomic = Atomic::new(family, datatype, op)?;
        out.as_mut()
            .into_iter()
            .for_each(|out| *out = fi_atomic_attr { count: atomic.most_numbers(), size: atomic.size() });
        Ok(())
    })
}
