//! Calls to functions that are written in Python.
//!
//! Such a function may lose the GIL. If the interpreter exits meanwhile, CPython before 3.14 ends a daemon thread with
//! `pthread_exit`, and that aborts the process when it unwinds through Rust. So the thread stays here, as in 3.14.

use pyo3::{
    ffi,
    prelude::*,
    types::{PyDict, PyTuple},
};

unsafe extern "C-unwind" {
    fn PyObject_Call(
        callable: *mut ffi::PyObject,
        args: *mut ffi::PyObject,
        kwargs: *mut ffi::PyObject,
    ) -> *mut ffi::PyObject;
}

struct StayForEver;

impl Drop for StayForEver {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, keywords) = (function.py(), keywords.map_or(std::ptr::null_mut(), Bound::as_ptr));
    let (arguments, if_unwound) = (arguments.into_pyobject(py).map_err(Into::into)?, StayForEver);
    // SAFETY: the three are live, and of the right types. The GIL is held.
    let result = unsafe { PyObject_Call(function.as_ptr(), arguments.as_ptr(), keywords) };
    std::mem::forget(if_unwound);
    // SAFETY: the call gives a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}

/// Calls a function of a module that is already imported.
pub fn call_in_package<'py>(
    py: Python<'py>,
    (module, function): (&str, &str),
    arguments: impl IntoPyObject<'py, Target = PyTuple, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    call(&py.import(module)?.getattr(function)?, arguments, None)
}
