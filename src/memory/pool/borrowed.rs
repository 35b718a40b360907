//! A peer's pool, as its reader has it.

use std::sync::Arc;

use super::{
    SharedBuffer,
    buffer::ALIGNMENT,
    returns::{MOST_LOANS, Returns},
};
use crate::View;

/// One of the pool's files, mapped read-only. Each buffer in it keeps it mapped.
pub(crate) struct BorrowedFile {
    view: View,
    returns: Returns,
}

/// Dropping it gives the loan back.
pub(super) struct Borrowed {
    file: Arc<BorrowedFile>,
    loan: usize,
}

impl BorrowedFile {
    pub fn new(view: View, returns: Returns) -> Arc<Self> {
        Arc::new(Self { view, returns })
    }

    /// `None` if no buffer can lie there, or have that number.
    #[inline]
    pub fn buffer(self: &Arc<Self>, offset: u64, len: u64, loan: u64) -> Option<SharedBuffer> {
        let is_inside = offset.checked_add(len)? <= self.view.len() as u64;
        (is_inside && offset.is_multiple_of(ALIGNMENT as u64) && loan < MOST_LOANS as u64).then(|| {
            self.returns.prepare(loan as usize);
            let loan = Borrowed { file: self.clone(), loan: loan as usize };
            // SAFETY: the range is in a mapping of a file that cannot shrink. The lender writes none of it until the
            // loan comes back, and never if the link ends first. That trusts its process, as `docs/security.md` says.
            unsafe { SharedBuffer::borrowed(self.view.as_ptr().add(offset as usize), len as usize, loan) }
        })
    }
}

impl Drop for Borrowed {
    #[inline]
    fn drop(&mut self) {
        self.file.returns.give_back(self.loan);
    }
}
