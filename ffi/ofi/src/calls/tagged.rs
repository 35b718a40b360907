//! Tagged messages: the hot path. Each call is inlined down to the core's, with its own flags folded in.

use nearwire::{Filter, Tag, raw::Part};

use super::{
    boundary::{list, posted, required},
    call::Call,
    handles::Ep,
    message::{start_send, with_data_if},
    object::Object,
};
use crate::{
    abi::*,
    errno::{Result, check_flags, refuse},
    state::{Lent, Space, State},
};

pub static CALLS: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv,
    recvv,
    recvmsg,
    send,
    sendv,
    sendmsg,
    inject,
    senddata,
    injectdata,
};

#[inline(always)]
fn tag(bits: u64) -> Tag {
    Space::Tagged.tag(bits)
}

#[inline(always)]
fn filter(bits: u64, ignore: u64) -> Filter {
    Filter::masked(tag(bits), !ignore)
}

#[inline(always)]
unsafe fn receive(ep: Fid, call: Call, filter: Filter, parts: &[Part]) -> Result {
    call.start(
        ep,
        FI_RECV,
        #[inline(always)]
        |port, shared, request| port.receive(shared, request, filter, Lent::new(parts)),
    )
}

unsafe extern "C" fn recv(
    ep: Fid,
    start: *mut u8,
    len: usize,
    desc: Desc,
    from: fi_addr_t,
    bits: u64,
    ignore: u64,
    context: Context,
) -> isize {
    let part = Part { start, len };
    posted(|| receive(ep, Call::new(FI_TAGGED, from, context).described(desc, part), filter(bits, ignore), &[part]))
}

unsafe extern "C" fn recvv(
    ep: Fid,
    parts: *const Part,
    descs: Desc,
    len: usize,
    from: fi_addr_t,
    bits: u64,
    ignore: u64,
    context: Context,
) -> isize {
    let parts = list(parts, len);
    posted(|| {
        receive(ep, Call::new(FI_TAGGED, from, context).each_described(descs, parts), filter(bits, ignore), parts)
    })
}

unsafe extern "C" fn recvmsg(ep: Fid, msg: *const fi_msg_tagged, flags: u64) -> isize {
    posted(|| {
        let msg = required(msg, "msg")?;
        check_flags(flags, !FI_MULTI_RECV, "fi_trecvmsg")?;
        let (call, filter) = (Call::new(FI_TAGGED, msg.addr, msg.context).with(flags), filter(msg.tag, msg.ignore));
        // The parts of a peek or a discard need not be valid.
        let parts = if flags & (FI_PEEK | FI_DISCARD) == 0 { list(msg.msg_iov, msg.iov_count) } else { &[] };
        let call = call.each_described(msg.desc, parts);
        match flags & (FI_PEEK | FI_CLAIM | FI_DISCARD) {
            0 => receive(ep, call, filter, parts),
            FI_DISCARD => Err(refuse(FI_EBADFLAGS, "FI_DISCARD goes with FI_PEEK or FI_CLAIM")),
            _ if flags & FI_PEEK != 0 => {
                // Its answer keeps the queue from being empty, so reading that would make no progress.
                Ep::of(ep).0.domain.poll(State::progress);
                call.start(ep, FI_RECV, |port, shared, request| port.peek(shared, request, filter))
            }
            _ => {
                call.start(ep, FI_RECV, |port, shared, request| port.receive_claimed(shared, request, Lent::new(parts)))
            }
        }
    })
}

unsafe extern "C" fn send(
    ep: Fid,
    start: *mut u8,
    len: usize,
    desc: Desc,
    to: fi_addr_t,
    bits: u64,
    context: Context,
) -> isize {
    let part = Part { start, len };
    posted(|| start_send(ep, Call::new(FI_TAGGED, to, context).described(desc, part), tag(bits), &[part]))
}

unsafe extern "C" fn sendv(
    ep: Fid,
    parts: *const Part,
    descs: Desc,
    len: usize,
    to: fi_addr_t,
    bits: u64,
    context: Context,
) -> isize {
    let parts = list(parts, len);
    posted(|| start_send(ep, Call::new(FI_TAGGED, to, context).each_described(descs, parts), tag(bits), parts))
}

unsafe extern "C" fn sendmsg(ep: Fid, msg: *const fi_msg_tagged, flags: u64) -> isize {
    posted(|| {
        let msg = required(msg, "msg")?;
        let parts = list(msg.msg_iov, msg.iov_count);
        let call = Call::new(FI_TAGGED, msg.addr, msg.context).with(flags).each_described(msg.desc, parts);
        start_send(ep, call, with_data_if(tag(msg.tag), msg.data, flags), parts)
    })
}

unsafe extern "C" fn inject(ep: Fid, start: *mut u8, len: usize, to: fi_addr_t, bits: u64) -> isize {
    posted(|| start_send(ep, Call::inject(FI_TAGGED, to), tag(bits), &[Part { start, len }]))
}

unsafe extern "C" fn senddata(
    ep: Fid,
    start: *mut u8,
    len: usize,
    desc: Desc,
    data: u64,
    to: fi_addr_t,
    bits: u64,
    context: Context,
) -> isize {
    let part = Part { start, len };
    posted(|| {
        start_send(ep, Call::new(FI_TAGGED, to, context).described(desc, part), tag(bits).with_data(data), &[part])
    })
}

unsafe extern "C" fn injectdata(ep: Fid, start: *mut u8, len: usize, data: u64, to: fi_addr_t, bits: u64) -> isize {
    posted(|| start_send(ep, Call::inject(FI_TAGGED, to), tag(bits).with_data(data), &[Part { start, len }]))
}
