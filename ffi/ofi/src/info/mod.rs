//! What the provider offers. Each part is checked against the caller's hint for it, and then fitted to that.

mod location;

use std::ffi::{CStr, c_int};

pub use location::Location;

use crate::{abi::*, state::INJECT_SIZE};

/// Why a hint cannot be met.
pub type Fit<T = ()> = Result<T, String>;

pub const NAME: &CStr = c"nearwire";
pub const MAX_MESSAGE: usize = isize::MAX as usize;

const CLASSES: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
const TRANSMIT_CAPS: u64 = CLASSES | FI_SEND | FI_READ | FI_WRITE;
const RECEIVE_CAPS: u64 =
    CLASSES | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
const DOMAIN_CAPS: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const CAPS: u64 = TRANSMIT_CAPS | RECEIVE_CAPS | DOMAIN_CAPS;

pub const TRANSMIT_FLAGS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
pub const RECEIVE_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

/// Messages keep their order, and so do one-sided operations, but one kind may overtake the other.
const ORDER: u64 = FI_ORDER_SAS
    | (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);

/// libfabric's way to say that all 64 bits can be masked one by one.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;
// Only memory and descriptors limit these, so a hint for more gets more.
const QUEUE_DEPTH: usize = 16384;
const PARTS: usize = 16;
const OBJECTS: usize = 1024;
const REGIONS: usize = 1 << 20;

fn among(what: &str, asked: u64, offered: u64) -> Fit<u64> {
    match asked & !offered {
        0 => Ok(offered),
        lacking => Err(format!("{what} asks for the bits {lacking:#x}, which are not offered")),
    }
}

pub fn up_to(what: &str, asked: usize, limit: usize) -> Fit<usize> {
    if asked <= limit { Ok(limit) } else { Err(format!("{what} is {asked}, and can be {limit} at most")) }
}

fn chosen(what: &str, asked: c_int, default: c_int, offered: &[c_int], names: &str) -> Fit<c_int> {
    match asked {
        0 => Ok(default),
        _ if offered.contains(&asked) => Ok(asked),
        _ => Err(format!("{what} is {asked}, and must be {names}")),
    }
}

pub fn check_name(what: &str, asked: Option<&CStr>) -> Fit {
    asked.filter(|&asked| asked != NAME).map_or(Ok(()), |asked| Err(format!("{what} is {asked:?}, not {NAME:?}")))
}

/// Those that were asked for, with the directions that they imply and those that cost nothing.
pub fn fit_caps(asked: u64) -> Fit<u64> {
    // Programs that were written for early versions ask for completion data here.
    among("caps", asked, CAPS | FI_REMOTE_CQ_DATA)?;
    let mut caps = asked | DOMAIN_CAPS;
    if asked == 0 {
        return Ok(CAPS);
    }
    if caps & CLASSES == 0 {
        caps |= CLASSES;
    }
    let implied = [
        (FI_MSG | FI_TAGGED, FI_SEND | FI_RECV),
        (FI_RMA | FI_ATOMIC, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE),
    ];
    for (classes, directions) in implied {
        caps |= if caps & classes != 0 && caps & directions == 0 { directions } else { 0 };
    }
    Ok(if caps & FI_MSG == 0 { caps } else { caps | FI_MULTI_RECV })
}

// Each of these gets a copy of the hint, which is all zeros if there was none, and leaves the answer in its place.

pub fn fit_transmit(attr: &mut fi_tx_attr, caps: u64) -> Fit {
    among("tx_attr.caps", attr.caps, CAPS | FI_REMOTE_CQ_DATA)?;
    among("tx_attr.op_flags", attr.op_flags, TRANSMIT_FLAGS)?;
    (attr.caps, attr.mode, attr.tclass) = (caps & TRANSMIT_CAPS, 0, 0);
    attr.msg_order = among("tx_attr.msg_order", attr.msg_order, ORDER)?;
    attr.comp_order = among("tx_attr.comp_order", attr.comp_order, 0)?;
    attr.inject_size = up_to("tx_attr.inject_size", attr.inject_size, INJECT_SIZE)?;
    attr.size = attr.size.max(QUEUE_DEPTH);
    (attr.iov_limit, attr.rma_iov_limit) = (attr.iov_limit.max(PARTS), attr.rma_iov_limit.max(PARTS));
    Ok(())
}

pub fn fit_receive(attr: &mut fi_rx_attr, caps: u64) -> Fit {
    among("rx_attr.caps", attr.caps, CAPS | FI_REMOTE_CQ_DATA)?;
    among("rx_attr.op_flags", attr.op_flags, RECEIVE_FLAGS)?;
    (attr.caps, attr.mode) = (caps & RECEIVE_CAPS, 0);
    attr.msg_order = among("rx_attr.msg_order", attr.msg_order, ORDER)?;
    attr.comp_order = among("rx_attr.comp_order", attr.comp_order, 0)?;
    (attr.size, attr.iov_limit) = (attr.size.max(QUEUE_DEPTH), attr.iov_limit.max(PARTS));
    Ok(())
}

pub fn fit_endpoint(attr: &mut fi_ep_attr) -> Fit {
    const PROTOCOL: u32 = FI_PROV_SPECIFIC | u16::from_be_bytes(*b"nw") as u32;
    attr.r#type = chosen("ep_attr.type", attr.r#type, FI_EP_RDM, &[FI_EP_RDM], "FI_EP_RDM")?;
    if ![0, PROTOCOL].contains(&attr.protocol) {
        return Err(format!("ep_attr.protocol is {}, which is another provider's", attr.protocol));
    }
    up_to("ep_attr.protocol_version", attr.protocol_version as usize, 1)?;
    (attr.protocol, attr.protocol_version, attr.msg_prefix_size) = (PROTOCOL, 1, 0);
    attr.max_msg_size = up_to("ep_attr.max_msg_size", attr.max_msg_size, MAX_MESSAGE)?;
    for size in [&mut attr.max_order_raw_size, &mut attr.max_order_war_size, &mut attr.max_order_waw_size] {
        *size = up_to("an ordered size in ep_attr", *size, MAX_MESSAGE)?;
    }
    if attr.mem_tag_format == 0 {
        attr.mem_tag_format = ANY_TAG_FORMAT;
    }
    attr.tx_ctx_cnt = up_to("ep_attr.tx_ctx_cnt", attr.tx_ctx_cnt, 1)?;
    attr.rx_ctx_cnt = up_to("ep_attr.rx_ctx_cnt", attr.rx_ctx_cnt, 1)?;
    up_to("ep_attr.auth_key_size", attr.auth_key_size, 0).map(drop)
}

pub fn fit_domain(attr: &mut fi_domain_attr, api_version: u32) -> Fit {
    /// Newer than 1.17: the program also keeps control calls apart from the others.
    const CONTROL_UNIFIED: c_int = 3;
    let models: Vec<_> = (FI_THREAD_SAFE..=FI_THREAD_ENDPOINT).collect();
    attr.threading = chosen("domain_attr.threading", attr.threading, FI_THREAD_SAFE, &models, "a threading model")?;
    let (control, data) = (attr.control_progress, attr.data_progress);
    let any = [FI_PROGRESS_AUTO, FI_PROGRESS_MANUAL, CONTROL_UNIFIED];
    attr.control_progress = chosen("domain_attr.control_progress", control, any[0], &any, "a progress model")?;
    attr.data_progress = chosen("domain_attr.data_progress", data, any[1], &any, "a progress model")?;
    let kinds = [FI_AV_MAP, FI_AV_TABLE];
    attr.av_type = chosen("domain_attr.av_type", attr.av_type, FI_AV_TABLE, &kinds, "FI_AV_MAP or FI_AV_TABLE")?;
    attr.resource_mgmt = if attr.resource_mgmt == 0 { FI_RM_ENABLED } else { attr.resource_mgmt };
    attr.mr_mode = match attr.mr_mode {
        FI_MR_BASIC | FI_MR_SCALABLE => attr.mr_mode,
        _ if api_version < version(1, 5) => FI_MR_SCALABLE,
        // Nothing needs it, but only that promise lets a NIC keep the pages.
        offered => offered & FI_MR_ALLOCATED,
    };
    attr.mr_key_size = up_to("domain_attr.mr_key_size", attr.mr_key_size, 8)?;
    attr.cq_data_size = up_to("domain_attr.cq_data_size", attr.cq_data_size, 8)?;
    attr.mr_iov_limit = up_to("domain_attr.mr_iov_limit", attr.mr_iov_limit, 1)?;
    attr.max_ep_tx_ctx = up_to("domain_attr.max_ep_tx_ctx", attr.max_ep_tx_ctx, 1)?;
    attr.max_ep_rx_ctx = up_to("domain_attr.max_ep_rx_ctx", attr.max_ep_rx_ctx, 1)?;
    up_to("domain_attr.max_ep_stx_ctx", attr.max_ep_stx_ctx, 0)?;
    up_to("domain_attr.max_ep_srx_ctx", attr.max_ep_srx_ctx, 0)?;
    up_to("domain_attr.auth_key_size", attr.auth_key_size, 0)?;
    let counts = [&mut attr.cq_cnt, &mut attr.ep_cnt, &mut attr.tx_ctx_cnt, &mut attr.rx_ctx_cnt, &mut attr.cntr_cnt];
    counts.into_iter().for_each(|count| *count = OBJECTS.max(*count));
    (attr.caps, attr.mode) = (among("domain_attr.caps", attr.caps, DOMAIN_CAPS)?, 0);
    (attr.mr_cnt, attr.max_err_data, attr.tclass) = (attr.mr_cnt.max(REGIONS), 1024, 0);
    Ok(())
}
