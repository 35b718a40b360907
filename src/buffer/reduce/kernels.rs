//! The loops that combine vectors. Each is compiled once for each set of vector instructions, and chosen at run time.

use std::sync::LazyLock;

use super::{
    ElementKind, Reduction,
    numbers::{Bf16, F16, Number},
};
use crate::buffer::{Room, Span};

/// Writes the combination of `len` bytes at the second and third pointers to the first, which may equal the second.
type Kernel = unsafe fn(*mut u8, *const u8, *const u8, usize);

#[derive(Clone, Copy, Debug)]
enum Vectors {
    /// What every CPU of the architecture has: SSE2, or NEON.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Vectors {
    /// Those that this CPU has, the widest first.
    fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl"))
            .then_some(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx2").then_some(Self::Avx2),
            Some(Self::Baseline),
        ]
        .into_iter()
        .flatten()
    }
}

static WIDEST: LazyLock<Vectors> = LazyLock::new(|| Vectors::available().next().unwrap_or(Vectors::Baseline));

trait Operation {
    type Number: Copy;

    fn apply(one: Self::Number, other: Self::Number) -> Self::Number;
}

macro_rules! operations {
    ($($name:ident: $bound:path, $method:ident;)*) => {$(
        struct $name<T>(T);

        impl<T: $bound + Copy> Operation for $name<T> {
            type Number = T;

            #[inline(always)]
            fn apply(one: T, other: T) -> T {
                one.$method(other)
            }
        }
    )*};
}

operations! {
    Sum: Number, sum;
    Product: Number, product;
    Least: Number, least;
    Greatest: Number, greatest;
    And: std::ops::BitAnd<Output = T>, bitand;
    Or: std::ops::BitOr<Output = T>, bitor;
    Xor: std::ops::BitXor<Output = T>, bitxor;
}

/// # Safety
/// `len` bytes must be writable at `to`, and readable at the others. None need be aligned.
#[inline(always)]
unsafe fn combine<O: Operation>(to: *mut u8, one: *const u8, other: *const u8, len: usize) {
    // Without optimisation, `read_unaligned` and a `for` loop would take ten times as long, and most of some tests' time.
    #[repr(C, packed)]
    struct Unaligned<T>(T);
    let [to, one, other] = [to, one.cast_mut(), other.cast_mut()].map(<*mut u8>::cast::<Unaligned<O::Number>>);
    let (mut at, count) = (0, len / size_of::<O::Number>());
    macro_rules! with_operand {
        ($one:expr) => {
            while at < count {
                // SAFETY: the caller vouches for the ranges, and any bytes make a number.
                unsafe { (*to.add(at)).0 = O::apply((*$one.add(at)).0, (*other.add(at)).0) };
                at += 1;
            }
        };
    }
    // The compiler's own test for overlap would send a reduction in place through a loop without vectors.
    if to == one { with_operand!(to) } else { with_operand!(one) }
}

fn kernel<O: Operation>(vectors: Vectors) -> Kernel {
    macro_rules! compiled_for {
        ($features:literal) => {{
            #[target_feature(enable = $features)]
            unsafe fn wide<O: Operation>(to: *mut u8, one: *const u8, other: *const u8, len: usize) {
                // SAFETY: the caller vouches for the ranges.
                unsafe { combine::<O>(to, one, other, len) }
            }
            wide::<O>
        }};
    }
    match vectors {
        Vectors::Baseline => combine::<O>,
        #[cfg(target_arch = "x86_64")]
        Vectors::Avx2 => compiled_for!("avx2"),
        #[cfg(target_arch = "x86_64")]
        Vectors::Avx512 => compiled_for!("avx512bw,avx512dq,avx512vl"),
    }
}

/// Evaluates `$body` with `$T` as the type that `$kind` names, and `$Wrapping` as one with the same sums and products.
macro_rules! with_type {
    ($kind:expr, |$T:ident, $Wrapping:ident| $body:expr) => {
        with_type!($kind, $T, $Wrapping, $body; I8 i8 u8, U8 u8 u8, I16 i16 u16, U16 u16 u16, I32 i32 u32, U32 u32 u32,
            I64 i64 u64, U64 u64 u64, F32 f32 f32, F64 f64 f64, F16 F16 F16, Bf16 Bf16 Bf16)
    };
    ($kind:expr, $T:ident, $Wrapping:ident, $body:expr; $($name:ident $type:ident $wrapping:ident),*) => {
        match $kind {$(
            ElementKind::$name => {
                type $T = $type;
                #[allow(dead_code, reason = "not every body needs it")]
                type $Wrapping = $wrapping;
                $body
            }
        )*}
    };
}

/// One reduction of one type.
#[derive(Clone, Copy)]
pub(crate) struct Reducer(Kernel);

impl Reducer {
    /// An average is a sum until it is [divided](Self::divide).
    #[inline]
    pub fn new(reduction: Reduction, kind: ElementKind) -> Self {
        Self::with(*WIDEST, reduction, kind)
    }

    #[inline]
    fn with(vectors: Vectors, reduction: Reduction, kind: ElementKind) -> Self {
        Self(with_type!(kind, |T, Wrapping| match reduction {
            Reduction::Sum | Reduction::Average => kernel::<Sum<Wrapping>>(vectors),
            Reduction::Product => kernel::<Product<Wrapping>>(vectors),
            Reduction::Min => kernel::<Least<T>>(vectors),
            Reduction::Max => kernel::<Greatest<T>>(vectors),
            Reduction::And => kernel::<And<u8>>(vectors),
            Reduction::Or => kernel::<Or<u8>>(vectors),
            Reduction::Xor => kernel::<Xor<u8>>(vectors),
        }))
    }

    /// Combines as many numbers as all three hold. `room` may be the same memory as `operand`.
    ///
    /// Unlike a copy, it makes plain loads. So `incoming` may lie in a ring, which no correct peer writes meanwhile,
    /// and must not lie in a region.
    #[inline]
    pub fn combine(self, room: Room<'_>, operand: Span<'_>, incoming: Span<'_>) {
        // SAFETY: the CPU has the kernel's instructions, and each range holds that many bytes.
        unsafe { self.0(room.start, operand.start, incoming.start, room.len.min(operand.len).min(incoming.len)) }
    }

    pub fn divide(kind: ElementKind, room: Room<'_>, by: u32) {
        with_type!(kind, |T, Wrapping| {
            for place in (0..room.len / size_of::<T>()).map(|at| room.start.cast::<T>().wrapping_add(at)) {
                // SAFETY: the place is in the room, and any bytes make a number.
                unsafe { place.write_unaligned(place.read_unaligned().divided(by)) };
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tests of collectives compare the widest with a naive reference.
    #[test]
    fn every_set_of_instructions_gives_the_same_bits_at_any_alignment_and_in_place() {
        let mut dice = fastrand::Rng::with_seed(7);
        let [one, other] = [(); 2].map(|()| Vec::from_iter((0..1100).map(|_| dice.u8(..))));
        for (reduction, kind) in Reduction::ALL.into_iter().flat_map(|it| ElementKind::ALL.map(|kind| (it, kind))) {
            let (one, other) = (&one[3..][..8 * 131], &other[5..][..8 * 131]);
            let mut results = Vectors::available().flat_map(|vectors| {
                let (reducer, mut apart, mut in_place) =
                    (Reducer::with(vectors, reduction, kind), vec![0; one.len()], one.to_vec());
                reducer.combine(Room::from(&mut apart[..]), one.into(), other.into());
                let room = Room::from(&mut in_place[..]);
                let operand = Span { start: room.start, len: room.len, lifetime: std::marker::PhantomData };
                reducer.combine(room, operand, other.into());
                [apart, in_place]
            });
            let first = results.next().unwrap();
            assert!(first != one && results.all(|result| result == first), "{reduction} of {kind}");
        }
    }
}
