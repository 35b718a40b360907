//! Bytes that change on the way, and peers that break the protocol. Each test damages a link between its own ranks.

mod bad_peers;
mod checksums;
mod ranks;
mod segment;
