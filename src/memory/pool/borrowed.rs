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

#[cfg(test)]
mod tests {
    use std::sync::{Weak, atomic::Ordering::Relaxed};

    use super::*;
    use crate::{Access, sys::Mapping};

    #[test]
    fn only_a_loan_that_lies_in_the_file_and_has_a_bit_is_taken() {
        let segment = Arc::new(Mapping::private(4096).unwrap());
        // SAFETY: nothing writes the mapping.
        let view = unsafe { View::of_mapping(Mapping::private(8192).unwrap(), Access::ReadOnly) };
        let file = BorrowedFile::new(view, Returns::new(segment.clone(), 8, Weak::new()));
        for (offset, len, loan) in [(4096, 4097, 0), (8256, 0, 0), (64, u64::MAX, 0), (8, 8, 0), (0, 8, 504)] {
            assert!(file.buffer(offset, len, loan).is_none(), "{len} bytes at {offset}, as loan {loan}");
        }
        let words = || {
            Vec::from_iter((0..128).step_by(8).map(|at| (at, segment.word(at).load(Relaxed))).filter(|it| it.1 != 0))
        };
        let held = [file.buffer(4096, 4096, 503).unwrap(), file.buffer(8192, 0, 64).unwrap()];
        assert_eq!(words(), []);
        drop(held);
        assert_eq!(words(), [(24, 1 << 1), (120, 1 << 62)]);
    }
}
