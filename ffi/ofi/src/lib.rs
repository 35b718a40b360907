//! A libfabric provider, which puts unmodified MPI libraries on nearwire. `docs/mpi.md` is its manual.
//!
//! It is a translation: matching, routes and flow control stay in the core. Imports point down.
//!
//! | module | job |
//! |---|---|
//! | `calls` | The functions that libfabric calls. They unpack pointers and stop panics |
//! | `info` | What the provider offers, and whether that meets a caller's hints |
//! | `background`, `fork` | The thread of `FI_PROGRESS_AUTO`, and what keeps a fork safe from it |
//! | `domain`, `waiting` | Who may use a domain's state, and how threads wait for it |
//! | `state` | The state itself: endpoints, operations, queues and counters |
//! | `sleep` | Doorbells, by which one thread wakes another |
//! | `host`, `errno` | The libfabric that loaded the provider, its log and its error numbers |
//! | `abi` | libfabric's structs and constants |

mod abi;
mod background;
mod calls;
mod domain;
mod errno;
mod fork;
mod host;
mod info;
mod sleep;
mod state;
mod waiting;

/// The one symbol that libfabric looks for. It gives a `struct fi_provider`, or null if it finds no libfabric that suits.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut std::ffi::c_void {
    std::panic::catch_unwind(calls::provider).unwrap_or_default().cast()
}
