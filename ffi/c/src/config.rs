//! Settings.

use std::{ffi::c_char, ptr};

use nearwire::Config;

use crate::{
    args::{null, output, text},
    error::{NW_OK, Result, guard, nw_result_t},
};

/// An endpoint's settings. The defaults suit most programs.
pub struct nw_config_t(Config);

/// # Safety
/// `config` is null or valid.
pub(crate) unsafe fn or_from_env(config: *const nw_config_t) -> Result<Config> {
    // SAFETY: the caller's promise.
    Ok(unsafe { config.as_ref() }.map_or_else(Config::from_env, |config| Ok(config.0.clone()))?)
}

unsafe fn make(config: *mut *mut nw_config_t, settings: fn() -> nearwire::Result<Config>) -> nw_result_t {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let config = unsafe { output(config, "config") }?.write(ptr::null_mut());
        *config = Box::into_raw(Box::new(nw_config_t(settings()?)));
        Ok(NW_OK)
    })
}

/// Makes settings with the defaults, whatever the environment says.
///
/// Ownership: the caller frees `*config` with `nw_config_free`. It is NULL after an error.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_config_new(config: *mut *mut nw_config_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    unsafe { make(config, || Ok(Config::new())) }
}

/// Makes settings with the defaults, and the `NEARWIRE_*` variables applied.
///
/// Ownership: the caller frees `*config` with `nw_config_free`. It is NULL after an error.
/// Threads: any, while none changes the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_config_from_env(config: *mut *mut nw_config_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    unsafe { make(config, Config::from_env) }
}

/// Applies a setting, such as "routes" and "shm,tcp". Names and values are those of the `NEARWIRE_*` variables, with
/// or without that prefix and in any case. An error changes nothing.
///
/// Ownership: copies both texts.
/// Threads: one at a time for each `config`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_config_set(
    config: *mut nw_config_t,
    name: *const c_char,
    value: *const c_char,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe {
        let config = config.as_mut().ok_or_else(|| null("config"))?;
        config.0 = config.0.clone().set(text(name, "name")?, text(value, "value")?)?;
        Ok(NW_OK)
    })
}

/// Frees settings. NULL is ignored.
///
/// Ownership: takes `config`. Endpoints that were opened with it have their own copy.
/// Threads: any, once no other uses `config`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_config_free(config: *mut nw_config_t) {
    if !config.is_null() {
        // SAFETY: it came from a box, and the caller gives it up.
        drop(unsafe { Box::from_raw(config) });
    }
}
