//! A function run as a real child process.

mod channel;
mod entry;
mod handle;
mod spawn;

pub use entry::Test;
pub use handle::Process;
pub use spawn::Spawn;

pub(crate) use entry::command_for;
pub(crate) use spawn::Home;
