//! The part of `<infiniband/verbs.h>` that nearwire uses. `layout.rs` checks all of it against the real header.
//!
//! A structure that only the library allocates is declared as far as the last field that is read.

use std::ffi::{c_char, c_int, c_void};

/// Declares constants, and lists them for the layout test.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, usize)] = &[$((concat!("IBV_", stringify!($name)), $name as usize)),*];
    };
}

/// Declares C structures, and lists their named fields for the layout test. A field that starts with `_` is padding.
macro_rules! structures {
    ($($extent:ident $name:ident = $c_name:literal { $($field:ident $(= $path:literal)?: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type,)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is an integer, a raw pointer or an optional function, or is made of them.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*
        #[cfg(test)]
        pub const STRUCTURES: &[super::layout::Structure] = &[$(super::layout::Structure {
            name: $c_name,
            size: super::layout::$extent(size_of::<$name>()),
            fields: &[$(
                ([$($path,)? stringify!($field)][0], std::mem::offset_of!($name, $field), size_of::<$type>())
            ),*],
        }),*];
    };
}

constants! {
    TRANSPORT_IB: c_int = 0;
    PORT_ACTIVE: u32 = 4;
    LINK_LAYER_ETHERNET: u8 = 2;
    QPF_GRH_REQUIRED: u8 = 1;
    MTU_256: u32 = 1;
    MTU_4096: u32 = 5;
    GID_TYPE_ROCE_V2: u32 = 2;
    FORK_UNNEEDED: c_int = 2;
    ACCESS_LOCAL_WRITE: c_int = 1;
    ACCESS_REMOTE_WRITE: c_int = 2;
    ACCESS_REMOTE_READ: c_int = 4;
    ACCESS_RELAXED_ORDERING: c_int = 1 << 20;
    QPT_RC: u32 = 2;
    QPS_INIT: u32 = 1;
    QPS_RTR: u32 = 2;
    QPS_RTS: u32 = 3;
    QPS_ERR: u32 = 6;
    QP_STATE: c_int = 1;
    QP_ACCESS_FLAGS: c_int = 1 << 3;
    QP_PKEY_INDEX: c_int = 1 << 4;
    QP_PORT: c_int = 1 << 5;
    QP_AV: c_int = 1 << 7;
    QP_PATH_MTU: c_int = 1 << 8;
    QP_TIMEOUT: c_int = 1 << 9;
    QP_RETRY_CNT: c_int = 1 << 10;
    QP_RNR_RETRY: c_int = 1 << 11;
    QP_RQ_PSN: c_int = 1 << 12;
    QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
    QP_MIN_RNR_TIMER: c_int = 1 << 15;
    QP_SQ_PSN: c_int = 1 << 16;
    QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
    QP_DEST_QPN: c_int = 1 << 20;
    WR_RDMA_WRITE: u32 = 0;
    WR_SEND_WITH_IMM: u32 = 3;
    WR_RDMA_READ: u32 = 4;
    SEND_SIGNALED: u32 = 2;
    SEND_INLINE: u32 = 8;
    WC_SUCCESS: u32 = 0;
    WC_WR_FLUSH_ERR: u32 = 5;
    WC_RETRY_EXC_ERR: u32 = 12;
    WC_GENERAL_ERR: u32 = 21;
    EVENT_CQ_ERR: u32 = 0;
    EVENT_QP_FATAL: u32 = 1;
    EVENT_QP_REQ_ERR: u32 = 2;
    EVENT_QP_ACCESS_ERR: u32 = 3;
    EVENT_DEVICE_FATAL: u32 = 8;
}

pub type PollCq = unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int;
pub type ReqNotifyCq = unsafe extern "C" fn(*mut Cq, c_int) -> c_int;
pub type PostRecv = unsafe extern "C" fn(*mut Qp, *mut RecvWr, *mut *mut RecvWr) -> c_int;
pub type PostSend = unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int;

structures! {
    prefix Device = "ibv_device" {
        _ops: [usize; 2], _node_type: c_int, transport_type: c_int, name: [c_char; 64],
    }
    prefix Context = "ibv_context" {
        _device: usize,
        _before_poll: [usize; 11],
        poll_cq = "ops.poll_cq": Option<PollCq>,
        req_notify_cq = "ops.req_notify_cq": Option<ReqNotifyCq>,
        _before_send: [usize; 12],
        post_send = "ops.post_send": Option<PostSend>,
        post_recv = "ops.post_recv": Option<PostRecv>,
        _after_recv: [usize; 5],
        _commands: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
    }
    prefix CompChannel = "ibv_comp_channel" { _context: usize, fd: c_int, }
    prefix Cq = "ibv_cq" { _context: usize, }
    prefix Qp = "ibv_qp" { _owners: [usize; 3], send_cq: *mut Cq, _receives: [usize; 2], _handle: u32, qp_num: u32, }
    prefix Mr = "ibv_mr" { _range: [usize; 4], _handle: u32, lkey: u32, rkey: u32, }
    whole DeviceAttr = "ibv_device_attr" {
        fw_ver: [c_char; 64], _identity: [u64; 4], vendor_id: u32, vendor_part_id: u32, _hardware: [u32; 2],
        max_qp_wr: c_int, _sge: [u32; 4], max_cqe: c_int, _mr: [u32; 2],
        max_qp_rd_atom: c_int, _responder: [u32; 2], max_qp_init_rd_atom: c_int, _unused: [u32; 16],
        _pkeys: u16, _ack_delay: u8, phys_port_cnt: u8,
    }
    prefix PortAttr = "ibv_port_attr" {
        state: u32, _max_mtu: u32, active_mtu: u32, gid_tbl_len: c_int, _capabilities: u32, max_msg_sz: u32,
        _counters: [u32; 2], pkey_tbl_len: u16, lid: u16, _subnet: [u8; 7], active_width: u8, active_speed: u8,
        _physical: u8, link_layer: u8, flags: u8, _later_versions: [u32; 4],
    }
    whole GidEntry = "ibv_gid_entry" {
        _align: [u64; 0], gid: [u8; 16], gid_index: u32, port_num: u32, gid_type: u32, _interface: u32,
    }
    whole AsyncEvent = "ibv_async_event" { element: *mut c_void, event_type: u32, }
    whole Sge = "ibv_sge" { addr: u64, length: u32, lkey: u32, }
    whole RecvWr = "ibv_recv_wr" { wr_id: u64, next: *mut RecvWr, sg_list: *mut Sge, num_sge: c_int, }
    whole SendWr = "ibv_send_wr" {
        wr_id: u64, next: *mut SendWr, sg_list: *mut Sge, num_sge: c_int, opcode: u32, send_flags: u32,
        imm_data: u32, remote_addr = "wr.rdma.remote_addr": u64, rkey = "wr.rdma.rkey": u32, _unions: [u64; 9],
    }
    whole Wc = "ibv_wc" {
        wr_id: u64, status: u32, _opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32, qp_num: u32,
        _source: [u32; 4],
    }
    whole QpInitAttr = "ibv_qp_init_attr" {
        _context: usize, send_cq: *mut Cq, recv_cq: *mut Cq, _srq: usize,
        max_send_wr = "cap.max_send_wr": u32, max_recv_wr = "cap.max_recv_wr": u32,
        max_send_sge = "cap.max_send_sge": u32, max_recv_sge = "cap.max_recv_sge": u32,
        max_inline_data = "cap.max_inline_data": u32, qp_type: u32, _signal_all: c_int,
    }
    whole AhAttr = "ibv_ah_attr" {
        _align: [u64; 0], dgid = "grh.dgid": [u8; 16], _flow_label: u32, sgid_index = "grh.sgid_index": u8,
        hop_limit = "grh.hop_limit": u8, traffic_class = "grh.traffic_class": u8, _end_of_header: u8, dlid: u16,
        sl: u8, _path: [u8; 2], is_global: u8, port_num: u8,
    }
    whole QpAttr = "ibv_qp_attr" {
        qp_state: u32, _current: u32, path_mtu: u32, _migration: [u32; 2], rq_psn: u32, sq_psn: u32,
        dest_qp_num: u32, qp_access_flags: c_int, _capacity: [u32; 5], ah_attr: AhAttr, _alternate: AhAttr,
        pkey_index: u16, _draining: [u16; 2], max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8,
        port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, _rest: [u32; 2],
    }
}
