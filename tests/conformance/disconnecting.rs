//! Disconnecting a peer, and connecting again.
