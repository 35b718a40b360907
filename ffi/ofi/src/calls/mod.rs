//! The functions that libfabric calls, one file for each kind of object.
//!
//! # Safety
//!
//! They are all unsafe on the same terms, which are not repeated at each line: the arguments are as libfabric's manual
//! page for the call requires. In particular an object is open and of the kind that the call takes, a buffer is left
//! alone until its operation ends, and the domain's threading model is kept.

#![allow(unsafe_op_in_unsafe_fn)]

mod atomic;
mod av;
mod boundary;
mod call;
mod counter;
mod cq;
mod endpoint;
mod eq;
mod fabric;
mod getinfo;
mod handles;
mod message;
mod mr;
mod object;
mod rma;
mod tagged;

use crate::{abi::*, host, info};

pub fn provider() -> *mut fi_provider {
    extern "C" fn cleanup() {}
    let number = |digits: &str| digits.parse().unwrap_or(0);
    host::register(|fi_version| fi_provider {
        version: version(number(env!("CARGO_PKG_VERSION_MAJOR")), number(env!("CARGO_PKG_VERSION_MINOR"))),
        // libfabric passes over a provider that is older than the program asks for.
        fi_version,
        context: [0; 4],
        name: info::NAME.as_ptr(),
        getinfo: getinfo::getinfo,
        fabric: fabric::open,
        cleanup,
    })
}
