//! The structs that carry data: attributes, descriptions of operations, and completions.

use std::ffi::{c_char, c_int, c_void};

use nearwire::raw::Part;

use super::{fi_addr_t, fid};

structs! {
    fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32,
        src_addrlen: usize, dest_addrlen: usize, src_addr: *mut c_void, dest_addr: *mut c_void, handle: *mut fid,
        tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr, ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr, nic: *mut c_void,
    }
    fi_tx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64,
        inject_size: usize, size: usize, iov_limit: usize, rma_iov_limit: usize, tclass: u32,
    }
    fi_rx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64,
        total_buffered_recv: usize, size: usize, iov_limit: usize,
    }
    fi_ep_attr {
        r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize, msg_prefix_size: usize,
        max_order_raw_size: usize, max_order_war_size: usize, max_order_waw_size: usize, mem_tag_format: u64,
        tx_ctx_cnt: usize, rx_ctx_cnt: usize, auth_key_size: usize, auth_key: *mut u8,
    }
    fi_domain_attr {
        domain: *mut fid, name: *mut c_char, threading: c_int, control_progress: c_int, data_progress: c_int,
        resource_mgmt: c_int, av_type: c_int, mr_mode: c_int, mr_key_size: usize, cq_data_size: usize,
        cq_cnt: usize, ep_cnt: usize, tx_ctx_cnt: usize, rx_ctx_cnt: usize,
        max_ep_tx_ctx: usize, max_ep_rx_ctx: usize, max_ep_stx_ctx: usize, max_ep_srx_ctx: usize,
        cntr_cnt: usize, mr_iov_limit: usize, caps: u64, mode: u64, auth_key: *mut u8, auth_key_size: usize,
        max_err_data: usize, mr_cnt: usize, tclass: u32,
    }
    fi_fabric_attr { fabric: *mut fid, name: *mut c_char, prov_name: *mut c_char, prov_version: u32, api_version: u32 }

    fi_av_attr {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize,
        name: *const c_char, map_addr: *mut c_void, flags: u64,
    }
    fi_cq_attr {
        size: usize, flags: u64, format: c_int, wait_obj: c_int, signaling_vector: c_int, wait_cond: c_int,
        wait_set: *mut fid,
    }
    fi_cntr_attr { events: c_int, wait_obj: c_int, wait_set: *mut fid, flags: u64 }
    fi_eq_attr { size: usize, flags: u64, wait_obj: c_int, signaling_vector: c_int, wait_set: *mut fid }
    fi_mr_attr {
        mr_iov: *const Part, iov_count: usize, access: u64, offset: u64, requested_key: u64, context: *mut c_void,
        auth_key_size: usize, auth_key: *mut u8, iface: c_int, device: u64,
    }
    fi_mr_raw_attr { flags: u64, base_addr: *mut u64, raw_key: *mut u8, key_size: *mut usize }
    fi_mr_map_raw { flags: u64, base_addr: u64, raw_key: *mut u8, key_size: usize, key: *mut u64 }
    fi_atomic_attr { count: usize, size: usize }

    fi_msg {
        msg_iov: *const Part, desc: *mut c_void, iov_count: usize, addr: fi_addr_t, context: *mut c_void, data: u64,
    }
    fi_msg_tagged {
        msg_iov: *const Part, desc: *mut c_void, iov_count: usize, addr: fi_addr_t, tag: u64, ignore: u64,
        context: *mut c_void, data: u64,
    }
    #[derive(Clone, Copy)]
    fi_rma_iov { addr: u64, len: usize, key: u64 }
    fi_msg_rma {
        msg_iov: *const Part, desc: *mut c_void, iov_count: usize, addr: fi_addr_t,
        rma_iov: *const fi_rma_iov, rma_iov_count: usize, context: *mut c_void, data: u64,
    }
    fi_ioc { addr: *mut u8, count: usize }
    fi_rma_ioc { addr: u64, count: usize, key: u64 }
    fi_msg_atomic {
        msg_iov: *const fi_ioc, desc: *mut c_void, iov_count: usize, addr: fi_addr_t,
        rma_iov: *const fi_rma_ioc, rma_iov_count: usize, datatype: c_int, op: c_int, context: *mut c_void, data: u64,
    }

    // Each format is the start of the next. Pointers are plain words here, as the provider only hands them back.
    fi_cq_entry { op_context: usize }
    fi_cq_msg_entry { op_context: usize, flags: u64, len: usize }
    fi_cq_data_entry { op_context: usize, flags: u64, len: usize, buf: usize, data: u64 }
    #[derive(Clone, Copy, Default)]
    fi_cq_tagged_entry { op_context: usize, flags: u64, len: usize, buf: usize, data: u64, tag: u64 }
    fi_cq_err_entry {
        op_context: usize, flags: u64, len: usize, buf: usize, data: u64, tag: u64,
        olen: usize, err: c_int, prov_errno: c_int, err_data: *mut c_char, err_data_size: usize,
    }
}
