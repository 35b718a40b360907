//! Tags, and how an operation ended.

use std::{ffi::c_void, ptr};

use nearwire::{Error, Filter, Finished, Status, Tag, internals::binding, raw::Completion};

use crate::{
    error::{Failure, NW_OK, Result, code_of, nw_result_t},
    growing::{Growing, Output},
    ids::{NW_NO_PEER, NW_NO_REQUEST, nw_peer_t, nw_request_t},
};

/// The 96 bits that receives match on, or a mask over them. `NW_TAG` makes one.
///
/// A receive accepts a message whose tag agrees with its own wherever its mask has a 1. This struct will never grow.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_tag_t {
    pub bits: u64,
    /// Suits a communicator, or a class of traffic.
    pub space: u32,
}

impl nw_tag_t {
    #[inline(always)]
    pub(crate) fn tag(self) -> Tag {
        Tag::new(self.bits).in_space(self.space)
    }

    #[inline(always)]
    pub(crate) fn under(self, mask: Self) -> Filter {
        Filter::masked(self.tag(), mask.bits).with_space_mask(mask.space)
    }
}

/// In a status's `flags`: the sender gave `data`.
pub const NW_STATUS_DATA: u32 = 1;

/// A message's envelope, and how its operation ended.
///
/// After a failure, `peer` is the one that it concerns, if any. The tag, data and length are then 0, unless the result
/// is `NW_ERR_TRUNCATED`, or `nw_recv_alloc` could not allocate.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_status_t {
    pub struct_size: u32,
    pub result: nw_result_t,
    /// The request, and the word that it was started with. Both are 0 after a blocking call.
    pub request: nw_request_t,
    pub context: *mut c_void,
    /// The message's source, or a send's or a call's destination.
    pub peer: nw_peer_t,
    /// The message's full length in bytes, or the reply's.
    pub length: usize,
    /// The sender's 64 bits that take no part in matching.
    pub data: u64,
    /// The tag as it was sent, or a call's method.
    pub tag_bits: u64,
    pub tag_space: u32,
    /// `NW_STATUS_` bits.
    pub flags: u32,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_status_t {
    const FIRST_SIZE: usize = 64;
}

/// A [`Status`] that can also be made here.
#[derive(Clone, Copy, Default)]
pub(crate) struct Envelope {
    pub peer: nw_peer_t,
    pub tag: Tag,
    pub length: usize,
}

impl From<Status> for Envelope {
    #[inline(always)]
    fn from(status: Status) -> Self {
        Self { peer: status.source().to_bits(), tag: status.tag(), length: status.len() }
    }
}

impl Envelope {
    #[inline(always)]
    pub fn status(self, result: nw_result_t, request: nw_request_t, context: *mut c_void) -> nw_status_t {
        nw_status_t {
            struct_size: 0,
            result,
            request,
            context,
            peer: self.peer,
            length: self.length,
            data: self.tag.data().unwrap_or(0),
            tag_bits: self.tag.bits(),
            tag_space: self.tag.space(),
            flags: self.tag.data().map_or(0, |_| NW_STATUS_DATA),
        }
    }
}

pub(crate) type Outcome = std::result::Result<Envelope, Error>;

/// Where the caller wants a status, if anywhere.
pub(crate) type Report = Output<nw_status_t>;

impl Report {
    #[inline(always)]
    pub fn ended(self, request: nw_request_t, Completion { context, result, .. }: Completion) -> Result {
        self.tell(request, ptr::with_exposed_provenance_mut(context as usize), result.map(Envelope::from))
    }

    pub fn finished(self, Finished { request, context, result, .. }: Finished) -> Result {
        let context = ptr::with_exposed_provenance_mut(context as usize);
        self.tell(binding::id_of(request).to_bits(), context, result.map(Envelope::from))
    }

    #[inline(always)]
    pub fn outcome(self, outcome: Outcome) -> Result {
        self.tell(NW_NO_REQUEST, ptr::null_mut(), outcome)
    }

    #[inline(always)]
    fn tell(self, request: nw_request_t, context: *mut c_void, outcome: Outcome) -> Result {
        match outcome {
            Ok(envelope) => {
                self.set(|| envelope.status(NW_OK, request, context));
                Ok(NW_OK)
            }
            Err(error) => Err(self.error(error, request, context)),
        }
    }

    #[cold]
    pub fn error(self, error: Error, request: nw_request_t, context: *mut c_void) -> Failure {
        let peer = error.peer().map_or(NW_NO_PEER, |peer| peer.to_bits());
        let envelope = error.status().map_or(Envelope { peer, ..Envelope::default() }, Envelope::from);
        self.set(|| envelope.status(code_of(&error), request, context));
        error.into()
    }

    #[cold]
    pub fn failure(self, peer: nw_peer_t, failure: Failure) -> Failure {
        self.set(|| Envelope { peer, ..Envelope::default() }.status(failure.code(), NW_NO_REQUEST, ptr::null_mut()));
        failure
    }
}
