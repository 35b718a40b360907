//! The arithmetic of each type, written without branches or calls so that the compiler can vectorise it.
//!
//! Every operation gives the same bits for its operands in either order, on any CPU. So two ranks that combine each
//! other's numbers agree. For floats that takes one NaN for all results, and an order for the two zeros.

pub(super) trait Number: Copy {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
    fn greatest(self, other: Self) -> Self;
    fn divided(self, by: u32) -> Self;
}

macro_rules! integers {
    ($($type:ty as $wide:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn product(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn least(self, other: Self) -> Self {
                self.min(other)
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                self.max(other)
            }

            #[inline(always)]
            fn divided(self, by: u32) -> Self {
                (self as $wide / <$wide>::from(by)) as Self
            }
        }
    )*};
}

integers!(i8 as i64, u8 as u32, i16 as i64, u16 as u32, i32 as i64, u32 as u32, i64 as i64, u64 as u64);

macro_rules! floats {
    ($($type:ty, $nan:literal);*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                let sum = self + other;
                Self::from_bits(if sum.is_nan() { $nan } else { sum.to_bits() })
            }

            #[inline(always)]
            fn product(self, other: Self) -> Self {
                let product = self * other;
                Self::from_bits(if product.is_nan() { $nan } else { product.to_bits() })
            }

            #[inline(always)]
            fn least(self, other: Self) -> Self {
                let one = |a: Self, b: Self| if a < b { a } else { b }.to_bits();
                Self::from_bits(if self.is_nan() | other.is_nan() { $nan } else { one(self, other) | one(other, self) })
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                let one = |a: Self, b: Self| if a > b { a } else { b }.to_bits();
                Self::from_bits(if self.is_nan() | other.is_nan() { $nan } else { one(self, other) & one(other, self) })
            }

            #[inline(always)]
            fn divided(self, by: u32) -> Self {
                let quotient = self / by as Self;
                Self::from_bits(if quotient.is_nan() { $nan } else { quotient.to_bits() })
            }
        }
    )*};
}

floats!(f32, 0x7fc0_0000; f64, 0x7ff8_0000_0000_0000);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct F16(u16);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Bf16(u16);

impl F16 {
    /// The difference between the two types' biases, in the place of an `f32`'s exponent.
    const REBIAS: u32 = (127 - 15) << 23;

    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, magnitude) = (u32::from(self.0 & 0x8000) << 16, u32::from(self.0 & 0x7fff));
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * Self::REBIAS } else { Self::REBIAS };
        f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { normal })
    }

    /// Rounds to the nearest, and a tie to the even one.
    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let (sign, magnitude) = (wide.to_bits() >> 16 & 0x8000, wide.to_bits() & 0x7fff_ffff);
        // Floats near a half are as far apart as the subnormals, so the CPU's own addition does the rounding.
        let subnormal = (f32::from_bits(magnitude) + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
        let normal = ((magnitude + 0xfff + (magnitude >> 13 & 1)).wrapping_sub(Self::REBIAS) >> 13).min(0x7c00);
        let number = if magnitude < Self::REBIAS + (1 << 23) { subnormal } else { normal };
        Self((sign | if wide.is_nan() { 0x7e00 } else { number }) as u16)
    }
}

impl Bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    /// Rounds as [`F16::narrow`] does. The one NaN that results have is not changed by that.
    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        Self(((wide.to_bits() + 0x7fff + (wide.to_bits() >> 16 & 1)) >> 16) as u16)
    }
}

/// An `f32` has more than twice the digits of either, so rounding twice gives what rounding once would.
macro_rules! halves {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                Self::narrow(self.widen().sum(other.widen()))
            }

            #[inline(always)]
            fn product(self, other: Self) -> Self {
                Self::narrow(self.widen().product(other.widen()))
            }

            #[inline(always)]
            fn least(self, other: Self) -> Self {
                Self::narrow(self.widen().least(other.widen()))
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                Self::narrow(self.widen().greatest(other.widen()))
            }

            #[inline(always)]
            fn divided(self, by: u32) -> Self {
                Self::narrow(self.widen().divided(by))
            }
        }
    )*};
}

halves!(F16, Bf16);

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    /// Every 16-bit float meets numbers that make it round, overflow and underflow.
    macro_rules! agrees_with_the_half_crate {
        ($name:ident, $ours:ident, $theirs:ty, $nan:literal) => {
            #[test]
            fn $name() {
                let bits = |wide: f32| if wide.is_nan() { $nan } else { <$theirs>::from_f32(wide).to_bits() };
                for other in [0.0, -0.0, 1.0, 0.333, 0.5, -1.5, 6e-8, 3e-5, 1000.0, 65504.0, 1e38, f32::NEG_INFINITY] {
                    let other = <$theirs>::from_f32(other);
                    for one in (0..=u16::MAX).map(<$theirs>::from_bits) {
                        let (a, b) = ($ours(one.to_bits()), $ours(other.to_bits()));
                        let (x, y) = (one.to_f32(), other.to_f32());
                        let found = [a.sum(b).0, a.product(b).0, a.divided(3).0];
                        assert_eq!(found, [bits(x + y), bits(x * y), bits(x / 3.0)], "{x} and {y}");
                    }
                }
            }
        };
    }

    agrees_with_the_half_crate!(f16_agrees_with_the_half_crate, F16, f16, 0x7e00);
    agrees_with_the_half_crate!(bf16_agrees_with_the_half_crate, Bf16, bf16, 0x7fc0);

    #[test]
    fn zeros_and_nans_give_the_same_bits_in_either_order() {
        let numbers = [0, 0x8000_0000, 0x7fc0_0001, 0xffc0_0002, 0x7f80_0000, 0xff80_0000, 0x3f80_0000];
        for operation in [f32::sum, f32::product, f32::least, f32::greatest] {
            for (a, b) in numbers.into_iter().flat_map(|a| numbers.map(|b| (f32::from_bits(a), f32::from_bits(b)))) {
                assert_eq!(operation(a, b).to_bits(), operation(b, a).to_bits());
                assert!(operation(a, b).is_nan() || !(a.is_nan() || b.is_nan()));
            }
        }
        assert_eq!([0.0_f32.least(-0.0), 0.0_f32.greatest(-0.0)].map(f32::to_bits), [0x8000_0000, 0]);
    }
}
