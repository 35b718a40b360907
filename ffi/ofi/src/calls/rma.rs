//! Reads and writes of peers' memory.

use nearwire::raw::Part;

use super::{
    boundary::{list, posted, required},
    call::Call,
};
use crate::{
    abi::*,
    state::{
        Lent,
        Transfer::{self, Read, Write},
    },
};

pub static CALLS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read,
    readv,
    readmsg,
    write,
    writev,
    writemsg,
    inject,
    writedata,
    injectdata,
};

/// An operation on one range of the peer's, which is as long as the parts.
unsafe fn one_range(ep: Fid, call: Call, transfer: Transfer, parts: &[Part], addr: u64, key: u64) -> isize {
    let memory = Lent::new(parts);
    let target = [fi_rma_iov { addr, len: memory.len(), key }];
    posted(|| {
        call.start(ep, FI_SEND, |port, shared, request| port.transfer(shared, request, transfer, memory, &target))
    })
}

unsafe fn described(ep: Fid, msg: *const fi_msg_rma, flags: u64, transfer: impl FnOnce(u64) -> Transfer) -> isize {
    posted(|| {
        let msg = required(msg, "msg")?;
        let (memory, targets) = (Lent::new(list(msg.msg_iov, msg.iov_count)), list(msg.rma_iov, msg.rma_iov_count));
        let call = Call::new(FI_RMA, msg.addr, msg.context).with(flags).each_described(msg.desc, memory.parts());
        let transfer = transfer(msg.data);
        call.start(ep, FI_SEND, |port, shared, request| port.transfer(shared, request, transfer, memory, targets))
    })
}

unsafe extern "C" fn read(
    ep: Fid,
    start: *mut u8,
    len: usize,
    desc: Desc,
    from: fi_addr_t,
    addr: u64,
    key: u64,
    context: Context,
) -> isize {
    let part = Part { start, len };
    one_range(ep, Call::new(FI_RMA, from, context).described(desc, part), Read, &[part], addr, key)
}

unsafe extern "C" fn readv(
    ep: Fid,
    parts: *const Part,
    descs: Desc,
    len: usize,
    from: fi_addr_t,
    addr: u64,
    key: u64,
    context: Context,
) -> isize {
    let parts = list(parts, len);
    one_range(ep, Call::new(FI_RMA, from, context).each_described(descs, parts), Read, parts, addr, key)
}

unsafe extern "C" fn readmsg(ep: Fid, msg: *const fi_msg_rma, flags: u64) -> isize {
    described(ep, msg, flags, |_| Read)
}

unsafe extern "C" fn write(
    ep: Fid,
    start: *mut u8,
    len: usize,
    desc: Desc,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    context: Context,
) -> isize {
    let part = Part { start, len };
    one_range(ep, Call::new(FI_RMA, to, context).described(desc, part), Write(None), &[part], addr, key)
}

unsafe extern "C" fn writev(
    ep: Fid,
    parts: *const Part,
    descs: Desc,
    len: usize,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    context: Context,
) -> isize {
    let parts = list(parts, len);
    one_range(ep, Call::new(FI_RMA, to, context).each_described(descs, parts), Write(None), parts, addr, key)
}

unsafe extern "C" fn writemsg(ep: Fid, msg: *const fi_msg_rma, flags: u64) -> isize {
    described(ep, msg, flags, |data| Write((flags & FI_REMOTE_CQ_DATA != 0).then_some(data)))
}

unsafe extern "C" fn inject(ep: Fid, start: *mut u8, len: usize, to: fi_addr_t, addr: u64, key: u64) -> isize {
    one_range(ep, Call::inject(FI_RMA, to), Write(None), &[Part { start, len }], addr, key)
}

unsafe extern "C" fn writedata(
    ep: Fid,
    start: *mut u8,
    len: usize,
    desc: Desc,
    data: u64,
    to: fi_addr_t,
    addr: u64,
    key: u64,
    context: Context,
) -> isize {
    let part = Part { start, len };
    one_range(ep, Call::new(FI_RMA, to, context).described(desc, part), Write(Some(data)), &[part], addr, key)
}

unsafe extern "C" fn injectdata(
    ep: Fid,
    start: *mut u8,
    len: usize,
    data: u64,
    to: fi_addr_t,
    addr: u64,
    key: u64,
) -> isize {
    one_range(ep, Call::inject(FI_RMA, to), Write(Some(data)), &[Part { start, len }], addr, key)
}
