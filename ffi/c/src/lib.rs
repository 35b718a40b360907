//! libnearwire, the C ABI. `make header` generates include/nearwire.h from these files, comments included.
//!
//! Each exported function checks its arguments, runs under the panic guard, and calls the public Rust API. Its comment
//! says who owns what and which threads may call it. The rules for all of them head the header, in cbindgen.toml.

#![allow(non_camel_case_types)]

#[cfg(panic = "abort")]
compile_error!("a panic must become NW_ERR_INTERNAL, not end the host program: build with panic = \"unwind\"");

// What is exported. The header has this order, which the blank lines keep rustfmt from sorting.
mod version;

mod error;

mod log;

mod config;

mod address;

mod ids;

mod endpoint;

mod connect;

mod status;

mod send;

mod receive;

mod probe;

mod completion;

mod shared;

mod call;

mod serve;

mod events;

mod report;

mod job;

mod region;

mod one_sided;

mod number;

mod atomic;

mod group;

mod collective;

mod buffer;

// What those are made of.
mod args;
mod direct;
mod fork;
mod growing;
mod handles;
mod malloc;
mod request;
mod state;
mod tables;
