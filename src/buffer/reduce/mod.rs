//! Reductions: the types and operations of collectives, and the choice of a kernel for each pair.

mod kernels;
mod numbers;

use std::fmt;

use bytemuck::Pod;
pub(crate) use kernels::Reducer;

/// How a collective combines the ranks' numbers. Each result is rounded to the numbers' own type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum. Integers wrap around.
    Sum,
    /// The product. Integers wrap around.
    Product,
    /// The least. A NaN wins over any number, and −0 is less than 0.
    Min,
    /// The greatest. A NaN wins over any number.
    Max,
    /// The [sum](Self::Sum), divided by the number of ranks. Integers round towards zero.
    Average,
    /// Bitwise and, for integers.
    And,
    /// Bitwise or, for integers.
    Or,
    /// Bitwise exclusive or, for integers.
    Xor,
}

impl Reduction {
    /// In the order of their numbers on the wire.
    pub(crate) const ALL: [Self; 8] = {
        use Reduction::*;
        [Sum, Product, Min, Max, Average, And, Or, Xor]
    };

    #[inline]
    pub(crate) fn takes(self, kind: ElementKind) -> bool {
        use ElementKind::*;
        !(matches!(self, Self::And | Self::Or | Self::Xor) && matches!(kind, F32 | F64 | F16 | Bf16))
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The type of an [`Element`], for a program that knows it only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the type of its name")]
pub enum ElementKind {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
    /// IEEE 754's binary16.
    F16,
    /// The upper half of an `f32`.
    Bf16,
}

impl ElementKind {
    /// In the order of their numbers on the wire.
    pub(crate) const ALL: [Self; 12] = {
        use ElementKind::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64, F16, Bf16]
    };

    /// The size of one number, in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

impl fmt::Display for ElementKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A number that collectives work on. The `half` feature adds that crate's `f16` and `bf16`.
pub trait Element: sealed::Sealed + Pod + Send + Sync {
    /// The type as a value.
    const KIND: ElementKind;
}

macro_rules! elements {
    ($($kind:ident $type:ty),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const KIND: ElementKind = ElementKind::$kind;
        }
    )*};
}

elements!(I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64);
#[cfg(feature = "half")]
elements!(F16 half::f16, Bf16 half::bf16);
