//! Tensors that offer their memory by DLPack. The structs are those of its ABI, version 1 and the one before it.

use std::ffi::c_void;

use nearwire::ElementKind;
use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{IntoPyDict, PyCapsule},
};

use crate::{
    callback::call,
    error::invalid,
    memory::{Item, Layout},
};

/// Ordinary memory, and that which CUDA or ROCm has pinned.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
const READ_ONLY: u64 = 1;
const IS_A_COPY: u64 = 2;

#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In items. Null means C order.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

fn elsewhere() -> PyErr {
    invalid("the tensor is not in the CPU's memory. Move it there first")
}

/// Asks a tensor for its capsule.
pub fn export<'py>(given: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = given.py();
    if !HOST_DEVICES.contains(&call(&given.getattr("__dlpack_device__")?, (), None)?.get_item(0)?.extract()?) {
        return Err(elsewhere());
    }
    // PyTorch exports such a view without its sign.
    if given.getattr_opt("is_neg")?.map(|is_neg| call(&is_neg, (), None)?.is_truthy()).transpose()? == Some(true) {
        return Err(invalid("the tensor is a negated view. Pass `tensor.resolve_neg()`"));
    }
    let method = given.getattr("__dlpack__")?;
    match call(&method, (), Some(&[("max_version", (1, 0))].into_py_dict(py)?)) {
        // The protocol says so for exporters that know no versions.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => call(&method, (), None),
        exported => exported,
    }
}

/// The layout holds while the capsule lives. That is left unconsumed, so its own destructor frees the tensor.
pub fn open(exported: Bound<'_, PyAny>) -> PyResult<(Layout, Bound<'_, PyAny>)> {
    let capsule = exported.cast::<PyCapsule>()?;
    // SAFETY: a capsule's name says what it points to, and every version starts with its number.
    let (tensor, flags) = unsafe {
        if capsule.is_valid_checked(Some(c"dltensor")) {
            (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref(), 0)
        } else {
            let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
            if versioned.cast::<u32>().read() != 1 {
                return Err(invalid("the tensor has a version of DLPack other than 1"));
            }
            let versioned = versioned.cast::<Versioned>().as_ref();
            (&versioned.tensor, versioned.flags)
        }
    };
    if !HOST_DEVICES.contains(&tensor.device[0]) {
        return Err(elsewhere());
    }
    let layout = tensor.layout(flags & (READ_ONLY | IS_A_COPY) == 0);
    Ok((layout.ok_or_else(|| invalid("the tensor's items are no whole bytes, or its shape is impossible"))?, exported))
}

impl Tensor {
    fn layout(&self, is_writable: bool) -> Option<Layout> {
        let bits = usize::from(self.bits) * usize::from(self.lanes);
        let item_len = Some(bits / 8).filter(|_| bits > 0 && bits.is_multiple_of(8))?;
        let (mut items, mut is_contiguous) = (1_i64, true);
        for dimension in (0..usize::try_from(self.dimensions).ok()?).rev() {
            // SAFETY: the shape, and the strides if there are any, have a number for each dimension.
            let (extent, stride) = unsafe {
                (*self.shape.add(dimension), (!self.strides.is_null()).then(|| *self.strides.add(dimension)))
            };
            is_contiguous &= extent == 1 || stride.is_none_or(|stride| stride == items);
            items = items.checked_mul(extent).filter(|_| extent >= 0)?;
        }
        let len = items.checked_mul(item_len as i64)? as usize;
        let start = self.data.wrapping_add(self.byte_offset as usize);
        Some(Layout { start, len, item: self.item(), item_len, is_writable, is_contiguous: is_contiguous || len == 0 })
    }

    fn item(&self) -> Item {
        match (self.code, self.bits) {
            _ if self.lanes != 1 => Item::Opaque,
            (0 | 1, bits) => Item::integer(self.code == 0, usize::from(bits / 8)),
            (2, 16) => Item::Number(ElementKind::F16),
            (2, 32) => Item::Number(ElementKind::F32),
            (2, 64) => Item::Number(ElementKind::F64),
            (4, 16) => Item::Number(ElementKind::Bf16),
            (5, 64) => Item::Complex(ElementKind::F32),
            (5, 128) => Item::Complex(ElementKind::F64),
            (6, 8) => Item::Bool,
            _ => Item::Opaque,
        }
    }
}
