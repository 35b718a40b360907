//! What all objects share: a face that C sees, followed by the provider's own part.

use std::{
    ffi::{c_int, c_void},
    sync::Arc,
};

use super::boundary::{absent, required};
use crate::{
    abi::*,
    domain::Domain,
    errno::{Errno, Result, refuse},
    state::State,
    waiting::WaitObject,
};

#[repr(C)]
struct Whole<Face, Own> {
    face: Face,
    own: Own,
}

/// The provider's part of an object.
pub trait Object: Sized {
    type Face;
    const CLASS: usize;

    /// Hands a new object to the caller.
    unsafe fn publish(self, to: *mut Fid, face: Self::Face) -> Result {
        to.write(Box::into_raw(Box::new(Whole { face, own: self })).cast());
        Ok(())
    }

    fn fid(context: Context, ops: &'static fi_ops) -> fid {
        fid { fclass: Self::CLASS, context, ops }
    }

    /// C may write to the face, so no reference covers it.
    #[inline(always)]
    unsafe fn of<'a>(fid: Fid) -> &'a Self {
        &(*fid.cast::<Whole<Self::Face, Self>>()).own
    }

    /// For an argument that could be any kind of object, or another provider's.
    unsafe fn checked<'a>(fid: Fid, ops: &'static fi_ops) -> Result<&'a Self> {
        if !std::ptr::eq(required(fid, "fid")?.ops, ops) {
            return Err(refuse(FI_EINVAL, "the object is another provider's"));
        }
        Ok(Self::of(fid))
    }

    unsafe fn destroy(fid: Fid) -> Self {
        Box::from_raw(fid.cast::<Whole<Self::Face, Self>>()).own
    }
}

/// Each domain and event queue holds a copy, so that the fabric can tell whether any is open.
#[derive(Clone)]
pub struct Fabric(pub Arc<()>);

impl Object for Fabric {
    type Face = fid_fabric;
    const CLASS: usize = FI_CLASS_FABRIC;
}

pub fn check_unused<T>(object: &Arc<T>, name: &str) -> Result {
    match Arc::strong_count(object) - 1 {
        0 => Ok(()),
        count => Err(refuse(FI_EBUSY, format_args!("the {name} cannot close, as {count} open objects use it"))),
    }
}

/// An object's place in its domain's state.
pub struct Member {
    pub domain: Arc<Domain>,
    pub index: usize,
}

impl Member {
    pub fn new(domain: &Arc<Domain>, insert: impl FnOnce(&mut State) -> usize) -> Self {
        Self { index: domain.with(insert), domain: domain.clone() }
    }

    /// Takes a queue, counter or address vector out of the state, unless an endpoint is bound to it.
    pub fn remove<T>(&self, class: usize, remove: impl FnOnce(&mut State, usize) -> T) -> Result<T> {
        self.domain.with(|state| {
            if state.ports.iter().any(|(_, port)| port.uses(class, self.index)) {
                return Err(refuse(FI_EBUSY, "close an endpoint before the objects that are bound to it"));
            }
            Ok(remove(state, self.index))
        })
    }
}

/// How the program said that it would wait for a queue or a counter. Blocking calls work whatever it said.
pub struct Wait {
    kind: c_int,
    pub object: Option<WaitObject>,
}

impl Wait {
    pub fn new(kind: c_int) -> Result<Self> {
        check_wait_kind(kind)?;
        Ok(Self { kind, object: (kind == FI_WAIT_FD).then(WaitObject::new).transpose()? })
    }

    pub unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result {
        describe_wait(self.kind, self.object.as_ref().map(WaitObject::descriptor), command, argument)
    }
}

pub fn check_wait_kind(kind: c_int) -> Result {
    match kind {
        FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_FD | FI_WAIT_YIELD => Ok(()),
        _ => Err(refuse(FI_ENOSYS, "wait_obj must be FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD or FI_WAIT_YIELD")),
    }
}

pub unsafe fn describe_wait(kind: c_int, descriptor: Option<c_int>, command: c_int, argument: *mut c_void) -> Result {
    let answer = match command {
        FI_GETWAITOBJ => kind,
        FI_GETWAIT => descriptor.ok_or_else(|| refuse(FI_ENODATA, "FI_GETWAIT needs an object with FI_WAIT_FD"))?,
        _ => return Err(Errno(FI_ENOSYS)),
    };
    required(argument, "arg")?;
    argument.cast::<c_int>().write(answer);
    Ok(())
}

/// The table of an object that can only be closed.
pub const fn closing_with(close: unsafe extern "C" fn(Fid) -> c_int) -> fi_ops {
    extern "C" fn bind(_: Fid, _: Fid, _: u64) -> c_int {
        -FI_ENOSYS
    }
    extern "C" fn control(_: Fid, _: c_int, _: *mut c_void) -> c_int {
        -FI_ENOSYS
    }
    fi_ops { size: size_of::<fi_ops>(), close, bind, control, ops_open: absent, tostr: absent, ops_set: absent }
}
