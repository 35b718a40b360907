//! The last step of a deadline, for bindings that build their blocking calls on the raw ones.

use super::raw::{OpId, Raw};

impl Raw<'_> {
    /// Ends an operation that [`cancel`](Self::cancel) has not withdrawn, by giving up the link to its peer.
    ///
    /// All that peer's operations then fail with [`Abandoned`](crate::ErrorKind::Abandoned). A blocking call does this
    /// one second after its deadline. It does nothing to an operation that has ended.
    pub fn abandon(&mut self, operation: OpId) {
        if !self.0.birth.is_inherited() && self.0.proto.ops.reports_to_queue(operation) {
            self.0.give_up_link_of(operation);
        }
    }
}
