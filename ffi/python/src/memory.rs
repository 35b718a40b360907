//! The memory of a Python object, held so that it can be used without the GIL.

use std::{ffi::CStr, mem::MaybeUninit, ptr::NonNull, sync::Arc};

use nearwire::{ElementKind, Payload};
use pyo3::{
    exceptions::PyTypeError,
    ffi,
    prelude::*,
    types::{PyBytes, PyCapsule, PyList, PyMemoryView, PyTuple},
};

use crate::{arguments::wrong_type, dlpack, error::invalid};

/// What a buffer's items are, as far as arithmetic goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    Number(ElementKind),
    /// Two of these.
    Complex(ElementKind),
    Bool,
    Opaque,
}

impl Item {
    pub fn integer(is_signed: bool, len: usize) -> Self {
        use ElementKind::*;
        let kinds = if is_signed { [I8, I16, I32, I64] } else { [U8, U16, U32, U64] };
        kinds.into_iter().find(|kind| kind.size() == len).map_or(Self::Opaque, Self::Number)
    }

    /// `format` is in the notation of Python's `struct`.
    fn of_format(format: &[u8], len: usize) -> Self {
        let native = if cfg!(target_endian = "little") { b'<' } else { b'>' };
        let code = match format {
            [order, code @ ..] if [b'@', b'=', native].contains(order) => code,
            code => code,
        };
        match code {
            b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => Self::integer(true, len),
            b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" => Self::integer(false, len),
            b"e" => Self::Number(ElementKind::F16),
            b"f" => Self::Number(ElementKind::F32),
            b"d" => Self::Number(ElementKind::F64),
            b"Zf" => Self::Complex(ElementKind::F32),
            b"Zd" => Self::Complex(ElementKind::F64),
            b"?" => Self::Bool,
            _ => Self::Opaque,
        }
    }
}

/// Whether items of this format have pointers that Python follows. Bytes from elsewhere would crash it.
fn has_pointers(format: &[u8]) -> bool {
    // Names lie between colons. A Z is a pointer to ctypes, and before a float's letter it means a complex number.
    format.split(|&byte| byte == b':').step_by(2).any(|codes| {
        let is_pointer = |(at, code)| match code {
            &b'Z' => !matches!(codes.get(at + 1), Some(b'f' | b'd' | b'g')),
            code => b"Oz&X".contains(code),
        };
        codes.iter().enumerate().any(is_pointer)
    })
}

/// Contiguous bytes, which stay where they are while this lives.
pub struct Memory {
    start: NonNull<u8>,
    len: usize,
    pub item: Item,
    pub item_len: usize,
    is_writable: bool,
    /// Whether nobody can change it, which a read-only view does not show.
    is_constant: bool,
    _keeper: Py<PyAny>,
    /// Lets a task that gives its operation up see when the engine has let go of the bytes.
    loan: Option<Arc<()>>,
}

// SAFETY: the keeper holds the bytes, on whichever thread it is.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

/// What an exporter says of its memory.
pub struct Layout {
    pub start: *mut u8,
    pub len: usize,
    pub item: Item,
    pub item_len: usize,
    pub is_writable: bool,
    pub is_contiguous: bool,
}

impl FromPyObject<'_, '_> for Memory {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let is_constant = given.is_exact_instance_of::<PyBytes>();
        // SAFETY: the object is live, and the GIL is held.
        let (layout, keeper) = if unsafe { ffi::PyObject_CheckBuffer(given.as_ptr()) } != 0 {
            export(&given)?
        } else if given.is_exact_instance_of::<PyCapsule>() {
            dlpack::open(given.to_owned())?
        } else if given.hasattr("__dlpack__")? {
            dlpack::open(dlpack::export(&given)?)?
        } else {
            return Err(wrong_type(&given, "data must have the buffer protocol or DLPack, as bytes and arrays do"));
        };
        let Layout { start, len, item, item_len, is_writable, is_contiguous } = layout;
        if !is_contiguous {
            return Err(invalid(
                "the array is not contiguous in C order. Pass `numpy.ascontiguousarray(array)` or `tensor.contiguous()`",
            ));
        }
        let start = NonNull::new(start).or((len == 0).then(NonNull::dangling));
        let start = start.ok_or_else(|| invalid("the array has no memory"))?;
        Ok(Self { start, len, item, item_len, is_writable, is_constant, _keeper: keeper.unbind(), loan: None })
    }
}

/// The layout holds for as long as the object lives that comes with it.
fn export<'py>(given: &Bound<'py, PyAny>) -> PyResult<(Layout, Bound<'py, PyAny>)> {
    // SAFETY: the type is live, and this only reads it.
    let counts_exports = !unsafe { ffi::PyType_GetSlot(given.get_type_ptr(), ffi::Py_bf_releasebuffer) }.is_null();
    // A memoryview that nobody else has keeps an export open. For bytes and NumPy's arrays a reference does as much.
    let keeper = if counts_exports { PyMemoryView::from(given)?.into_any() } else { given.clone() };
    let mut view = MaybeUninit::uninit();
    // SAFETY: the view is read only once it has been filled, and is released once. A format is null or a C string.
    let (layout, has_pointers, is_its_own) = unsafe {
        if ffi::PyObject_GetBuffer(keeper.as_ptr(), view.as_mut_ptr(), ffi::PyBUF_FULL_RO) != 0 {
            let error = PyErr::fetch(given.py());
            error.add_note(given.py(), "An array that cannot show its bytes can be sent with `send_object`.")?;
            return Err(error);
        }
        let view: &mut ffi::Py_buffer = view.assume_init_mut();
        let format = if view.format.is_null() { b"B" } else { CStr::from_ptr(view.format).to_bytes() };
        let (item_len, is_its_own) = (view.itemsize as usize, view.obj == keeper.as_ptr());
        let item = Item::of_format(format, item_len);
        let (is_writable, is_contiguous) = (view.readonly == 0, ffi::PyBuffer_IsContiguous(view, b'C' as _) != 0);
        let layout =
            Layout { start: view.buf.cast(), len: view.len as usize, item, item_len, is_writable, is_contiguous };
        let has_pointers = item == Item::Opaque && has_pointers(format);
        ffi::PyBuffer_Release(view);
        (layout, has_pointers, is_its_own)
    };
    match has_pointers {
        true => Err(PyTypeError::new_err("the array holds Python objects or pointers. Send it with `send_object`")),
        false if is_its_own => Ok((layout, keeper)),
        // Another object has made the export, and may count it.
        false => export(PyMemoryView::from(given)?.as_any()),
    }
}

impl Memory {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (mine, theirs) = (self.as_ref().as_ptr_range(), other.as_ref().as_ptr_range());
        mine.start.max(theirs.start) < mine.end.min(theirs.end)
    }

    pub fn lend(&mut self, loan: &Arc<()>) {
        self.loan = (!self.is_constant).then(|| loan.clone());
    }

    pub fn is_constant(&self) -> bool {
        self.is_constant
    }

    pub fn into_room(self) -> PyResult<Room> {
        match self.is_writable || self.len == 0 {
            true => Ok(Room(self)),
            false => Err(PyTypeError::new_err("the buffer is read-only, so nothing can be received into it")),
        }
    }

    /// # Safety
    /// Nothing may be written to the room.
    pub unsafe fn into_unwritten_room(self) -> Room {
        Room(self)
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the keeper holds the bytes. They are only ever copied or added up, so a thread of the program's that
        // writes them meanwhile spoils its own data and nothing else, as in any call that lets go of the GIL.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl From<Memory> for Payload<'_> {
    fn from(memory: Memory) -> Self {
        Self::from_owner(memory)
    }
}

/// Memory that may be written.
pub struct Room(pub Memory);

impl FromPyObject<'_, '_> for Room {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Memory::extract(given)?.into_room()
    }
}

impl AsMut<[u8]> for Room {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for reading, and the exporter allows writing.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.len) }
    }
}

/// What a send takes: one buffer, or a list of them that go as one message.
pub struct Parts(pub Vec<Memory>);

impl FromPyObject<'_, '_> for Parts {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match given.is_instance_of::<PyList>() || given.is_instance_of::<PyTuple>() {
            true => given.try_iter()?.map(|part| part?.extract()).collect::<PyResult<_>>().map(Self),
            false => Ok(Self(vec![given.extract()?])),
        }
    }
}

impl Parts {
    pub fn lend(&mut self) -> Arc<()> {
        let loan = Arc::new(());
        self.0.iter_mut().for_each(|part| part.lend(&loan));
        loan
    }
}
