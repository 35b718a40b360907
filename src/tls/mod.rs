//! TLS 1.3 from rustls, with no socket: an endpoint's credentials, and each connection's session.
//!
//! With no certificates, a listener has a key of its own that nobody checks. The handshake's proofs then cover the
//! session's [binding](Session::binding), which is what keeps others from standing between the two sides.

mod credentials;
mod explain;
mod files;
pub(crate) mod names;
pub(crate) mod records;
mod revocations;
mod session;
mod verifier;

pub(crate) use credentials::Credentials;
pub(crate) use session::Session;
