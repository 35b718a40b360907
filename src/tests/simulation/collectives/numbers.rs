//! What the ranks reduce, and a naive reduction that shares no code with the kernels.

use fastrand::Rng;
use half::{bf16, f16};

use crate::{ElementKind, Reduction};

/// The distance from 1 to the next number. `None` for integers.
fn epsilon(element: ElementKind) -> Option<f64> {
    match element {
        ElementKind::F16 => Some(f16::EPSILON.into()),
        ElementKind::Bf16 => Some(bf16::EPSILON.into()),
        ElementKind::F32 => Some(f32::EPSILON.into()),
        ElementKind::F64 => Some(f64::EPSILON),
        _ => None,
    }
}

/// Wide floats have all their bits, so that the order of a sum shows. Narrow ones are ±1, or rounding would hide a rank.
pub(super) fn operands(element: ElementKind, reduction: Reduction, count: usize, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; count * element.size()];
    rng.fill(&mut bytes);
    if epsilon(element).is_none() && reduction != Reduction::Product {
        return bytes;
    }
    for item in bytes.chunks_exact_mut(element.size()) {
        let sign = if item[0] & 1 == 0 { 1.0 } else { -1.0 };
        match element {
            ElementKind::F16 => item.copy_from_slice(&f16::from_f32(sign).to_le_bytes()),
            ElementKind::Bf16 => item.copy_from_slice(&bf16::from_f32(sign).to_le_bytes()),
            ElementKind::F32 => item.copy_from_slice(&(0.9 + rng.f32() / 5.0).to_le_bytes()),
            ElementKind::F64 => item.copy_from_slice(&(0.9 + rng.f64() / 5.0).to_le_bytes()),
            // A product of many even numbers is 0.
            _ => item[0] |= 1,
        }
    }
    bytes
}

fn float(element: ElementKind, item: &[u8]) -> f64 {
    match element {
        ElementKind::F16 => f16::from_le_bytes(item.try_into().unwrap()).into(),
        ElementKind::Bf16 => bf16::from_le_bytes(item.try_into().unwrap()).into(),
        ElementKind::F32 => f32::from_le_bytes(item.try_into().unwrap()).into(),
        _ => f64::from_le_bytes(item.try_into().unwrap()),
    }
}

fn integer(element: ElementKind, item: &[u8]) -> i128 {
    use ElementKind::{I8, I16, I32, I64};
    let is_negative = matches!(element, I8 | I16 | I32 | I64) && item[item.len() - 1] >= 0x80;
    let mut bytes = [if is_negative { 0xff } else { 0 }; 16];
    bytes[..item.len()].copy_from_slice(item);
    i128::from_le_bytes(bytes)
}

/// Panics unless `result` is the reduction of the inputs. True if it differs from the naive one by rounding.
pub(super) fn check_reduction(element: ElementKind, reduction: Reduction, inputs: &[&[u8]], result: &[u8]) -> bool {
    let (width, ranks, mut is_rounded) = (element.size(), inputs.len(), false);
    assert!(inputs.iter().all(|input| input.len() == result.len()));
    for (place, found) in result.chunks_exact(width).enumerate() {
        let items = inputs.iter().map(|input| &input[place * width..(place + 1) * width]);
        if let Some(epsilon) = epsilon(element) {
            let all = items.map(|item| float(element, item)).reduce(|one, other| match reduction {
                Reduction::Product => one * other,
                Reduction::Min => one.min(other),
                Reduction::Max => one.max(other),
                _ => one + other,
            });
            let expected = all.unwrap() / if reduction == Reduction::Average { ranks as f64 } else { 1.0 };
            let (found, roundings) = (float(element, found), if width == 2 { 0.5 } else { ranks as f64 });
            let is_near = (found - expected).abs() <= roundings * epsilon * expected.abs();
            assert!(is_near, "item {place} is {found}, not {expected}");
            is_rounded |= element == ElementKind::F64 && found != expected;
        } else {
            let all = items.map(|item| integer(element, item)).reduce(|one, other| match reduction {
                Reduction::Product => one.wrapping_mul(other),
                Reduction::Min => one.min(other),
                Reduction::Max => one.max(other),
                Reduction::And => one & other,
                Reduction::Or => one | other,
                Reduction::Xor => one ^ other,
                _ => one + other,
            });
            let wrapped = integer(element, &all.unwrap().to_le_bytes()[..width]);
            let expected = wrapped / if reduction == Reduction::Average { ranks as i128 } else { 1 };
            assert_eq!(integer(element, found), expected, "item {place}");
        }
    }
    is_rounded
}
