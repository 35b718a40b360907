//! A queue for the hot path.
//!
//! `VecDeque::push_back` is not inlined, so its argument is built on the stack and then copied with wider loads, each of
//! which stalls until the stores under it have left the core.

pub(super) struct Fifo<T> {
    /// Empty, or a power of two long.
    items: Box<[T]>,
    front: usize,
    back: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { items: Box::default(), front: 0, back: 0 }
    }
}

impl<T: Copy + Default> Fifo<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.front == self.back
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) {
        if self.is_full() {
            self.grow();
        }
        self.push_within(item);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<&T> {
        if self.is_empty() {
            return None;
        }
        self.front += 1;
        Some(&self.items[(self.front - 1) & (self.items.len() - 1)])
    }

    pub fn len(&self) -> usize {
        self.back - self.front
    }

    #[inline(always)]
    pub fn first(&self) -> Option<&T> {
        self.items.get(self.front & self.items.len().wrapping_sub(1)).filter(|_| !self.is_empty())
    }

    pub fn find_from_last(&mut self, test: impl Fn(&T) -> bool) -> Option<&mut T> {
        let mask = self.items.len().wrapping_sub(1);
        let place = (self.front..self.back).rev().find(|place| test(&self.items[place & mask]))?;
        Some(&mut self.items[place & mask])
    }

    /// Removes the last item if `take` says so.
    #[inline(always)]
    pub fn pop_last_if(&mut self, take: impl FnOnce(&T) -> bool) {
        if !self.is_empty() && take(&self.items[(self.back - 1) & (self.items.len() - 1)]) {
            self.back -= 1;
        }
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.back - self.front == self.items.len()
    }

    /// The queue must not be full.
    #[inline(always)]
    pub fn push_within(&mut self, item: T) {
        if let Some(place) = self.items.get_mut(self.back & self.items.len().wrapping_sub(1)) {
            *place = item;
            self.back += 1;
        }
    }

    /// Removes the first item if `take` says so.
    #[inline(always)]
    pub fn pop_if(&mut self, take: impl FnOnce(&T) -> bool) -> bool {
        let front = self.front;
        let is_taken = front != self.back && self.items.get(front & self.items.len().wrapping_sub(1)).is_some_and(take);
        if is_taken {
            self.front = front + 1;
        }
        is_taken
    }

    #[cold]
    fn grow(&mut self) {
        let len = self.items.len();
        let mut items: Vec<T> = std::iter::from_fn(|| self.pop().copied()).collect();
        items.resize((2 * len).max(16), T::default());
        *self = Self { items: items.into(), front: 0, back: len };
    }
}
