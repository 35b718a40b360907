//! Ways into private code for the command, the bindings, the fuzz targets and the benchmarks, which are crates of their
//! own. Not part of the API.

#[cfg(feature = "internals")]
pub mod bench;
pub mod cgroup;
#[cfg(any(test, feature = "internals"))]
pub mod fuzz;
pub mod libfabric;
pub mod log;
pub mod settings;

pub use crate::{
    api::binding,
    lock::lock,
    log::printable,
    sys::host::spawn_without_signals,
    sys::{headroom::available_memory, verbs::locked_memory_limit},
    transport::verbs::report::rdma_devices,
};

/// The wait loop, for the libfabric provider, which waits on several endpoints at once.
pub mod wait {
    pub use crate::{
        engine::wait::{Stop, Waiter, wait},
        sys::{
            clock::Moment,
            descriptor::above_standard_streams,
            poller::{Doorbell, sleep_on},
        },
    };
}
