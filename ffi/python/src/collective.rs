//! A collective's arguments, whose buffers say what its items are.

use nearwire::{Collective, ElementKind, Group, Reduction};
use pyo3::{exceptions::PyTypeError, prelude::*};

use crate::{
    arguments::{Length, choice, number},
    error::invalid,
    memory::{Item, Memory, Room},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Broadcast,
    Reduce,
    Allreduce,
    Gather,
    Scatter,
    Allgather,
    ReduceScatter,
    Alltoall,
}

const KINDS: [(&str, Kind); 8] = {
    use Kind::*;
    [
        ("allreduce", Allreduce),
        ("broadcast", Broadcast),
        ("reduce", Reduce),
        ("gather", Gather),
        ("scatter", Scatter),
        ("allgather", Allgather),
        ("reduce_scatter", ReduceScatter),
        ("alltoall", Alltoall),
    ]
};

const REDUCTIONS: [(&str, Reduction); 8] = {
    use Reduction::*;
    [
        ("sum", Sum),
        ("product", Product),
        ("min", Min),
        ("max", Max),
        ("average", Average),
        ("and", And),
        ("or", Or),
        ("xor", Xor),
    ]
};

/// Counts are of items until they have been [checked](Arguments::check), and then of elements.
pub struct Plan {
    kind: Kind,
    element: ElementKind,
    reduction: Reduction,
    root: usize,
    counts: Option<Vec<usize>>,
    input_counts: Option<Vec<usize>>,
}

pub struct Arguments {
    plan: Plan,
    data: Memory,
    input: Option<Memory>,
}

impl<'py> FromPyObject<'_, 'py> for Arguments {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        type Counts = Option<Vec<Length>>;
        let (kind, data, input, op, root, counts, input_counts) =
            given.extract::<(&str, Memory, Option<Memory>, &str, Bound<'py, PyAny>, Counts, Counts)>()?;
        let [counts, input_counts] = [counts, input_counts].map(|it| Some(it?.iter().map(|count| count.0).collect()));
        let (kind, reduction) = (choice("a collective", kind, &KINDS)?, choice("a reduction", op, &REDUCTIONS)?);
        let plan =
            Plan { kind, element: ElementKind::U8, reduction, root: number(&root, "a root")?, counts, input_counts };
        Ok(Self { plan, data, input })
    }
}

impl Arguments {
    /// Checks what the Rust API's types would have.
    pub fn check(self, group: &Group) -> PyResult<(Plan, Room, Option<Memory>)> {
        let Self { mut plan, data, input } = self;
        let typed = input.as_ref().filter(|_| data.len() == 0).unwrap_or(&data);
        if let Some(input) = input.as_ref().filter(|input| input.len() > 0) {
            if input.overlaps(&data) {
                return Err(invalid("the input overlaps the result. Leave `input` out to work in place"));
            } else if (input.item, input.item_len) != (typed.item, typed.item_len) {
                return Err(PyTypeError::new_err("the input and the result have different types of item"));
            }
        }
        plan.element = plan.element_of(typed.item)?;
        let (is_root, scale) = (plan.root == group.rank(), typed.item_len / plan.element.size());
        let whole = match plan.kind {
            Kind::Allgather | Kind::Alltoall => Some(&data),
            Kind::Gather => is_root.then_some(&data),
            Kind::Scatter | Kind::ReduceScatter if is_root || plan.kind != Kind::Scatter => {
                input.as_ref().or(Some(&data))
            }
            _ => None,
        };
        let items = whole.filter(|_| scale > 1 && plan.counts.is_none()).map_or(0, |it| it.len() / typed.item_len);
        if !items.is_multiple_of(group.size()) {
            return Err(invalid(format_args!("{items} items make no {} even blocks. Give counts", group.size())));
        }
        for count in plan.counts.iter_mut().chain(&mut plan.input_counts).flatten() {
            *count = count.saturating_mul(scale);
        }
        let is_only_read = match plan.kind {
            Kind::Broadcast | Kind::Scatter => is_root && input.is_none(),
            Kind::Reduce | Kind::Gather => !is_root,
            _ => false,
        };
        // SAFETY: such a rank's buffer is left as it is.
        let data = if is_only_read { unsafe { data.into_unwritten_room() } } else { data.into_room()? };
        Ok((plan, data, input))
    }
}

impl Plan {
    fn element_of(&self, item: Item) -> PyResult<ElementKind> {
        use Reduction::{Average, Sum};
        let reduces = matches!(self.kind, Kind::Reduce | Kind::Allreduce | Kind::ReduceScatter);
        let why = match item {
            Item::Number(element) => return Ok(element),
            Item::Complex(element) if !reduces || matches!(self.reduction, Sum | Average) => return Ok(element),
            Item::Bool if !matches!(self.reduction, Sum | Average) => return Ok(ElementKind::U8),
            _ if !reduces => return Ok(ElementKind::U8),
            Item::Complex(_) => "complex numbers have only a sum and an average",
            Item::Bool => "booleans have no sum or average. Reduce them with \"or\" or \"and\"",
            Item::Opaque => "only integers and floats in this machine's byte order can be reduced",
        };
        Err(PyTypeError::new_err(why))
    }

    pub fn describe<'a, D: AsMut<[u8]>>(&'a self, group: &'a Group, data: D) -> Collective<'a, u8, D> {
        let mut collective = match self.kind {
            Kind::Broadcast => group.broadcast(data, self.root),
            Kind::Reduce => group.reduce(data, self.reduction, self.root),
            Kind::Allreduce => group.allreduce(data, self.reduction),
            Kind::Gather => group.gather(data, self.root),
            Kind::Scatter => group.scatter(data, self.root),
            Kind::Allgather => group.allgather(data),
            Kind::ReduceScatter => group.reduce_scatter(data, self.reduction),
            Kind::Alltoall => group.alltoall(data),
        };
        if let Some(counts) = &self.counts {
            collective = collective.counts(counts);
        }
        if let Some(counts) = &self.input_counts {
            collective = collective.input_counts(counts);
        }
        collective.of_kind(self.element)
    }
}
