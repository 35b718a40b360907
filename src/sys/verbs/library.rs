//! Loads libibverbs on first need, so that one binary runs on machines with and without it.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    sync::OnceLock,
};

use super::abi;

const NAME: &str = "libibverbs.so.1";

macro_rules! functions {
    (required { $($name:ident: $type:ty;)* } optional { $($late:ident: $late_type:ty;)* }) => {
        pub struct Library {
            $(pub $name: $type,)*
            $(pub $late: Option<$late_type>,)*
        }

        impl Library {
            fn load() -> Result<Library, libloading::Error> {
                // SAFETY: the library's initialisers are sound, and each type below is that of its prototype.
                // It is never unloaded, so the functions stay valid.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new(NAME)?));
                    Ok(Library {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        $($late: library.get(stringify!($late).as_bytes()).ok().map(|symbol| *symbol),)*
                    })
                }
            }
        }
    };
}

type Context = *mut abi::Context;
type Opaque = *mut c_void;

functions! {
    required {
        ibv_get_device_list: unsafe extern "C" fn(*mut c_int) -> *mut *mut abi::Device;
        ibv_free_device_list: unsafe extern "C" fn(*mut *mut abi::Device);
        ibv_open_device: unsafe extern "C" fn(*mut abi::Device) -> Context;
        ibv_close_device: unsafe extern "C" fn(Context) -> c_int;
        ibv_query_device: unsafe extern "C" fn(Context, *mut abi::DeviceAttr) -> c_int;
        ibv_query_port: unsafe extern "C" fn(Context, u8, *mut abi::PortAttr) -> c_int;
        ibv_query_gid: unsafe extern "C" fn(Context, u8, c_int, *mut [u64; 2]) -> c_int;
        ibv_query_pkey: unsafe extern "C" fn(Context, u8, c_int, *mut u16) -> c_int;
        ibv_get_async_event: unsafe extern "C" fn(Context, *mut abi::AsyncEvent) -> c_int;
        ibv_ack_async_event: unsafe extern "C" fn(*mut abi::AsyncEvent);
        ibv_event_type_str: unsafe extern "C" fn(u32) -> *const c_char;
        ibv_fork_init: unsafe extern "C" fn() -> c_int;
        ibv_alloc_pd: unsafe extern "C" fn(Context) -> Opaque;
        ibv_dealloc_pd: unsafe extern "C" fn(Opaque) -> c_int;
        ibv_reg_mr: unsafe extern "C" fn(Opaque, Opaque, usize, c_int) -> *mut abi::Mr;
        ibv_dereg_mr: unsafe extern "C" fn(*mut abi::Mr) -> c_int;
        ibv_create_comp_channel: unsafe extern "C" fn(Context) -> *mut abi::CompChannel;
        ibv_destroy_comp_channel: unsafe extern "C" fn(*mut abi::CompChannel) -> c_int;
        ibv_create_cq: unsafe extern "C" fn(Context, c_int, Opaque, *mut abi::CompChannel, c_int) -> *mut abi::Cq;
        ibv_destroy_cq: unsafe extern "C" fn(*mut abi::Cq) -> c_int;
        ibv_get_cq_event: unsafe extern "C" fn(*mut abi::CompChannel, *mut *mut abi::Cq, *mut Opaque) -> c_int;
        ibv_ack_cq_events: unsafe extern "C" fn(*mut abi::Cq, u32);
        ibv_create_qp: unsafe extern "C" fn(Opaque, *mut abi::QpInitAttr) -> *mut abi::Qp;
        ibv_query_qp: unsafe extern "C" fn(*mut abi::Qp, *mut abi::QpAttr, c_int, *mut abi::QpInitAttr) -> c_int;
        ibv_modify_qp: unsafe extern "C" fn(*mut abi::Qp, *mut abi::QpAttr, c_int) -> c_int;
        ibv_destroy_qp: unsafe extern "C" fn(*mut abi::Qp) -> c_int;
        ibv_wc_status_str: unsafe extern "C" fn(u32) -> *const c_char;
    }
    optional {
        // Since rdma-core 28. Only this takes flags that a device may ignore.
        ibv_reg_mr_iova2: unsafe extern "C" fn(Opaque, Opaque, usize, u64, c_int) -> *mut abi::Mr;
        // Since rdma-core 32.
        _ibv_query_gid_table: unsafe extern "C" fn(Context, *mut abi::GidEntry, usize, u32, usize) -> isize;
        // Since rdma-core 35.
        ibv_is_fork_initialized: unsafe extern "C" fn() -> c_int;
    }
}

impl Library {
    pub fn get() -> Result<&'static Library, String> {
        static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
        let load = || {
            Library::load().map_err(|error| {
                format!("cannot load libibverbs ({error}); install libibverbs1 and ibverbs-providers, or rdma-core")
            })
        };
        LOADED.get_or_init(load).as_ref().map_err(String::clone)
    }

    /// Whether registered pages stay with the parent across `fork`. Linux sees to that since 5.12.
    ///
    /// Where they do not, a fork would also part the NIC from the driver's own queues, so the first call asks for
    /// `ibv_fork_init`. That takes each registered page away from the child, so users' memory must not be registered.
    pub fn fork_keeps_pages(&self) -> bool {
        // Asking is a round trip to the kernel.
        static ANSWER: OnceLock<bool> = OnceLock::new();
        // SAFETY: the functions take nothing. The second fails, with no harm done, if memory is already registered.
        *ANSWER.get_or_init(|| unsafe {
            let keeps = self.ibv_is_fork_initialized.is_some_and(|status| status() == abi::FORK_UNNEEDED);
            if !keeps {
                (self.ibv_fork_init)();
            }
            keeps
        })
    }

    pub fn event_in_words(&self, kind: u32) -> String {
        // SAFETY: the function returns a static string for any value.
        unsafe { CStr::from_ptr((self.ibv_event_type_str)(kind)) }.to_string_lossy().into_owned()
    }

    pub fn status_in_words(&self, status: u32) -> String {
        // SAFETY: the function returns a static string for any value.
        unsafe { CStr::from_ptr((self.ibv_wc_status_str)(status)) }.to_string_lossy().into_owned()
    }
}
