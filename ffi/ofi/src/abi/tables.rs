//! Objects, and their tables of functions.
//!
//! Every object starts with a `fid`, so one pointer type stands for all of them.

use std::ffi::{c_char, c_int, c_void};

use nearwire::raw::Part;

use super::{fi_addr_t, records::*};

pub type Fid = *mut fid;
/// A word of the caller's, which comes back with an object or a completion.
pub type Context = *mut c_void;
/// A memory descriptor or a list of them. The provider needs none.
pub type Desc = *mut c_void;
/// A call that the provider does not offer. The C calling convention lets it ignore its arguments.
pub type Absent = extern "C" fn() -> isize;

macro_rules! call {
    ($($argument:ty),* => $result:ty) => { unsafe extern "C" fn($($argument),*) -> $result };
}

structs! {
    fi_provider {
        version: u32, fi_version: u32, context: [usize; 4], name: *const c_char,
        getinfo: call!(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info => c_int),
        fabric: call!(*mut fi_fabric_attr, *mut Fid, Context => c_int),
        cleanup: extern "C" fn(),
    }

    fid { fclass: usize, context: Context, ops: &'static fi_ops }
    fi_ops {
        size: usize,
        close: call!(Fid => c_int),
        bind: call!(Fid, Fid, u64 => c_int),
        control: call!(Fid, c_int, *mut c_void => c_int),
        ops_open: Absent, tostr: Absent, ops_set: Absent,
    }

    fid_fabric { fid: fid, ops: &'static fi_ops_fabric, api_version: u32 }
    fi_ops_fabric {
        size: usize,
        domain: call!(Fid, *mut fi_info, *mut Fid, Context => c_int),
        passive_ep: Absent,
        eq_open: call!(Fid, *mut fi_eq_attr, *mut Fid, Context => c_int),
        wait_open: Absent,
        trywait: call!(Fid, *const Fid, c_int => c_int),
        domain2: Absent,
    }

    fid_domain { fid: fid, ops: &'static fi_ops_domain, mr: &'static fi_ops_mr }
    fi_ops_domain {
        size: usize,
        av_open: call!(Fid, *mut fi_av_attr, *mut Fid, Context => c_int),
        cq_open: call!(Fid, *mut fi_cq_attr, *mut Fid, Context => c_int),
        endpoint: call!(Fid, *mut fi_info, *mut Fid, Context => c_int),
        scalable_ep: Absent,
        cntr_open: call!(Fid, *mut fi_cntr_attr, *mut Fid, Context => c_int),
        poll_open: Absent, stx_ctx: Absent, srx_ctx: Absent,
        query_atomic: call!(Fid, c_int, c_int, *mut fi_atomic_attr, u64 => c_int),
        query_collective: Absent, endpoint2: Absent,
    }

    fid_mr { fid: fid, mem_desc: Desc, key: u64 }
    fi_ops_mr {
        size: usize,
        reg: call!(Fid, *mut u8, usize, u64, u64, u64, u64, *mut Fid, Context => c_int),
        regv: call!(Fid, *const Part, usize, u64, u64, u64, u64, *mut Fid, Context => c_int),
        regattr: call!(Fid, *const fi_mr_attr, u64, *mut Fid => c_int),
    }

    fid_av { fid: fid, ops: &'static fi_ops_av }
    fi_ops_av {
        size: usize,
        insert: call!(Fid, *const u8, usize, *mut fi_addr_t, u64, Context => c_int),
        insertsvc: Absent, insertsym: Absent,
        remove: call!(Fid, *const fi_addr_t, usize, u64 => c_int),
        lookup: call!(Fid, fi_addr_t, *mut u8, *mut usize => c_int),
        straddr: call!(Fid, *const u8, *mut c_char, *mut usize => *const c_char),
        av_set: Absent,
    }

    fid_eq { fid: fid, ops: &'static fi_ops_eq }
    fi_ops_eq {
        size: usize,
        read: call!(Fid, *mut u32, *mut u8, usize, u64 => isize),
        readerr: call!(Fid, *mut c_void, u64 => isize),
        write: call!(Fid, u32, *const u8, usize, u64 => isize),
        sread: call!(Fid, *mut u32, *mut u8, usize, c_int, u64 => isize),
        strerror: call!(Fid, c_int, *const c_char, *mut c_char, usize => *const c_char),
    }

    fid_cq { fid: fid, ops: &'static fi_ops_cq }
    fi_ops_cq {
        size: usize,
        read: call!(Fid, *mut c_void, usize => isize),
        readfrom: call!(Fid, *mut c_void, usize, *mut fi_addr_t => isize),
        readerr: call!(Fid, *mut fi_cq_err_entry, u64 => isize),
        sread: call!(Fid, *mut c_void, usize, *const c_void, c_int => isize),
        sreadfrom: call!(Fid, *mut c_void, usize, *mut fi_addr_t, *const c_void, c_int => isize),
        signal: call!(Fid => c_int),
        strerror: call!(Fid, c_int, *const c_char, *mut c_char, usize => *const c_char),
    }

    fid_cntr { fid: fid, ops: &'static fi_ops_cntr }
    fi_ops_cntr {
        size: usize,
        read: call!(Fid => u64),
        readerr: call!(Fid => u64),
        add: call!(Fid, u64 => c_int),
        set: call!(Fid, u64 => c_int),
        wait: call!(Fid, u64, c_int => c_int),
        adderr: call!(Fid, u64 => c_int),
        seterr: call!(Fid, u64 => c_int),
    }

    fid_ep {
        fid: fid, ops: &'static fi_ops_ep, cm: &'static fi_ops_cm, msg: &'static fi_ops_msg, rma: &'static fi_ops_rma,
        tagged: &'static fi_ops_tagged, atomic: &'static fi_ops_atomic, collective: &'static AbsentTable,
    }
    fi_ops_ep {
        size: usize,
        cancel: call!(Fid, Context => isize),
        getopt: call!(Fid, c_int, c_int, *mut usize, *mut usize => c_int),
        setopt: call!(Fid, c_int, c_int, *const usize, usize => c_int),
        tx_ctx: Absent, rx_ctx: Absent, rx_size_left: Absent, tx_size_left: Absent,
    }
    fi_ops_cm {
        size: usize,
        setname: Absent,
        getname: call!(Fid, *mut u8, *mut usize => c_int),
        getpeer: Absent, connect: Absent, listen: Absent, accept: Absent, reject: Absent, shutdown: Absent, join: Absent,
    }
    fi_ops_msg {
        size: usize,
        recv: call!(Fid, *mut u8, usize, Desc, fi_addr_t, Context => isize),
        recvv: call!(Fid, *const Part, Desc, usize, fi_addr_t, Context => isize),
        recvmsg: call!(Fid, *const fi_msg, u64 => isize),
        send: call!(Fid, *mut u8, usize, Desc, fi_addr_t, Context => isize),
        sendv: call!(Fid, *const Part, Desc, usize, fi_addr_t, Context => isize),
        sendmsg: call!(Fid, *const fi_msg, u64 => isize),
        inject: call!(Fid, *mut u8, usize, fi_addr_t => isize),
        senddata: call!(Fid, *mut u8, usize, Desc, u64, fi_addr_t, Context => isize),
        injectdata: call!(Fid, *mut u8, usize, u64, fi_addr_t => isize),
    }
    fi_ops_tagged {
        size: usize,
        recv: call!(Fid, *mut u8, usize, Desc, fi_addr_t, u64, u64, Context => isize),
        recvv: call!(Fid, *const Part, Desc, usize, fi_addr_t, u64, u64, Context => isize),
        recvmsg: call!(Fid, *const fi_msg_tagged, u64 => isize),
        send: call!(Fid, *mut u8, usize, Desc, fi_addr_t, u64, Context => isize),
        sendv: call!(Fid, *const Part, Desc, usize, fi_addr_t, u64, Context => isize),
        sendmsg: call!(Fid, *const fi_msg_tagged, u64 => isize),
        inject: call!(Fid, *mut u8, usize, fi_addr_t, u64 => isize),
        senddata: call!(Fid, *mut u8, usize, Desc, u64, fi_addr_t, u64, Context => isize),
        injectdata: call!(Fid, *mut u8, usize, u64, fi_addr_t, u64 => isize),
    }
    fi_ops_rma {
        size: usize,
        read: call!(Fid, *mut u8, usize, Desc, fi_addr_t, u64, u64, Context => isize),
        readv: call!(Fid, *const Part, Desc, usize, fi_addr_t, u64, u64, Context => isize),
        readmsg: call!(Fid, *const fi_msg_rma, u64 => isize),
        write: call!(Fid, *mut u8, usize, Desc, fi_addr_t, u64, u64, Context => isize),
        writev: call!(Fid, *const Part, Desc, usize, fi_addr_t, u64, u64, Context => isize),
        writemsg: call!(Fid, *const fi_msg_rma, u64 => isize),
        inject: call!(Fid, *mut u8, usize, fi_addr_t, u64, u64 => isize),
        writedata: call!(Fid, *mut u8, usize, Desc, u64, fi_addr_t, u64, u64, Context => isize),
        injectdata: call!(Fid, *mut u8, usize, u64, fi_addr_t, u64, u64 => isize),
    }
    fi_ops_atomic {
        size: usize,
        write: call!(Fid, *mut u8, usize, Desc, fi_addr_t, u64, u64, c_int, c_int, Context => isize),
        writev: call!(Fid, *const fi_ioc, Desc, usize, fi_addr_t, u64, u64, c_int, c_int, Context => isize),
        writemsg: call!(Fid, *const fi_msg_atomic, u64 => isize),
        inject: call!(Fid, *mut u8, usize, fi_addr_t, u64, u64, c_int, c_int => isize),
        readwrite: call!(Fid, *mut u8, usize, Desc, *mut u8, Desc, fi_addr_t, u64, u64, c_int, c_int, Context => isize),
        readwritev: call!(
            Fid, *const fi_ioc, Desc, usize, *const fi_ioc, Desc, usize, fi_addr_t, u64, u64, c_int, c_int, Context
            => isize
        ),
        readwritemsg: call!(Fid, *const fi_msg_atomic, *const fi_ioc, Desc, usize, u64 => isize),
        compwrite: call!(
            Fid, *mut u8, usize, Desc, *mut u8, Desc, *mut u8, Desc, fi_addr_t, u64, u64, c_int, c_int, Context => isize
        ),
        compwritev: call!(
            Fid, *const fi_ioc, Desc, usize, *const fi_ioc, Desc, usize, *const fi_ioc, Desc, usize,
            fi_addr_t, u64, u64, c_int, c_int, Context => isize
        ),
        compwritemsg: call!(
            Fid, *const fi_msg_atomic, *const fi_ioc, Desc, usize, *const fi_ioc, Desc, usize, u64 => isize
        ),
        writevalid: call!(Fid, c_int, c_int, *mut usize => c_int),
        readwritevalid: call!(Fid, c_int, c_int, *mut usize => c_int),
        compwritevalid: call!(Fid, c_int, c_int, *mut usize => c_int),
    }
}

/// Stands for a table in which nothing is offered. It is longer than any that libfabric has.
#[repr(C)]
pub struct AbsentTable {
    pub size: usize,
    pub calls: [Absent; 31],
}
