//! Fetching a region's file from its owner's connection manager, on a connection of its own.
//!
//! Each side shows the token that it gave when the two linked. If anything fails, the opener asks by a message instead.

use std::{fs::File, os::fd::AsFd, rc::Rc, sync::Arc};

use super::{
    claims::ConnectionState, context::Context, control::ControlConnection, listeners::LocalName, messages::Report,
    reactor::Backoff,
};
use crate::{
    PeerId, View,
    address::Identity,
    memory::PeersFile,
    sys::Moment,
    wire::{
        rma::Description,
        setup::{Setup, Token},
    },
};

pub(super) async fn run(context: Rc<Context>, peer: PeerId, owner: Identity, key: u64) {
    let region = fetch(&context, owner, key).await;
    context.common.reports.post(Report::Fetched { peer, region });
}

async fn fetch(context: &Context, owner: Identity, key: u64) -> Option<(Description, Arc<View>)> {
    let (socket, deadline) =
        (LocalName::Endpoint(owner).connect().ok()?, Moment::now() + context.common.config.timeout);
    let mut control = ControlConnection::new(&context.reactor, socket, true, String::new(), deadline).ok()?;
    let request = Setup::Fetch { identity: context.common.identity, token: context.token_for(owner)?, key };
    control.send(&request).await.ok()?;
    let Setup::Region { token, description } = control.receive().await.ok()? else { return None };
    let description = Description::decode(&description).filter(|_| context.claims.has_token(owner, token))?;
    let file = PeersFile::map(File::from(control.descriptor.take()?.ok()?), description.len).ok()?;
    let view = View::of_peers_file(file, description.len, description.access).ok()?;
    Some((description, Arc::new(view)))
}

/// Hangs up if there is no such file. An error is worded to follow the name of a stranger.
pub(super) async fn serve(
    context: &Context,
    control: &mut ControlConnection<'_>,
    (opener, token): (Identity, Token),
    key: u64,
) -> Result<(), String> {
    // A dialler has its link before the listener has read that.
    let mut backoff = Backoff::new();
    while context.claims.state(opener) == Some(ConnectionState::Accepting) && !control.deadline.has_passed() {
        backoff.wait(&context.reactor).await;
    }
    if control.credentials.is_none() || !context.claims.has_token(opener, token) {
        return Err("asked for a region, and has no link".into());
    }
    let found = context.common.catalogue.hand_out(key, opener, |peer| context.claims.state(peer).is_some());
    if let Some(((description, file), token)) =
        found.filter(|(_, file)| file.file().is_intact()).zip(context.token_for(opener))
    {
        let answer = Setup::Region { token, description: description.encode() };
        let _ = control.send_with(&answer, Some(file.file().as_fd())).await;
    }
    Ok(())
}
