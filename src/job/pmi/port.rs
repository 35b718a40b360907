//! A launcher that passes on no socket, as `mpiexec -pmi-port` does. The rank dials it, and is told its rank.

use std::{
    io,
    net::{TcpStream, ToSocketAddrs},
    os::fd::{IntoRawFd, RawFd},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use super::{USED, second_use, wire::Wire};
use crate::{
    Error, ErrorKind, Result,
    job::launcher::{Member, PmiPort},
    sys::{Moment, descriptor::above_standard_streams, limits},
};

/// The rank and size, and a socket that stands for an inherited one. It is never closed, because the launcher would then kill a
/// rank that has failed before that could say why.
pub(in crate::job) fn dial(PmiPort { place, id }: &PmiPort, timeout: Duration) -> Result<(Member, RawFd)> {
    if USED.load(Relaxed) {
        return Err(second_use());
    }
    let socket = connect(place, timeout).and_then(|socket| above_standard_streams(socket.into())).map_err(|cause| {
        let message = format!(
            "cannot reach the launcher at {place}, which PMI_PORT names: {}. NEARWIRE_RANK, NEARWIRE_SIZE, \
             NEARWIRE_ROOT and NEARWIRE_KEY let the ranks meet without it",
            limits::explain(&cause)
        );
        Error::new(ErrorKind::Unreachable, message).caused_by(&cause)
    })?;
    let descriptor = socket.into_raw_fd();
    let (mut wire, deadline) = (Wire::open(descriptor)?, Moment::now() + timeout);
    wire.call(&format!("initack pmiid={id}"), "initack", deadline)?.success()?;
    let size = wire.receive("set", deadline)?.field("size")?;
    let rank = wire.receive("set", deadline)?.field("rank")?;
    // The last setting says whether to debug.
    wire.receive("set", deadline)?;
    let member = Member::new(rank, size).map_err(|error| error.said_of("the launcher at PMI_PORT is wrong:"))?;
    Ok((member, descriptor))
}

fn connect(place: &str, timeout: Duration) -> io::Result<TcpStream> {
    let addresses: Vec<_> = place.to_socket_addrs()?.collect();
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in &addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, timeout / addresses.len() as u32));
    }
    outcome
}
