//! The types of numbers.

use nearwire::{ElementKind, ScalarKind};

use crate::error::{Failure, Result};

/// The type of the numbers of an atomic or a collective: an `NW_TYPE_` number.
pub type nw_type_t = u32;
/// `int8_t`.
pub const NW_TYPE_INT8: nw_type_t = 1;
/// `uint8_t`.
pub const NW_TYPE_UINT8: nw_type_t = 2;
/// `int16_t`.
pub const NW_TYPE_INT16: nw_type_t = 3;
/// `uint16_t`.
pub const NW_TYPE_UINT16: nw_type_t = 4;
/// `int32_t`.
pub const NW_TYPE_INT32: nw_type_t = 5;
/// `uint32_t`.
pub const NW_TYPE_UINT32: nw_type_t = 6;
/// `int64_t`.
pub const NW_TYPE_INT64: nw_type_t = 7;
/// `uint64_t`.
pub const NW_TYPE_UINT64: nw_type_t = 8;
/// `float`.
pub const NW_TYPE_FLOAT: nw_type_t = 9;
/// `double`.
pub const NW_TYPE_DOUBLE: nw_type_t = 10;
/// IEEE 754's binary16, for collectives only.
pub const NW_TYPE_FLOAT16: nw_type_t = 11;
/// The upper half of a `float`, for collectives only.
pub const NW_TYPE_BFLOAT16: nw_type_t = 12;

fn unknown(kind: nw_type_t) -> Failure {
    Failure::invalid(format!("`type` is {kind}, which is no NW_TYPE_ number"))
}

pub(crate) fn scalar_kind(kind: nw_type_t) -> Result<ScalarKind> {
    Ok(match kind {
        NW_TYPE_INT8 => ScalarKind::I8,
        NW_TYPE_UINT8 => ScalarKind::U8,
        NW_TYPE_INT16 => ScalarKind::I16,
        NW_TYPE_UINT16 => ScalarKind::U16,
        NW_TYPE_INT32 => ScalarKind::I32,
        NW_TYPE_UINT32 => ScalarKind::U32,
        NW_TYPE_INT64 => ScalarKind::I64,
        NW_TYPE_UINT64 => ScalarKind::U64,
        NW_TYPE_FLOAT => ScalarKind::F32,
        NW_TYPE_DOUBLE => ScalarKind::F64,
        NW_TYPE_FLOAT16 | NW_TYPE_BFLOAT16 => {
            return Err(Failure::invalid("an atomic takes no floats of 16 bits: NW_TYPE_FLOAT16 or NW_TYPE_BFLOAT16"));
        }
        _ => return Err(unknown(kind)),
    })
}

pub(crate) fn element_kind(kind: nw_type_t) -> Result<ElementKind> {
    Ok(match kind {
        NW_TYPE_INT8 => ElementKind::I8,
        NW_TYPE_UINT8 => ElementKind::U8,
        NW_TYPE_INT16 => ElementKind::I16,
        NW_TYPE_UINT16 => ElementKind::U16,
        NW_TYPE_INT32 => ElementKind::I32,
        NW_TYPE_UINT32 => ElementKind::U32,
        NW_TYPE_INT64 => ElementKind::I64,
        NW_TYPE_UINT64 => ElementKind::U64,
        NW_TYPE_FLOAT => ElementKind::F32,
        NW_TYPE_DOUBLE => ElementKind::F64,
        NW_TYPE_FLOAT16 => ElementKind::F16,
        NW_TYPE_BFLOAT16 => ElementKind::Bf16,
        _ => return Err(unknown(kind)),
    })
}
