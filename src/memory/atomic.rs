//! Atomic operations on numbers in a region. A CPU does them all, as a NIC's atomics are seldom atomic against a CPU's.

use std::sync::atomic::{
    AtomicU8, AtomicU16, AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, SeqCst},
    fence,
};

use super::Need;
use crate::{
    Error, Result,
    buffer::{Room, Span},
};

/// What an atomic operation does to a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AtomicOp {
    /// Leaves it as it is, and ignores the operand. It works on a read-only region.
    Load,
    /// Replaces it.
    Swap,
    /// Replaces it if it has the same bits as an expected number.
    CompareSwap,
    /// Adds to it. Integers wrap around.
    Add,
    /// Keeps the lesser. A NaN loses to any number.
    Min,
    /// Keeps the greater. A NaN loses to any number.
    Max,
    /// Bitwise and, for integers.
    And,
    /// Bitwise or, for integers.
    Or,
    /// Bitwise exclusive or, for integers.
    Xor,
}

impl AtomicOp {
    /// In the order of their numbers on the wire.
    pub(crate) const ALL: [Self; 9] = {
        use AtomicOp::*;
        [Load, Swap, CompareSwap, Add, Min, Max, And, Or, Xor]
    };
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

/// A number that regions can hold and atomics can work on.
pub trait Scalar: sealed::Sealed + Copy + Default + Send + Sync + 'static {
    /// The type as a value.
    const KIND: ScalarKind;
}

macro_rules! scalars {
    ($($kind:ident $type:ident $plus:path),*) => {
        /// The type of a [`Scalar`], for the [raw calls](crate::raw).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ScalarKind {
            $(#[doc = concat!("[`", stringify!($type), "`]")] $kind),*
        }

        impl ScalarKind {
            /// In the order of their numbers on the wire.
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];

            /// The size of one number, in bytes.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$kind => size_of::<$type>()),*
                }
            }

            /// The sum, the lesser or the greater. Numbers are given by their bits, in the low end of a word.
            fn calculate(self, op: AtomicOp, old: u64, operand: u64) -> u64 {
                match self {$(
                    Self::$kind => {
                        let number = |bits: u64| $type::from_le_bytes(std::array::from_fn(|at| bits.to_le_bytes()[at]));
                        let (old, operand) = (number(old), number(operand));
                        let new = match op {
                            AtomicOp::Min => old.min(operand),
                            AtomicOp::Max => old.max(operand),
                            _ => $plus(old, operand),
                        };
                        bits_of(&new.to_le_bytes())
                    }
                )*}
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Scalar for $type {
                const KIND: ScalarKind = ScalarKind::$kind;
            }
        )*
    };
}

scalars!(
    I8 i8 i8::wrapping_add, U8 u8 u8::wrapping_add, I16 i16 i16::wrapping_add, U16 u16 u16::wrapping_add,
    I32 i32 i32::wrapping_add, U32 u32 u32::wrapping_add, I64 i64 i64::wrapping_add, U64 u64 u64::wrapping_add,
    F32 f32 std::ops::Add::add, F64 f64 std::ops::Add::add
);

fn bits_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// An operation and a type that go together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Update {
    pub op: AtomicOp,
    pub kind: ScalarKind,
}

impl Update {
    pub fn new(op: AtomicOp, kind: ScalarKind) -> Result<Self> {
        if matches!(op, AtomicOp::And | AtomicOp::Or | AtomicOp::Xor)
            && matches!(kind, ScalarKind::F32 | ScalarKind::F64)
        {
            return Err(Error::invalid("a bitwise atomic takes integers, not floating-point numbers"));
        }
        Ok(Self { op, kind })
    }

    /// For the calls that have no place for an expected number.
    pub fn without_comparison<T: Scalar>(op: AtomicOp) -> Result<Self> {
        if op == AtomicOp::CompareSwap {
            return Err(Error::invalid("AtomicOp::CompareSwap needs an expected number: call compare_swap"));
        }
        Self::new(op, T::KIND)
    }

    pub fn comparison<T: Scalar>() -> Self {
        Self { op: AtomicOp::CompareSwap, kind: T::KIND }
    }

    /// The bytes that `arguments` bytes of arguments work on. Arguments are the operands, and then for a comparison
    /// the expected numbers.
    pub fn target_len(self, arguments: usize) -> usize {
        if self.op == AtomicOp::CompareSwap { arguments / 2 } else { arguments }
    }

    pub fn is_whole(self, arguments: usize) -> bool {
        arguments.is_multiple_of(self.kind.size() * if self.op == AtomicOp::CompareSwap { 2 } else { 1 })
    }

    pub fn need(self, offset: u64, arguments: usize) -> Need {
        let need = Need::bytes(offset, self.target_len(arguments), self.op != AtomicOp::Load);
        Need { alignment: self.kind.size() as u64, ..need }
    }

    /// Updates each number from `start` on, and replaces each operand with the number that was there.
    ///
    /// # Safety
    /// [`target_len`](Self::target_len) bytes at `start` must be readable, and unless this is a load, writable. No
    /// Rust reference to plain data may cover them.
    pub unsafe fn apply(self, start: *mut u8, arguments: &mut [u8]) {
        let size = self.kind.size();
        let (operands, expected) = arguments.split_at_mut(self.target_len(arguments.len()));
        for (place, operand) in operands.chunks_exact_mut(size).enumerate() {
            let expected = expected.get(place * size..(place + 1) * size).map_or(0, bits_of);
            // SAFETY: the number is within the range.
            let old = unsafe { self.apply_one(start.wrapping_add(place * size), bits_of(operand), expected) };
            operand.copy_from_slice(&old.to_le_bytes()[..size]);
        }
        // The next access must not be seen first. On x86-64 a locked instruction has seen to that.
        fence(if cfg!(target_arch = "x86_64") { Acquire } else { SeqCst });
    }

    /// `None` if the number stays as it is.
    fn next(self, old: u64, operand: u64, expected: u64) -> Option<u64> {
        match self.op {
            AtomicOp::Load => None,
            AtomicOp::Swap => Some(operand),
            AtomicOp::CompareSwap => (old == expected).then_some(operand),
            AtomicOp::And => Some(old & operand),
            AtomicOp::Or => Some(old | operand),
            AtomicOp::Xor => Some(old ^ operand),
            AtomicOp::Add | AtomicOp::Min | AtomicOp::Max => Some(self.kind.calculate(self.op, old, operand)),
        }
    }

    /// # Safety
    /// As for [`apply`](Self::apply), for one number.
    unsafe fn apply_one(self, place: *mut u8, operand: u64, expected: u64) -> u64 {
        macro_rules! as_word {
            ($atomic:ident, $word:ident) => {{
                let next = |old: $word| self.next(old.into(), operand, expected).map(|new| new as $word);
                let place = place.cast::<$word>();
                let old = if place.is_aligned() {
                    // SAFETY: the word is aligned and the caller vouches for it. A load is relaxed, as read-only pages
                    // require.
                    let word = unsafe { $atomic::from_ptr(place) };
                    word.fetch_update(SeqCst, Relaxed, next).unwrap_or_else(|old| old)
                } else {
                    // Only exposed memory has such numbers, and its endpoint serves one access at a time. A view on
                    // another thread may still race with that, so the bytes are copied as any others of a region.
                    let (place, mut bytes) = (place.cast::<u8>(), [0; size_of::<$word>()]);
                    // SAFETY: the caller vouches for the word.
                    Room::from(&mut bytes[..]).fill(unsafe { Span::new(place, size_of::<$word>()) });
                    let old = $word::from_ne_bytes(bytes);
                    if let Some(new) = next(old) {
                        // SAFETY: as above, and this is not a load, so the word is writable.
                        unsafe { Room::new(place, size_of::<$word>()) }.fill(new.to_ne_bytes()[..].into());
                    }
                    old
                };
                u64::from(old)
            }};
        }
        match self.kind.size() {
            1 => as_word!(AtomicU8, u8),
            2 => as_word!(AtomicU16, u16),
            4 => as_word!(AtomicU32, u32),
            _ => as_word!(AtomicU64, u64),
        }
    }
}

pub(crate) fn as_bytes<T: Scalar>(numbers: &[T]) -> &[u8] {
    bytemuck::cast_slice(numbers)
}

pub(crate) fn as_bytes_mut<T: Scalar>(numbers: &mut [T]) -> &mut [u8] {
    bytemuck::cast_slice_mut(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misaligned_number_is_updated_as_an_aligned_one_is() {
        for (&kind, op) in ScalarKind::ALL.iter().flat_map(|kind| AtomicOp::ALL.map(|op| (kind, op))) {
            let Ok(update) = Update::new(op, kind) else { continue };
            let size = kind.size();
            let outcome_at = |offset: usize| {
                let mut words = [u64::from_ne_bytes([0x35; 8]); 3];
                // The operand, and for a comparison the number that is there.
                let mut arguments = vec![0x1c; size];
                arguments.extend(vec![0x35; if op == AtomicOp::CompareSwap { size } else { 0 }]);
                let bytes = as_bytes_mut(&mut words);
                // SAFETY: the number is within the words, which nothing else uses meanwhile.
                unsafe { update.apply(bytes.as_mut_ptr().add(offset), &mut arguments) };
                bytes.rotate_left(offset);
                (words, arguments)
            };
            (1..8).for_each(|offset| assert_eq!(outcome_at(offset), outcome_at(0), "{op:?} of {kind:?} at {offset}"));
        }
    }
}
