//! Regions: this endpoint's own, and those of its peers that it has opened.

use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use nearwire::{Access, AtomicOp, ElementKind, Region, RegionRoute, RemoteRegion, Scalar, Target};
use pyo3::{exceptions::PyTypeError, prelude::*};

use crate::{
    arguments::{Offset, Timeout, choice},
    buffer::Buffer,
    endpoint::{Endpoint, Outcome},
    error::invalid,
    front::perform,
    lock,
    memory::{Item, Memory, Room},
    pieces,
    values::Peer,
};

/// The region stays open until it is closed, or neither this nor any view of its bytes is left.
#[pyclass(module = "nearwire._native", frozen)]
pub struct OwnRegion {
    region: Arc<Mutex<Option<Region>>>,
    #[pyo3(get)]
    key: u64,
    #[pyo3(get)]
    buffer: Py<Buffer>,
}

impl OwnRegion {
    pub fn new(py: Python<'_>, region: Region, access: Access) -> PyResult<Self> {
        let (key, view, region) = (region.key(), region.shared_view(), Arc::new(Mutex::new(Some(region))));
        // SAFETY: the keeper has the view, and the owner may write any region that is not frozen.
        let buffer = unsafe { Buffer::of_view(&view, access != Access::Frozen, (view.clone(), region.clone())) };
        Ok(Self { region, key, buffer: Py::new(py, buffer)? })
    }
}

#[pymethods]
impl OwnRegion {
    /// Dropping it would take effect only when the endpoint next makes progress.
    fn close(&self, py: Python<'_>, endpoint: &Endpoint) -> Outcome {
        let (region, front) = (lock(&self.region).take(), endpoint.life.front_if_open());
        let Some((region, front)) = region.zip(front) else { return Ok(py.None()) };
        perform!(py, front, Timeout::NONE, None, |end| end.close_region(region), |()| None::<bool>)
    }
}

#[pyclass(module = "nearwire._native", frozen)]
pub struct PeersRegion {
    pub endpoint: Py<Endpoint>,
    #[pyo3(get)]
    pub owner: Peer,
    pub region: RemoteRegion,
}

const KINDS: [(&str, ElementKind); 10] = {
    use ElementKind::*;
    [
        ("int8", I8),
        ("uint8", U8),
        ("int16", I16),
        ("uint16", U16),
        ("int32", I32),
        ("uint32", U32),
        ("int64", I64),
        ("uint64", U64),
        ("float32", F32),
        ("float64", F64),
    ]
};

const OPS: [(&str, AtomicOp); 8] = {
    use AtomicOp::*;
    [("add", Add), ("min", Min), ("max", Max), ("and", And), ("or", Or), ("xor", Xor), ("swap", Swap), ("load", Load)]
};

/// Calls a generic method for the type of number that an item is.
macro_rules! for_type {
    ($item:expr, $this:ident.$method:ident $arguments:tt) => {
        match $item {
            Item::Number(ElementKind::I8) => $this.$method::<i8> $arguments,
            Item::Number(ElementKind::U8) => $this.$method::<u8> $arguments,
            Item::Number(ElementKind::I16) => $this.$method::<i16> $arguments,
            Item::Number(ElementKind::U16) => $this.$method::<u16> $arguments,
            Item::Number(ElementKind::I32) => $this.$method::<i32> $arguments,
            Item::Number(ElementKind::U32) => $this.$method::<u32> $arguments,
            Item::Number(ElementKind::I64) => $this.$method::<i64> $arguments,
            Item::Number(ElementKind::U64) => $this.$method::<u64> $arguments,
            Item::Number(ElementKind::F32) => $this.$method::<f32> $arguments,
            Item::Number(ElementKind::F64) => $this.$method::<f64> $arguments,
            _ => Err(PyTypeError::new_err("an atomic takes integers of 8 to 64 bits, float32 or float64")),
        }
    };
}

trait Number: Scalar + Pod + for<'py> FromPyObjectOwned<'py> + for<'py> IntoPyObject<'py> {}
impl<T: Scalar + Pod + for<'py> FromPyObjectOwned<'py> + for<'py> IntoPyObject<'py>> Number for T {}

fn operand<T: Number>(given: &Bound<'_, PyAny>) -> PyResult<T> {
    given.extract().map_err(|_| invalid(format_args!("{given:?} is no {}", std::any::type_name::<T>())))
}

impl PeersRegion {
    fn atomic_of<T: Number>(
        &self,
        py: Python<'_>,
        at: Target,
        op: AtomicOp,
        data: &Memory,
        timeout: Timeout,
    ) -> Outcome {
        let (front, operands) =
            (self.endpoint.get().life.front()?, bytemuck::pod_collect_to_vec::<u8, T>(data.as_ref()));
        perform!(py, front, timeout, "an atomic", |end| end.atomic(at, op, &operands), |()| None::<bool>)
    }

    fn fetch_of<T: Number>(&self, at: Target, op: AtomicOp, value: &Bound<'_, PyAny>, timeout: Timeout) -> Outcome {
        let (py, front, value) = (value.py(), self.endpoint.get().life.front()?, operand::<T>(value)?);
        perform!(py, front, timeout, "an atomic", |end| end.fetch_atomic(at, op, value), |old| old)
    }

    fn swap_of<T: Number>(&self, at: Target, [expected, new]: [&Bound<'_, PyAny>; 2], timeout: Timeout) -> Outcome {
        let (py, front) = (new.py(), self.endpoint.get().life.front()?);
        let (expected, new) = (operand::<T>(expected)?, operand(new)?);
        perform!(py, front, timeout, "an atomic", |end| end.compare_swap(at, expected, new), |old| old)
    }
}

#[pymethods]
impl PeersRegion {
    #[getter]
    fn key(&self) -> u64 {
        self.region.key()
    }

    #[getter]
    fn nbytes(&self) -> u64 {
        self.region.len()
    }

    #[getter]
    fn route(&self) -> &'static str {
        match self.region.route() {
            RegionRoute::Mapped => "mapped",
            RegionRoute::Card => "rdma",
            _ => "messages",
        }
    }

    #[getter]
    fn refusal(&self) -> Option<&str> {
        self.region.refusal()
    }

    #[getter]
    fn buffer(&self) -> Option<Buffer> {
        let is_writable = self.region.access() == Access::ReadWrite;
        // SAFETY: the handle keeps its view, which is mapped for writing if peers may write.
        self.region.view().map(|view| unsafe { Buffer::of_view(view, is_writable, self.region.clone()) })
    }

    fn put(&self, py: Python<'_>, data: Memory, offset: Offset, timeout: Timeout) -> Outcome {
        let (front, region) = (self.endpoint.get().life.front()?, self.region.clone());
        perform!(
            py, front, timeout, "a put",
            |end| end.put(region.at(offset.0), data.as_ref()),
            async pieces::put(&end, &region, offset.0, data.as_ref()).await,
            |()| None::<bool>
        )
    }

    fn get(&self, py: Python<'_>, mut buffer: Room, offset: Offset, timeout: Timeout) -> Outcome {
        let (front, region) = (self.endpoint.get().life.front()?, self.region.clone());
        perform!(
            py, front, timeout, "a get",
            |end| end.get(region.at(offset.0), buffer.as_mut()),
            async pieces::get(&end, &region, offset.0, buffer.as_mut()).await,
            |()| None::<bool>
        )
    }

    fn atomic(&self, py: Python<'_>, op: &str, data: Memory, offset: Offset, timeout: Timeout) -> Outcome {
        let (at, op) = (self.region.at(offset.0), choice("an atomic", op, &OPS)?);
        for_type!(data.item, self.atomic_of(py, at, op, &data, timeout))
    }

    fn fetch_atomic(
        &self,
        op: &str,
        value: &Bound<'_, PyAny>,
        offset: Offset,
        dtype: &str,
        timeout: Timeout,
    ) -> Outcome {
        let (at, op) = (self.region.at(offset.0), choice("an atomic", op, &OPS)?);
        for_type!(Item::Number(choice("an atomic's dtype", dtype, &KINDS)?), self.fetch_of(at, op, value, timeout))
    }

    fn compare_swap(
        &self,
        expected: &Bound<'_, PyAny>,
        new: &Bound<'_, PyAny>,
        offset: Offset,
        dtype: &str,
        timeout: Timeout,
    ) -> Outcome {
        let item = Item::Number(choice("an atomic's dtype", dtype, &KINDS)?);
        for_type!(item, self.swap_of(self.region.at(offset.0), [expected, new], timeout))
    }
}
