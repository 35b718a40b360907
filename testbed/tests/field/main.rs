//! Conditions under which other transports crashed, hung or corrupted data. One module a kind.

mod actor;
mod clean_up;
mod containers;
mod cross_memory;
mod death;
mod ending;
mod few_cores;
mod host_program;
mod interfaces;
mod limits;
mod memory_limit;
mod missing_segment;
mod old_kernels;
mod payload;
mod regions;
mod resets;
mod script;
mod silence;
mod small_shm;
mod socket_closed;
mod strangers;
