//! Collectives.

use std::{ffi::c_void, slice};

use nearwire::{Collective, ElementKind, Endpoint, Group, Reduction};

use crate::{
    args::{Timeout, inputs, known_flags, null, range, tell},
    error::{Failure, NW_OK, Result, nw_result_t},
    group,
    growing::{self, Growing},
    ids::{NW_NO_REQUEST, nw_group_t, nw_request_t},
    number::{element_kind, nw_type_t},
    request::start_owned,
    state::{nw_endpoint_t, on, timed},
};

/// Which collective: an `NW_COLLECTIVE_` number. A block is one rank's share of a buffer, and blocks lie in the order of
/// the ranks.
pub type nw_collective_kind_t = u32;
/// Ends once every rank has entered it. It reads no field after `kind`.
pub const NW_COLLECTIVE_BARRIER: nw_collective_kind_t = 1;
/// Gives every rank's buffer the root's numbers.
pub const NW_COLLECTIVE_BROADCAST: nw_collective_kind_t = 2;
/// Combines all ranks' numbers, item by item, in the root's buffer. The others' buffers are left as they are.
pub const NW_COLLECTIVE_REDUCE: nw_collective_kind_t = 3;
/// Combines all ranks' numbers, item by item. Every rank gets the same bits.
pub const NW_COLLECTIVE_ALLREDUCE: nw_collective_kind_t = 4;
/// Brings every rank's block to the root, whose buffer has room for them all. In place, the root's own block is in its
/// place there, and each other rank's buffer is its block.
pub const NW_COLLECTIVE_GATHER: nw_collective_kind_t = 5;
/// Gives each rank's buffer its block of the root's input. In place, the root's buffer has all the blocks, and is left as
/// it is.
pub const NW_COLLECTIVE_SCATTER: nw_collective_kind_t = 6;
/// Brings every rank's block to every rank's buffer. In place, each rank's own block is in its place there.
pub const NW_COLLECTIVE_ALLGATHER: nw_collective_kind_t = 7;
/// Combines all ranks' inputs, and gives each rank's buffer its block of the result. In place, the buffer has all the
/// blocks: the rank's own gets the result, and the others may hold anything afterwards.
pub const NW_COLLECTIVE_REDUCE_SCATTER: nw_collective_kind_t = 8;
/// Sends each rank its block of the input, and puts the block from each rank in the buffer.
pub const NW_COLLECTIVE_ALLTOALL: nw_collective_kind_t = 9;

/// How a collective combines numbers: an `NW_REDUCTION_` number. Each result is rounded to the numbers' own type.
///
/// The numbers differ from those of `NW_OP_`, so that one of those is refused here.
pub type nw_reduction_t = u32;
/// The sum. Integers wrap around.
pub const NW_REDUCTION_SUM: nw_reduction_t = 101;
/// The product. Integers wrap around.
pub const NW_REDUCTION_PRODUCT: nw_reduction_t = 102;
/// The least. A NaN wins over any number.
pub const NW_REDUCTION_MIN: nw_reduction_t = 103;
/// The greatest. A NaN wins over any number.
pub const NW_REDUCTION_MAX: nw_reduction_t = 104;
/// The sum, divided by the number of ranks. Integers round towards zero.
pub const NW_REDUCTION_AVERAGE: nw_reduction_t = 105;
/// Bitwise and, for integers.
pub const NW_REDUCTION_AND: nw_reduction_t = 106;
/// Bitwise or, for integers.
pub const NW_REDUCTION_OR: nw_reduction_t = 107;
/// Bitwise exclusive or, for integers.
pub const NW_REDUCTION_XOR: nw_reduction_t = 108;

/// One rank's part in a collective. Every count is of numbers, not of bytes, and the numbers need not be aligned.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_collective_t {
    pub struct_size: u32,
    /// Must be 0.
    pub flags: u32,
    pub kind: nw_collective_kind_t,
    pub r#type: nw_type_t,
    /// For a reduce, an allreduce or a reduce-scatter.
    pub reduction: nw_reduction_t,
    /// A rank of the group, for a broadcast, a reduce, a gather or a scatter.
    pub root: u32,
    /// Gets the result, and has `count` numbers in all. Beside an input, it may be empty on the other ranks
    /// than the root of a reduce or a gather.
    pub buffer: *mut c_void,
    pub count: usize,
    /// Optional: this rank's `input_count` numbers, which are left as they are and must not overlap the buffer. Without
    /// them the collective works in place.
    pub input: *const c_void,
    pub input_count: usize,
    /// Optional: the length of each rank's block, for uneven blocks that follow each other with no gap. If one rank gives
    /// an array, all must. In a gather or a scatter, the other ranks than the root may fill theirs with zeros. In an
    /// alltoall they are what this rank gets from each.
    pub counts: *const usize,
    /// Optional, for an alltoall that is not in place: what this rank sends to each, if that differs from `counts`. With
    /// these, a NULL `input` is an empty one.
    pub input_counts: *const usize,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_collective_t {
    const FIRST_SIZE: usize = 72;
}

fn decode_reduction(reduction: nw_reduction_t) -> Result<Reduction> {
    Ok(match reduction {
        NW_REDUCTION_SUM => Reduction::Sum,
        NW_REDUCTION_PRODUCT => Reduction::Product,
        NW_REDUCTION_MIN => Reduction::Min,
        NW_REDUCTION_MAX => Reduction::Max,
        NW_REDUCTION_AVERAGE => Reduction::Average,
        NW_REDUCTION_AND => Reduction::And,
        NW_REDUCTION_OR => Reduction::Or,
        NW_REDUCTION_XOR => Reduction::Xor,
        _ => return Err(Failure::invalid(format!("`reduction` is {reduction}, which is no NW_REDUCTION_ number"))),
    })
}

/// The start and the length in bytes of `count` numbers.
fn extent(start: *const c_void, count: usize, element: ElementKind, name: &str) -> Result<(*mut u8, usize)> {
    match count.checked_mul(element.size()).filter(|&len| len <= isize::MAX as usize) {
        Some(len) => Ok((range(start.cast::<u8>(), count, name)?, len)),
        None => Err(Failure::invalid(format!("`{name}` cannot hold {count} numbers. Was that negative?"))),
    }
}

impl nw_collective_t {
    /// # Safety
    /// The buffer and the input are lent for as long as the result is used.
    unsafe fn operands(&self, element: ElementKind) -> Result<(&'static mut [u8], Option<&'static [u8]>)> {
        let (buffer, len) = extent(self.buffer, self.count, element, "buffer")?;
        let (input, input_len) = extent(self.input, self.input_count, element, "input")?;
        if buffer.addr().max(input.addr())
            < buffer.addr().saturating_add(len).min(input.addr().saturating_add(input_len))
        {
            return Err(Failure::invalid("`input` and `buffer` overlap. To work in place, leave `input` NULL"));
        }
        // An alltoall in which this rank sends nothing has counts for an input that may well be NULL.
        let has_input = !self.input.is_null() || !self.input_counts.is_null();
        // SAFETY: the caller's promise, and the two are apart.
        unsafe {
            Ok((slice::from_raw_parts_mut(buffer, len), has_input.then(|| slice::from_raw_parts(input, input_len))))
        }
    }
}

/// The Rust API's collective. That checks the root, the lengths and the counts when it starts.
///
/// # Safety
/// `collective` is null or valid, and its buffer and input are lent until the operation ends.
unsafe fn describe(group: &Group, collective: *const nw_collective_t) -> Result<Collective<'_, u8, &'static mut [u8]>> {
    if collective.is_null() {
        return Err(null("collective"));
    }
    // SAFETY: the caller's promise.
    let call = unsafe { growing::read(collective) }?;
    known_flags(call.flags, 0)?;
    let (root, reduction) = (call.root as usize, || decode_reduction(call.reduction));
    let on_buffer: &dyn Fn(&'static mut [u8]) -> Result<_> = match call.kind {
        NW_COLLECTIVE_BARRIER => return Ok(group.barrier()),
        NW_COLLECTIVE_BROADCAST => &|data| Ok(group.broadcast(data, root)),
        NW_COLLECTIVE_REDUCE => &|data| Ok(group.reduce(data, reduction()?, root)),
        NW_COLLECTIVE_ALLREDUCE => &|data| Ok(group.allreduce(data, reduction()?)),
        NW_COLLECTIVE_GATHER => &|data| Ok(group.gather(data, root)),
        NW_COLLECTIVE_SCATTER => &|data| Ok(group.scatter(data, root)),
        NW_COLLECTIVE_ALLGATHER => &|data| Ok(group.allgather(data)),
        NW_COLLECTIVE_REDUCE_SCATTER => &|data| Ok(group.reduce_scatter(data, reduction()?)),
        NW_COLLECTIVE_ALLTOALL => &|data| Ok(group.alltoall(data)),
        kind => return Err(Failure::invalid(format!("`kind` is {kind}, which is no NW_COLLECTIVE_ number"))),
    };
    let element = element_kind(call.r#type)?;
    // SAFETY: the caller's promise. Each array of counts has one for each rank.
    unsafe {
        let (buffer, input) = call.operands(element)?;
        let mut described = on_buffer(buffer)?.of_kind(element);
        if let Some(input) = input {
            described = described.input(input);
        }
        if !call.counts.is_null() {
            described = described.counts(inputs(call.counts, group.size(), "counts")?);
        }
        if !call.input_counts.is_null() {
            described = described.input_counts(inputs(call.input_counts, group.size(), "input_counts")?);
        }
        Ok(described)
    }
}

/// Carries a collective out. Every rank must start the same collectives on a group in the same order.
///
/// After `NW_ERR_INVALID` it has not started. Any other error fails the group for good and on every rank, and may leave
/// the result half written:
///
/// - `NW_ERR_MISMATCH`: two ranks made different calls, and the text names both.
/// - `NW_ERR_DIED`, or another ending of a peer: the group has lost the rank that `nw_last_peer` gives.
///   `nw_group_shrink` makes one without it.
/// - `NW_ERR_TIMED_OUT`: some rank's time-out passed. The text lists the ranks that had not entered, which can take a
///   second or two more to find out.
/// - `NW_ERR_INTERRUPTED`, or `NW_ERR_CANCELLED` for a request. The other ranks then get `NW_ERR_ABORTED`.
///
/// Ownership: borrows `collective` and what it points to.
/// Threads: the endpoint's. Those that use one group must agree on an order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_collective(
    endpoint: *mut nw_endpoint_t,
    group: nw_group_t,
    collective: *const nw_collective_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |it| {
            let group = group::held(it, group)?;
            let described = describe(&group, collective)?;
            timed!(it, Timeout(timeout), collective(described))?;
            Ok(NW_OK)
        })
    }
}

/// Starts an `nw_collective`. Its time-out fails the group, whether or not anybody waits for the request. See `nw_isend`
/// for `context` and `request`.
///
/// A group's collectives run in the order in which they were started, and other groups never hold them up. If the root,
/// the lengths, the counts or the reduction do not suit the collective, the request ends at once with `NW_ERR_INVALID`.
/// The status has the length of this rank's result in bytes, or after a failure the peer that was lost, if any.
///
/// Ownership: lends the buffer and the input. Borrows `collective` and the counts.
/// Threads: as `nw_collective`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_icollective(
    endpoint: *mut nw_endpoint_t,
    group: nw_group_t,
    collective: *const nw_collective_t,
    timeout: i64,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads. The slices are made under the lock, as another thread may
    // collect the request and free their memory as soon as that is released.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |it| {
            let deadline = Timeout(timeout).deadline();
            it.with(|endpoint, tables| {
                let described = describe(&group::entry(tables, group)?.group, collective)?;
                let start = |endpoint: &mut Endpoint| endpoint.until(deadline).start_collective(described);
                start_owned(endpoint, None, context, request, start).map(|_| NW_OK)
            })
        })
    }
}
