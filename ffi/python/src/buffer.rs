//! nearwire's memory as a Python object.

use std::{
    any::Any,
    ffi::c_int,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use nearwire::{SharedBuffer, SharedBufferMut, View};
use pyo3::{
    exceptions::{PyMemoryError, PyTypeError},
    ffi,
    prelude::*,
    types::{PyByteArray, PyBytes, PyMemoryView, PyType, PyWeakrefReference},
};

use crate::{
    arguments::Length,
    callback::call_in_package,
    error::invalid,
    lock,
    memory::{Memory, Room},
};

/// Bytes of nearwire's: a message, a reply, a shared buffer or a region.
///
/// It has the buffer protocol, so `bytes`, `memoryview` and `numpy.frombuffer` take it. Whatever views it keeps it alive.
#[pyclass(module = "nearwire", frozen, weakref)]
pub struct Buffer {
    start: usize,
    len: AtomicUsize,
    /// It is locked only with the GIL held, and no Python runs meanwhile.
    store: Mutex<Store>,
}

enum Store {
    /// From the pool and not yet sent, with the arrays that were made of it.
    Taken(SharedBufferMut, Vec<Py<PyWeakrefReference>>),
    Shared(SharedBuffer),
    Other {
        is_writable: bool,
        _keeper: Box<dyn Any + Send + Sync>,
    },
}

impl From<Vec<u8>> for Buffer {
    fn from(mut bytes: Vec<u8>) -> Self {
        Self::kept(bytes.as_mut_ptr(), bytes.len(), true, bytes)
    }
}

impl From<SharedBuffer> for Buffer {
    fn from(buffer: SharedBuffer) -> Self {
        Self { start: buffer.as_ptr() as usize, len: buffer.len().into(), store: Store::Shared(buffer).into() }
    }
}

impl From<SharedBufferMut> for Buffer {
    fn from(mut buffer: SharedBufferMut) -> Self {
        Self {
            start: buffer.as_mut_ptr() as usize,
            len: buffer.len().into(),
            store: Store::Taken(buffer, Vec::new()).into(),
        }
    }
}

impl Buffer {
    fn kept(start: *mut u8, len: usize, is_writable: bool, keeper: impl Any + Send + Sync) -> Self {
        Self {
            start: start as usize,
            len: len.into(),
            store: Store::Other { is_writable, _keeper: Box::new(keeper) }.into(),
        }
    }

    /// A received message as memory that is this process's alone. One that was lent is copied.
    pub fn private(received: SharedBuffer) -> PyResult<Self> {
        match received.try_into_mut() {
            Ok(mut own) => Ok(Self::kept(own.as_mut_ptr(), own.len(), true, own)),
            Err(lent) => {
                let (mut copy, len) = (Vec::new(), lent.len());
                copy.try_reserve_exact(len).map_err(|_| PyMemoryError::new_err(format!("no room for {len} bytes")))?;
                copy.extend_from_slice(&lent);
                Ok(copy.into())
            }
        }
    }

    /// # Safety
    /// `keeper` keeps the view's mapping, which allows writing if that is claimed.
    pub unsafe fn of_view(view: &View, is_writable: bool, keeper: impl Any + Send + Sync) -> Self {
        Self::kept(view.as_ptr(), view.len(), is_writable, keeper)
    }

    /// Ends the writing, for a send.
    pub fn freeze(&self, py: Python<'_>) -> PyResult<SharedBuffer> {
        let (shared, arrays) = {
            let mut store = lock(&self.store);
            let (shared, arrays) =
                match std::mem::replace(&mut *store, Store::Other { is_writable: false, _keeper: Box::new(()) }) {
                    Store::Taken(buffer, arrays) => (buffer.freeze(), arrays),
                    Store::Shared(shared) => (shared, Vec::new()),
                    other => {
                        *store = other;
                        return Err(PyTypeError::new_err(
                            "this is no buffer from `take_buffer` or `recv_buffer`. Use `send`",
                        ));
                    }
                };
            *store = Store::Shared(shared.clone());
            (shared, arrays)
        };
        for array in arrays.iter().filter_map(|array| array.bind(py).upgrade()) {
            array.getattr("flags")?.setattr("writeable", false)?;
        }
        Ok(shared)
    }
}

#[pymethods]
impl Buffer {
    /// A NumPy array over these bytes, with no copy. It starts `offset` bytes in, and with no `shape` takes all the rest.
    #[pyo3(signature = (dtype=None, shape=None, *, offset=0))]
    fn array<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        shape: Option<Bound<'py, PyAny>>,
        offset: isize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let array = call_in_package(this.py(), ("nearwire._arrays", "array_of"), (this, dtype, shape, offset))?;
        let reference = PyWeakrefReference::new(&array)?.unbind();
        if let Store::Taken(_, arrays) = &mut *lock(&this.get().store) {
            if arrays.len() == arrays.capacity() {
                arrays.retain(|array| array.bind(this.py()).upgrade().is_some());
            }
            arrays.push(reference);
        }
        Ok(array)
    }

    /// Keeps only the first `nbytes` of a buffer from `take_buffer` that has not been sent, as for a short last batch.
    fn truncate(&self, nbytes: Length) -> PyResult<()> {
        if let Store::Taken(buffer, _) = &mut *lock(&self.store) {
            // Its memory stays whole, for the views that were made before.
            buffer.truncate(nbytes.0);
            self.len.store(buffer.len(), Relaxed);
            return Ok(());
        }
        Err(invalid("only a buffer from `take_buffer` that has not been sent can be truncated"))
    }

    /// Unpickles what `send_object`, `call_object` or `reply_object` has sent. Its arrays lie in this buffer.
    fn load<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        call_in_package(this.py(), ("nearwire._objects", "loads"), (this,))
    }

    /// Copies these bytes to the start of a writable buffer or tensor.
    fn _copy_to(this: &Bound<'_, Self>, mut buffer: Room) -> PyResult<()> {
        let (own, room) = (this.extract::<Memory>()?, buffer.0.len());
        if own.len() > room || own.overlaps(&buffer.0) {
            return Err(invalid(format_args!("{} bytes cannot be copied to {room}, nor over themselves", own.len())));
        }
        this.py().detach(|| buffer.as_mut()[..own.len()].copy_from_slice(own.as_ref()));
        Ok(())
    }

    /// Its length.
    #[getter]
    fn nbytes(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// Whether it cannot be written.
    #[getter]
    fn readonly(&self) -> bool {
        !matches!(*lock(&self.store), Store::Taken(..) | Store::Other { is_writable: true, .. })
    }

    /// Whether it lies in its sender's pool, and so was received with no copy.
    #[getter]
    fn in_place(&self) -> bool {
        matches!(&*lock(&self.store), Store::Shared(buffer) if buffer.is_in_place())
    }

    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let (start, len, readonly) = (this.get().start as *mut _, this.get().nbytes() as isize, this.get().readonly());
        // SAFETY: Python gives a view to fill. That holds this object, whose store holds the bytes until it is dropped.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, readonly.into(), flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }

    fn __len__(&self) -> usize {
        self.nbytes()
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        PyMemoryView::from(this)?.get_item(index)
    }

    /// It is unpickled as a `bytearray`.
    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyType>, (Bound<'py, PyAny>,))> {
        Ok((this.py().get_type::<PyByteArray>(), (Self::__bytes__(this)?,)))
    }

    fn __bytes__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().get_type::<PyBytes>().call1((PyMemoryView::from(this)?,))
    }

    /// Equal to any buffer with the same bytes, as a `bytearray` is.
    fn __eq__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> PyResult<bool> {
        let own = this.extract::<Memory>()?;
        Ok(other.extract::<Memory>().is_ok_and(|other| other.as_ref() == own.as_ref()))
    }

    fn __repr__(&self) -> String {
        let manner = [(self.readonly(), ", read-only"), (self.in_place(), ", in place")];
        let manner = String::from_iter(manner.into_iter().filter_map(|(holds, words)| holds.then_some(words)));
        format!("<nearwire.Buffer: {} bytes{manner}>", self.nbytes())
    }
}

/// The same bytes, said to be writable, for a pickler that only reads them.
#[pyfunction]
pub fn as_writable(data: Memory) -> Buffer {
    Buffer::kept(data.as_ref().as_ptr().cast_mut(), data.len(), true, data)
}
