//! Endpoints: opening, binding, options and closing.

use std::{
    ffi::{c_int, c_void},
    sync::Arc,
};

use nearwire::Config;

use super::{
    atomic,
    av::{self, Av},
    boundary::{absent, give, list, posted, required, status},
    counter::{self, Cntr},
    cq::{self, Cq},
    eq,
    getinfo::copy_or_zeros,
    handles::{Ep, OpenDomain},
    message,
    object::{Member, Object, closing_with},
    rma, tagged,
};
use crate::{
    abi::*,
    errno::{Errno, check_flags, refuse},
    host,
    info::{self, Location, MAX_MESSAGE, RECEIVE_FLAGS, TRANSMIT_FLAGS},
    state::{Atomic, INJECT_SIZE, Port},
};

static OBJECT: fi_ops = fi_ops { bind, control, ..closing_with(close) };
static CALLS: fi_ops_ep = fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel,
    getopt,
    setopt,
    tx_ctx: absent,
    rx_ctx: absent,
    rx_size_left: absent,
    tx_size_left: absent,
};
static CONNECTIONS: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: absent,
    getname,
    getpeer: absent,
    connect: absent,
    listen: absent,
    accept: absent,
    reject: absent,
    shutdown: absent,
    join: absent,
};
static COLLECTIVES: AbsentTable = AbsentTable { size: size_of::<AbsentTable>(), calls: [absent; 31] };

pub unsafe extern "C" fn open(domain: Fid, info: *mut fi_info, out: *mut Fid, context: Context) -> c_int {
    status(|| {
        let info = required(info, "info")?;
        let (mut transmit, mut receive) = (copy_or_zeros(info.tx_attr), copy_or_zeros(info.rx_attr));
        let fitted = info::fit_caps(info.caps).and_then(|caps| {
            info::fit_endpoint(&mut copy_or_zeros(info.ep_attr))?;
            info::fit_transmit(&mut transmit, caps)?;
            info::fit_receive(&mut receive, caps)?;
            Ok((caps, Location::from_bytes(list(info.src_addr.cast(), info.src_addrlen))?))
        });
        let (caps, location) = fitted.map_err(|why| refuse(FI_EINVAL, format_args!("fi_endpoint: {why}")))?;
        let mut port = Port::open(location.apply(Config::from_env()?), caps)?;
        (port.reporter.transmit.defaults, port.reporter.receive.defaults) = (transmit.op_flags, receive.op_flags);
        // MPICH and its kin give puts and sends one endpoint, and ask for this level for the puts alone.
        if transmit.op_flags & FI_DELIVERY_COMPLETE != 0 && caps & (FI_RMA | FI_ATOMIC) != 0 && host::has_mpich() {
            port.reporter.transmit.one_sided_only = FI_DELIVERY_COMPLETE;
        }
        let face = fid_ep {
            fid: Ep::fid(context, &OBJECT),
            ops: &CALLS,
            cm: &CONNECTIONS,
            msg: &message::CALLS,
            rma: &rma::CALLS,
            tagged: &tagged::CALLS,
            atomic: &atomic::CALLS,
            collective: &COLLECTIVES,
        };
        let OpenDomain { background, domain, .. } = OpenDomain::of(domain);
        background.iter().try_for_each(|background| background.start(domain))?;
        let member = Member::new(domain, |state| state.ports.insert(port));
        Ep(member, eq::Binding::default()).publish(out, face)
    })
}

/// Closing may wait for peers, so it is done outside the domain's lock.
unsafe extern "C" fn close(fid: Fid) -> c_int {
    status(|| {
        let Member { domain, index } = Ep::destroy(fid).0;
        domain.with(|state| state.remove_port(index)).close();
        Ok(())
    })
}

unsafe extern "C" fn bind(fid: Fid, other: Fid, flags: u64) -> c_int {
    status(|| {
        let (ep, class) = (Ep::of(fid), required(other, "bfid")?.fclass);
        let member = match class {
            FI_CLASS_AV => &Av::checked(other, &av::OBJECT)?.0,
            FI_CLASS_CQ => &Cq::checked(other, &cq::OBJECT)?.member,
            FI_CLASS_CNTR => &Cntr::checked(other, &counter::OBJECT)?.member,
            FI_CLASS_EQ => return ep.1.bind(other),
            _ => return Err(refuse(FI_ENOSYS, "an endpoint can be bound to address vectors, queues and counters")),
        };
        if !Arc::ptr_eq(&member.domain, &ep.0.domain) {
            return Err(refuse(FI_EDOMAIN, "an endpoint can be bound only to objects of its own domain"));
        }
        ep.with(|port, _| match class {
            FI_CLASS_AV => port.bind_vector(member.index),
            FI_CLASS_CQ => port.bind_queue(member.index, flags),
            _ => port.bind_counter(member.index, flags),
        })
    })
}

unsafe extern "C" fn control(fid: Fid, command: c_int, argument: *mut c_void) -> c_int {
    status(|| {
        Ep::of(fid).with(|port, shared| {
            match command {
                FI_ENABLE => return port.enable(shared),
                FI_GETOPSFLAG | FI_SETOPSFLAG => {}
                _ => return Err(Errno(FI_ENOSYS)),
            }
            let given = *required(argument.cast::<u64>(), "arg")?;
            let (side, allowed) = match given & (FI_SEND | FI_RECV) {
                FI_SEND => (&mut port.reporter.transmit, TRANSMIT_FLAGS),
                FI_RECV => (&mut port.reporter.receive, RECEIVE_FLAGS),
                _ => return Err(refuse(FI_EINVAL, "the flags must have one of FI_TRANSMIT and FI_RECV")),
            };
            if command == FI_GETOPSFLAG {
                argument.cast::<u64>().write(side.defaults);
                return Ok(());
            }
            check_flags(given, allowed | FI_SEND | FI_RECV, "FI_SETOPSFLAG").map(|()| side.defaults = given & allowed)
        })
    })
}

unsafe extern "C" fn cancel(fid: Fid, context: Context) -> isize {
    posted(|| {
        Ep::of(fid).with(|port, shared| port.cancel(shared, context as usize));
        Ok(())
    })
}

unsafe extern "C" fn getopt(fid: Fid, level: c_int, name: c_int, value: *mut usize, len: *mut usize) -> c_int {
    status(|| {
        // The limits come in this order: of messages, tagged messages, RMA and atomics, and then of their injects.
        let answer = match (level, name.wrapping_sub(FI_OPT_MAX_MSG_SIZE)) {
            (FI_OPT_ENDPOINT, _) if name == FI_OPT_MIN_MULTI_RECV => {
                Ep::of(fid).with(|port, _| port.backlog.least_room)
            }
            (FI_OPT_ENDPOINT, 0..=2) => MAX_MESSAGE,
            (FI_OPT_ENDPOINT, 3) => Atomic::MOST_BYTES,
            (FI_OPT_ENDPOINT, 4..=7) => INJECT_SIZE,
            _ => return Err(Errno(FI_ENOPROTOOPT)),
        };
        give(&answer.to_ne_bytes(), value.cast(), len)
    })
}

unsafe extern "C" fn setopt(fid: Fid, level: c_int, name: c_int, value: *const usize, len: usize) -> c_int {
    status(|| match (level, name) {
        (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV) if len == size_of::<usize>() => {
            required(value, "optval").map(|&value| Ep::of(fid).with(|port, _| port.backlog.least_room = value))
        }
        (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV) => Err(refuse(FI_EINVAL, "FI_OPT_MIN_MULTI_RECV is a size_t")),
        _ => Err(Errno(FI_ENOPROTOOPT)),
    })
}

unsafe extern "C" fn getname(fid: Fid, out: *mut u8, len: *mut usize) -> c_int {
    status(|| give(&Ep::of(fid).with(|port, _| port.endpoint.address().to_bytes()), out, len))
}
