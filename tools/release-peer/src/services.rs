//! What today's side does with features that release 1 lacks, and how that looks to release 1.

use nearwire::{Endpoint, ErrorKind, Result};

use crate::{PATIENCE, assert_fails, side::Side};

/// Too long to be eager.
const LONG: usize = 2 << 20;

#[cfg(feature = "today")]
pub fn play(side: &mut Side) -> Result<()> {
    let peer = side.peer.id();
    let error = side.timed().call(peer, 1, "").expect_err("release 1 has no calls");
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("release 1"), "{error}");
    assert_fails(side.timed().notify(peer, 1, ""), ErrorKind::Unsupported);
    let own = side.endpoint.connect(&side.endpoint.address().clone())?;
    let group = side.endpoint.group([own.id(), peer])?;
    let error = side.timed().collective(group.barrier()).expect_err("release 1 has no collectives");
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("release 1"), "{error}");

    let message = side.timed().claim(peer, 1)?;
    assert_eq!(message.status().len(), LONG);
    side.endpoint.decline(message)?;
    side.take(2, 8)?;

    for (tag, len) in [(5, 100), (6, LONG)] {
        let mut buffer = side.timed().take_buffer(len)?;
        buffer.copy_from_slice(crate::pattern::of(tag, len));
        side.timed().send_buffer(peer, tag, &buffer.freeze())?;
        crate::pattern::check(tag, len, &side.timed().recv_buffer(peer, tag)?.0);
    }

    let mut server = Endpoint::open()?;
    side.trade(server.address());
    let client = server.within(PATIENCE).recv(nearwire::Source::Any, 3, &mut [])?.source();
    server.disconnect(client, "a reason that release 1 cannot read")?;
    side.meet();
    Ok(())
}

#[cfg(not(feature = "today"))]
pub fn play(side: &mut Side) -> Result<()> {
    assert_fails(side.give(1, LONG), ErrorKind::Closed);
    side.give(2, 8)?;

    for (tag, len) in [(5, 100), (6, LONG)] {
        side.take(tag, len)?;
        side.give(tag, len)?;
    }

    let mut client = Endpoint::open()?;
    let server = client.connect(&side.trade("").parse()?)?;
    client.within(PATIENCE).send(&server, 3, &[])?;
    assert_fails(client.within(PATIENCE).recv(&server, 4, &mut []), ErrorKind::Closed);
    side.meet();
    Ok(())
}
