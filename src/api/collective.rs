//! The description of a collective, which any kind of endpoint carries out.

use std::{fmt, marker::PhantomData, sync::Arc};

use super::Group;
use crate::{
    Element, ElementKind, Reduction, Result,
    buffer::{Buffer, Keeper, Operands},
    engine::{
        Engine, Started,
        collectives::{self, Prepared},
    },
    proto::{
        Owner,
        collective::{Arguments, Shape},
    },
    sys::Moment,
    wire::collective::Kind,
};
#[cfg(doc)]
use crate::{Endpoint, Scope};

/// One rank's part in a collective, which has not started. A [`Group`] makes one, and [`Endpoint::collective`],
/// [`Endpoint::start_collective`] or [`Scope::collective`] carries it out.
///
/// `D` is the buffer that gets the result: a `&mut [T]`, a `Vec<T>`, an array, or whatever else gives such a slice. The
/// collective works in place, unless it has an [`input`](Self::input).
#[must_use = "a collective does nothing until an endpoint carries it out"]
pub struct Collective<'a, T: 'static, D, I = &'static [T]> {
    group: &'a Group,
    arguments: Arguments<'a>,
    data: D,
    input: Option<I>,
    element: PhantomData<T>,
}

impl<'a, T: Element, D> Collective<'a, T, D> {
    #[inline]
    pub(super) fn new(group: &'a Group, kind: Kind, data: D, reduction: Reduction, root: usize) -> Self {
        let arguments = Arguments { kind, element: T::KIND, reduction, root, counts: None, input_counts: None };
        Self { group, arguments, data, input: None, element: PhantomData }
    }

    /// Takes this rank's numbers from `input`, which is left as it is. The other buffer then only gets the result.
    #[inline]
    pub fn input<I: AsRef<[T]>>(self, input: I) -> Collective<'a, T, D, I> {
        let Self { group, arguments, data, element, .. } = self;
        Collective { group, arguments, data, input: Some(input), element }
    }
}

impl<'a, T: Element, D, I> Collective<'a, T, D, I> {
    /// Makes the blocks uneven: each rank's has this many items, and they follow each other with no gap.
    ///
    /// Either all ranks give counts or none does. In a gather or a scatter only the root's are read. In an alltoall they
    /// are what this rank gets from each, and also what it sends, unless it has [`input_counts`](Self::input_counts).
    #[inline]
    pub fn counts(mut self, counts: &'a [usize]) -> Self {
        self.arguments.counts = Some(counts);
        self
    }

    /// How many items an alltoall sends to each rank, if it has an [`input`](Collective::input).
    #[inline]
    pub fn input_counts(mut self, counts: &'a [usize]) -> Self {
        self.arguments.input_counts = Some(counts);
        self
    }

    /// Takes the buffers' bytes for numbers of this type, for a program that knows the type only at run time.
    #[inline]
    pub fn of_kind(mut self, kind: ElementKind) -> Self {
        self.arguments.element = kind;
        self
    }
}

impl<'a, T: Element, D: AsMut<[T]>, I: AsRef<[T]>> Collective<'a, T, D, I> {
    /// Lends the buffers to `run`, which must end any operation that it starts with them, and gives the result back.
    #[inline(always)]
    pub(super) fn lend_to(mut self, run: impl FnOnce(Prepared<'a>) -> Result<()>) -> Result<D> {
        let (data, input) = (bytemuck::cast_slice_mut(self.data.as_mut()), self.input.as_ref().map(bytes_of));
        // SAFETY: both buffers stay where they are, and borrowed, until `run` has returned.
        run(unsafe { prepare(self.group, self.arguments, data, input, None) }?).map(|()| self.data)
    }

    /// Starts an operation that owns the buffers. Its own buffer gives `D` back.
    pub(super) fn start(self, engine: &mut Engine, deadline: Option<Moment>) -> Started
    where
        D: Send + Sync + 'static,
        I: Send + Sync + 'static,
    {
        let (mut buffer, input) = (Buffer::of_owner(self.data), self.input.map(Arc::new));
        let (room, keeper) = (buffer.room_at(0, usize::MAX), input.clone().map(|input| input as Keeper));
        let data = std::ptr::slice_from_raw_parts_mut(room.as_ptr(), room.len());
        // SAFETY: the operation has the one buffer, and the keeper the other. Nothing else reaches them.
        match unsafe { prepare(self.group, self.arguments, data, input.as_deref().map(bytes_of), keeper) } {
            Ok(prepared) => collectives::begin(engine, prepared, (buffer, Owner::LISTED), deadline),
            Err(error) => Err((error, buffer)),
        }
    }
}

impl<'a, 'buffers, T: Element, D: AsMut<[T]> + ?Sized, I: AsRef<[T]> + ?Sized>
    Collective<'a, T, &'buffers mut D, &'buffers I>
{
    /// # Safety
    /// An operation that is started with the result must end within `'buffers`.
    pub(super) unsafe fn lend(self) -> Result<Prepared<'a>> {
        let data = bytemuck::cast_slice_mut(D::as_mut(self.data));
        // SAFETY: the caller's promise.
        unsafe { prepare(self.group, self.arguments, data, self.input.map(bytes_of), None) }
    }
}

#[inline(always)]
fn bytes_of<T: Element>(items: &(impl AsRef<[T]> + ?Sized)) -> &[u8] {
    bytemuck::cast_slice(items.as_ref())
}

/// # Safety
/// As for [`Operands::new`].
#[inline(always)]
unsafe fn prepare<'a>(
    group: &'a Group,
    arguments: Arguments<'_>,
    data: *mut [u8],
    input: Option<&[u8]>,
    input_keeper: Option<Keeper>,
) -> Result<Prepared<'a>> {
    let shape = Shape::new(arguments, (group.rank() as u32, group.size() as u32), data.len(), input.map(<[u8]>::len))?;
    // SAFETY: the caller's promise.
    let operands = unsafe { Operands::new(data, input.unwrap_or_default(), input_keeper) };
    Ok(Prepared { group: &group.0, shape, operands })
}

impl<T, D, I> fmt::Debug for Collective<'_, T, D, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collective")
            .field("kind", &self.arguments.kind)
            .field("group", self.group)
            .finish_non_exhaustive()
    }
}
