//! Fabrics and domains. There is one of each by name, and a program may open it many times.

use std::{ffi::c_int, sync::Arc};

use super::{
    atomic, av,
    boundary::{absent, list, required, status, text},
    counter, cq, endpoint, eq,
    getinfo::copy_or_zeros,
    handles::OpenDomain,
    mr,
    object::{Fabric, Object, check_unused, closing_with},
};
use crate::{abi::*, background::Background, domain::Domain, errno::refuse, info::check_name, state::State};

static FABRIC: fi_ops = closing_with(close_fabric);
static FABRIC_CALLS: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: open_domain,
    passive_ep: absent,
    eq_open: eq::open,
    wait_open: absent,
    trywait,
    domain2: absent,
};

static DOMAIN: fi_ops = fi_ops { bind: bind_domain, control: mr::map_keys, ..closing_with(close_domain) };
static DOMAIN_CALLS: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: av::open,
    cq_open: cq::open,
    endpoint: endpoint::open,
    scalable_ep: absent,
    cntr_open: counter::open,
    poll_open: absent,
    stx_ctx: absent,
    srx_ctx: absent,
    query_atomic: atomic::query,
    query_collective: absent,
    endpoint2: absent,
};

pub unsafe extern "C" fn open(attr: *mut fi_fabric_attr, out: *mut Fid, context: Context) -> c_int {
    status(|| {
        let attr = required(attr, "attr")?;
        check_name("the fabric's name", text(attr.name)).map_err(|why| refuse(FI_ENODATA, why))?;
        let face = fid_fabric { fid: Fabric::fid(context, &FABRIC), ops: &FABRIC_CALLS, api_version: attr.api_version };
        Fabric(Arc::default()).publish(out, face)
    })
}

unsafe extern "C" fn close_fabric(fid: Fid) -> c_int {
    status(|| check_unused(&Fabric::of(fid).0, "fabric").map(|()| drop(Fabric::destroy(fid))))
}

unsafe extern "C" fn trywait(_: Fid, fids: *const Fid, count: c_int) -> c_int {
    status(|| {
        list(fids, count.max(0) as usize).iter().try_for_each(|&fid| match required(fid, "fids")?.fclass {
            FI_CLASS_CQ => cq::trywait(fid),
            FI_CLASS_CNTR => counter::trywait(fid),
            FI_CLASS_EQ => eq::trywait(fid),
            _ => Err(refuse(FI_EINVAL, "fi_trywait takes queues and counters")),
        })
    })
}

unsafe extern "C" fn open_domain(fabric: Fid, info: *mut fi_info, out: *mut Fid, context: Context) -> c_int {
    status(|| {
        let attr = copy_or_zeros(required(info, "info")?.domain_attr);
        check_name("the domain's name", text(attr.name)).map_err(|why| refuse(FI_EINVAL, why))?;
        let (state, api_version) = (State::new(attr.mr_mode), (*fabric.cast::<fid_fabric>()).api_version);
        let is_auto = attr.data_progress == FI_PROGRESS_AUTO;
        let domain = Arc::new(Domain::new(state, is_auto || attr.threading != FI_THREAD_DOMAIN, api_version));
        let background = is_auto.then(Background::default);
        let face = fid_domain { fid: OpenDomain::fid(context, &DOMAIN), ops: &DOMAIN_CALLS, mr: &mr::CALLS };
        OpenDomain { domain, background, event_queue: eq::Binding::default(), _fabric: Fabric::of(fabric).clone() }
            .publish(out, face)
    })
}

/// An event queue may be bound, and gets nothing, as every control call has ended when it returns.
unsafe extern "C" fn bind_domain(fid: Fid, other: Fid, flags: u64) -> c_int {
    status(|| match (required(other, "bfid")?.fclass, flags) {
        (FI_CLASS_EQ, 0) => OpenDomain::of(fid).event_queue.bind(other),
        _ => Err(refuse(FI_ENOSYS, "a domain can only be bound to an event queue, with no flags")),
    })
}

unsafe extern "C" fn close_domain(fid: Fid) -> c_int {
    status(|| check_unused(&OpenDomain::of(fid).domain, "domain").map(|()| drop(OpenDomain::destroy(fid))))
}
