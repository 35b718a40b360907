//! Who holds which buffer. It is in the owner's private memory, so no reader can make the pool forget another's loan.

use foldhash::HashMap;

use super::{
    SharedBuffer,
    returns::{LOANS_PER_WORD, ReturnWord, Returns, WORDS},
};
use crate::Peer;

#[derive(Default)]
pub(super) struct Ledger {
    readers: Vec<Reader>,
    /// By peer index, the place in `readers`.
    places: HashMap<u32, usize>,
    /// The reader that last had something to give back. The next search starts there.
    pub cursor: usize,
}

pub(super) struct Reader {
    peer: Peer,
    returns: Returns,
    /// A bit for each loan that is out.
    out: [u64; WORDS],
    /// By the loans' numbers.
    buffers: Vec<Option<SharedBuffer>>,
}

impl Ledger {
    pub fn add(&mut self, peer: Peer, returns: Returns) {
        self.places.insert(peer.id().index, self.readers.len());
        self.readers.push(Reader { peer, returns, out: [0; WORDS], buffers: Vec::new() });
    }

    #[inline]
    pub fn reader(&mut self, index: u32) -> Option<&mut Reader> {
        self.places.get(&index).map(|&place| &mut self.readers[place])
    }

    #[inline]
    pub fn readers(&mut self) -> &mut [Reader] {
        &mut self.readers
    }

    pub fn pop(&mut self) -> Option<Reader> {
        self.remove(self.readers.last()?.index())
    }

    pub fn remove(&mut self, index: u32) -> Option<Reader> {
        let place = self.places.remove(&index)?;
        let reader = self.readers.swap_remove(place);
        self.places.extend(self.readers.get(place).map(|moved| (moved.index(), place)));
        Some(reader)
    }
}

impl Reader {
    /// Gives the loan's number. `None` if the reader holds as many as it may.
    #[inline]
    pub fn lend(&mut self, buffer: &SharedBuffer) -> Option<usize> {
        let word = self.out.iter().position(|out| (out.trailing_ones() as usize) < LOANS_PER_WORD)?;
        let bit = self.out[word].trailing_ones() as usize;
        let loan = word * LOANS_PER_WORD + bit;
        self.out[word] |= 1 << bit;
        self.buffers.resize(self.buffers.len().max(loan + 1), None);
        self.buffers[loan] = Some(buffer.clone());
        self.peer.0.traffic.bytes_lent.add(buffer.len());
        Some(loan)
    }

    /// Ends a loan, unless that is not out.
    #[inline]
    pub fn recall(&mut self, loan: usize) -> Option<SharedBuffer> {
        let buffer = self.buffers.get_mut(loan)?.take()?;
        self.out[loan / LOANS_PER_WORD] &= !(1 << (loan % LOANS_PER_WORD));
        self.peer.0.traffic.bytes_lent.sub(buffer.len());
        Some(buffer)
    }

    /// Ends the loans that have come back. True if there were any. If `is_wanted`, the next will ring the doorbell.
    #[inline]
    pub fn collect(&mut self, is_wanted: bool) -> bool {
        self.collect_with(is_wanted, drop)
    }

    /// As [`collect`](Self::collect), and gives each buffer to `take`.
    #[inline]
    pub fn collect_with(&mut self, is_wanted: bool, mut take: impl FnMut(SharedBuffer)) -> bool {
        let mut has_any = false;
        for word in 0..self.buffers.len().div_ceil(LOANS_PER_WORD) {
            if self.out[word] != 0 {
                let mut back = self.returns.word(word).collect(is_wanted) & self.out[word];
                has_any |= back != 0;
                while back != 0 {
                    self.recall(word * LOANS_PER_WORD + back.trailing_zeros() as usize).into_iter().for_each(&mut take);
                    back &= back - 1;
                }
            }
        }
        has_any
    }

    pub fn index(&self) -> u32 {
        self.peer.id().index
    }

    pub fn bytes_held(&self) -> u64 {
        self.peer.0.traffic.bytes_lent.get()
    }

    /// Ends every loan, and gives the buffers.
    pub fn recall_all(&mut self) -> Vec<SharedBuffer> {
        (0..self.buffers.len()).filter_map(|loan| self.recall(loan)).collect()
    }
}
