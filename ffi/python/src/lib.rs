//! `nearwire._native`, on which the Python package in `../nearwire` is built. `docs/python.md` is its manual.
//!
//! 1. A thread lets go of the GIL before it takes an endpoint's lock, and nothing under that lock takes the GIL. So the
//!    two cannot deadlock, and no finaliser runs inside the engine. What the engine drops, PyO3 releases later.
//! 2. An operation holds an export of each buffer that it uses, so Python can neither free nor resize that.
//! 3. A forked child leaves all that it has inherited alone, as a thread that it lacks may have held any lock.
//!
//! | module | job |
//! |---|---|
//! | `endpoint` | The calls, each written once for the blocking endpoint and for asyncio's |
//! | `front`, `future`, `request` | The three ways to wait for a call: blocked, in a task, or later |
//! | `pieces`, `gate` | Long copies that let asyncio's loop run, and the order among its receives |
//! | `life`, `promise`, `process`, `callback`, `log` | Closing, exit and fork, and the way to `logging` |
//! | `call`, `claim`, `group`, `job`, `region` | The objects that those calls give |
//! | `memory`, `dlpack`, `buffer` | Python's memory as nearwire's, and the reverse |
//! | `arguments`, `collective`, `values`, `error` | Conversions |

mod arguments;
mod buffer;
mod call;
mod callback;
mod claim;
mod collective;
mod dlpack;
mod endpoint;
mod error;
mod front;
mod future;
mod gate;
mod group;
mod job;
mod life;
mod log;
mod memory;
mod pieces;
mod process;
mod promise;
mod region;
mod request;
mod values;

use nearwire::internals::lock;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "it is Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    use crate::{
        buffer::{Buffer, as_writable},
        call::Call,
        claim::Claim,
        endpoint::Endpoint,
        future::{Doorbell, Future},
        group::Group,
        job::Joining,
        log::next_records,
        process::{begin_process, close_all, has_endpoints},
        region::{OwnRegion, PeersRegion},
        request::{Request, wait_any},
        values::{Address, Event, Filter, Peer, Route, Status, Tag},
    };
}
