//! Starting TLS on a new connection, before either side has said anything of itself.
//!
//! The dialler asks with a `Hello` that is blank but for its ticket. So a listener of any release can say why it declines.

use super::{
    context::Context,
    control::{ControlConnection, ControlError},
};
use crate::{
    Config,
    address::Identity,
    proto::handshake::{Protection, Rejection},
    wire::setup::{NEWEST_VERSION, OLDEST_VERSION, Setup, Verdict},
};

/// The kernel keeps a Unix socket private, but does not check certificates.
fn needed(config: &Config, control: &ControlConnection<'_>) -> Protection {
    match config.encrypts() {
        true if config.tls.is_any_set() => Protection::Certified,
        true if control.credentials.is_none() => Protection::Encrypted,
        _ => Protection::None,
    }
}

/// With certificates, the listener's must be valid for `host`.
pub(super) async fn as_dialler(
    context: &Context,
    control: &mut ControlConnection<'_>,
    host: Option<&str>,
) -> Result<(), ControlError> {
    let Some((ticket, tls)) = needed(&context.common.config, control).ticket().zip(context.common.tls.as_ref()) else {
        return Ok(());
    };
    let (oldest, newest) = (OLDEST_VERSION, NEWEST_VERSION);
    // A listener that turns us away may close before this is sent, and its reason is still there to be read.
    let _ = control.send(&Setup::Hello { oldest, newest, identity: Identity([0; 16]), nonce: [0; 16], ticket }).await;
    match control.receive().await? {
        Setup::Accept => control.start_tls(tls.dial(host).map_err(ControlError::Tls)?).await,
        Setup::Reject { verdict: Verdict::Refused, reason } => {
            Err(ControlError::Rejected(Rejection(Verdict::Refused, format!("was asked to encrypt, and {reason}"))))
        }
        Setup::Reject { verdict, reason } => Err(ControlError::Rejected(Rejection(verdict, reason))),
        _ => Err(ControlError::Malformed),
    }
}

/// Gives the dialler's first message once the connection is as safe as it must be, and that message's bytes.
pub(super) async fn as_listener(
    context: &Context,
    control: &mut ControlConnection<'_>,
) -> Result<(Setup, Vec<u8>), ControlError> {
    let first = control.receive_with_bytes().await?;
    let Setup::Hello { ticket, .. } = first.0 else { return Ok(first) };
    let needed = needed(&context.common.config, control);
    needed.admit(ticket).map_err(ControlError::Rejected)?;
    let Some(tls) = context.common.tls.as_ref().filter(|_| needed != Protection::None) else { return Ok(first) };
    control.send(&Setup::Accept).await?;
    control.start_tls(tls.accept().map_err(ControlError::Tls)?).await?;
    control.receive_with_bytes().await
}
