//! Untagged messages.

use nearwire::{Tag, raw::Part};

use super::{
    boundary::{list, posted, required},
    call::Call,
};
use crate::{
    abi::*,
    errno::{Result, check_flags},
    state::{Lent, Space},
};

pub static CALLS: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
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

const TAG: Tag = Space::Untagged.tag(0);

#[inline(always)]
pub unsafe fn start_send(ep: Fid, call: Call, tag: Tag, parts: &[Part]) -> Result {
    call.start(
        ep,
        FI_SEND,
        #[inline(always)]
        |port, shared, request| port.send(shared, request, tag, Lent::new(parts)),
    )
}

/// The tag of a `msg` call, which has data only if its flags say so.
#[inline(always)]
pub fn with_data_if(tag: Tag, data: u64, flags: u64) -> Tag {
    if flags & FI_REMOTE_CQ_DATA == 0 { tag } else { tag.with_data(data) }
}

unsafe fn transmit(ep: Fid, call: Call, tag: Tag, parts: &[Part]) -> Result {
    start_send(ep, call, tag, parts)
}

unsafe fn receive(ep: Fid, call: Call, parts: &[Part]) -> Result {
    call.start(ep, FI_RECV, |port, shared, request| port.receive_untagged(shared, request, Lent::new(parts)))
}

unsafe extern "C" fn recv(ep: Fid, start: *mut u8, len: usize, desc: Desc, from: fi_addr_t, context: Context) -> isize {
    let part = Part { start, len };
    posted(|| receive(ep, Call::new(FI_MSG, from, context).described(desc, part), &[part]))
}

unsafe extern "C" fn recvv(
    ep: Fid,
    parts: *const Part,
    descs: Desc,
    len: usize,
    from: fi_addr_t,
    context: Context,
) -> isize {
    let parts = list(parts, len);
    posted(|| receive(ep, Call::new(FI_MSG, from, context).each_described(descs, parts), parts))
}

unsafe extern "C" fn recvmsg(ep: Fid, msg: *const fi_msg, flags: u64) -> isize {
    posted(|| {
        let msg = required(msg, "msg")?;
        check_flags(flags, !(FI_PEEK | FI_CLAIM | FI_DISCARD), "fi_recvmsg")?;
        let parts = list(msg.msg_iov, msg.iov_count);
        receive(ep, Call::new(FI_MSG, msg.addr, msg.context).with(flags).each_described(msg.desc, parts), parts)
    })
}

unsafe extern "C" fn send(ep: Fid, start: *mut u8, len: usize, desc: Desc, to: fi_addr_t, context: Context) -> isize {
    let part = Part { start, len };
    posted(|| transmit(ep, Call::new(FI_MSG, to, context).described(desc, part), TAG, &[part]))
}

unsafe extern "C" fn sendv(
    ep: Fid,
    parts: *const Part,
    descs: Desc,
    len: usize,
    to: fi_addr_t,
    context: Context,
) -> isize {
    let parts = list(parts, len);
    posted(|| transmit(ep, Call::new(FI_MSG, to, context).each_described(descs, parts), TAG, parts))
}

unsafe extern "C" fn sendmsg(ep: Fid, msg: *const fi_msg, flags: u64) -> isize {
    posted(|| {
        let msg = required(msg, "msg")?;
        let parts = list(msg.msg_iov, msg.iov_count);
        let call = Call::new(FI_MSG, msg.addr, msg.context).with(flags).each_described(msg.desc, parts);
        transmit(ep, call, with_data_if(TAG, msg.data, flags), parts)
    })
}

unsafe extern "C" fn inject(ep: Fid, start: *mut u8, len: usize, to: fi_addr_t) -> isize {
    posted(|| transmit(ep, Call::inject(FI_MSG, to), TAG, &[Part { start, len }]))
}

unsafe extern "C" fn senddata(
    ep: Fid,
    start: *mut u8,
    len: usize,
    desc: Desc,
    data: u64,
    to: fi_addr_t,
    context: Context,
) -> isize {
    let part = Part { start, len };
    posted(|| transmit(ep, Call::new(FI_MSG, to, context).described(desc, part), TAG.with_data(data), &[part]))
}

unsafe extern "C" fn injectdata(ep: Fid, start: *mut u8, len: usize, data: u64, to: fi_addr_t) -> isize {
    posted(|| transmit(ep, Call::inject(FI_MSG, to), TAG.with_data(data), &[Part { start, len }]))
}
