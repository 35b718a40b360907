//! The RDMA route, on Soft-RoCE. These tests add and remove devices, so they run only as root in `tools/rdma-guest`;
//! their ranks run as an ordinary user with 8 MiB of locked memory.

mod endings;
mod failover;
mod fallbacks;
mod rails;
mod regions;
mod rig;
mod sites;
mod transfers;
