//! The libfabric that loaded this provider. Its functions are looked up by name, so that one binary suits many versions.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    fmt,
    mem::transmute_copy,
    ptr::{self, NonNull},
    sync::{
        OnceLock,
        atomic::{AtomicPtr, Ordering},
    },
};

use nearwire::raw::{Severity, note};

use crate::abi::*;

struct Host {
    version: u32,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    log_enabled: unsafe extern "C" fn(*const fi_provider, c_int, c_int) -> c_int,
    log: unsafe extern "C" fn(*const fi_provider, c_int, c_int, *const c_char, c_int, *const c_char, ...),
}

static HOST: OnceLock<Option<Host>> = OnceLock::new();
static PROVIDER: AtomicPtr<fi_provider> = AtomicPtr::new(ptr::null_mut());

impl Host {
    fn find() -> Option<Self> {
        // SAFETY: this loads nothing. A program that has libfabric linked in gets null, which is RTLD_DEFAULT.
        let library = unsafe { libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD) };
        // SAFETY: the handle is never closed, and the name ends in NUL.
        let symbol = |name: &CStr| NonNull::new(unsafe { libc::dlsym(library, name.as_ptr()) });
        // SAFETY: each function has this signature in every version.
        unsafe {
            let version: extern "C" fn() -> u32 = transmute_copy(&symbol(c"fi_version")?);
            Some(Self {
                version: version(),
                dupinfo: transmute_copy(&symbol(c"fi_dupinfo")?),
                log_enabled: transmute_copy(&symbol(c"fi_log_enabled")?),
                log: transmute_copy(&symbol(c"fi_log")?),
            })
        }
    }
}

fn host() -> Option<&'static Host> {
    HOST.get_or_init(Host::find).as_ref()
}

/// Makes the provider's record, given libfabric's version. libfabric writes to it, and keeps it for good.
pub fn register(describe: impl FnOnce(u32) -> fi_provider) -> *mut fi_provider {
    let Some(host) = host() else {
        note(Severity::Error, format_args!("the provider cannot find the functions of libfabric.so.1 in this process"));
        return ptr::null_mut();
    };
    // Before that its attributes end without `tclass`, and the provider would read and write past them.
    if host.version < version(1, 9) {
        let (major, minor) = (host.version >> 16, host.version & 0xffff);
        note(Severity::Error, format_args!("the provider needs libfabric 1.9 or later, and this is {major}.{minor}"));
        return ptr::null_mut();
    }
    let provider = Box::into_raw(Box::new(describe(host.version)));
    PROVIDER.store(provider, Ordering::Release);
    provider
}

/// The version of libfabric itself, which decides how long its structs are.
pub fn library_version() -> u32 {
    host().map_or(0, |host| host.version)
}

/// Whether this process has loaded MPICH, or a library that is built on it, as Intel MPI is.
pub fn has_mpich() -> bool {
    [c"libmpi.so.12", c"libmpich.so.12", c"libmpi_abi.so.1"].into_iter().any(has_loaded)
}

/// Whether this is Open MPI 4 under the settings of `nearwire env`. Those turn btl/ofi on for the sake of version 5.
/// Version 4 would never use its endpoint, which would cost each rank a port and a thread.
pub fn has_no_use_for_btl() -> bool {
    std::env::var_os("OMPI_MCA_osc").is_some_and(|osc| osc == "^ucx") && has_loaded(c"libopen-pal.so.40")
}

fn has_loaded(name: &std::ffi::CStr) -> bool {
    // SAFETY: this loads nothing, and gives back the one reference that it takes.
    unsafe {
        let library = NonNull::new(libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
        library.map(|library| libc::dlclose(library.as_ptr())).is_some()
    }
}

/// A zeroed `fi_info` with all its attributes, of the sizes that this libfabric has.
pub fn new_info() -> Option<NonNull<fi_info>> {
    // SAFETY: null asks for a new one.
    NonNull::new(unsafe { (host()?.dupinfo)(ptr::null()) })
}

/// Writes to nearwire's log and to libfabric's, as a user may be reading either.
#[cold]
pub fn log(severity: Severity, message: fmt::Arguments<'_>) {
    note(severity, message);
    let level = if matches!(severity, Severity::Error | Severity::Warn) { FI_LOG_WARN } else { FI_LOG_INFO };
    let provider = PROVIDER.load(Ordering::Acquire);
    let Some(host) = host().filter(|_| !provider.is_null()) else { return };
    // SAFETY: the provider's record is never freed, and the format takes one string.
    unsafe {
        if (host.log_enabled)(provider, level, FI_LOG_CORE) != 0 {
            let text = c_text(message);
            (host.log)(provider, level, FI_LOG_CORE, c"nearwire".as_ptr(), 0, c"%s\n".as_ptr(), text.as_ptr());
        }
    }
}

pub fn c_text(text: impl fmt::Display) -> CString {
    CString::new(text.to_string().replace('\0', " ")).unwrap_or_default()
}
