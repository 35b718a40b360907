//! Tagged messages between processes.
