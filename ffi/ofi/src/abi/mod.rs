//! libfabric's binary interface as of 1.17, under its C names. Later versions only add fields at the ends of structs.
//!
//! The macros also list each size, offset and value, for the test that compiles them against the real headers.

#![allow(non_camel_case_types)]

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr;)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) fn facts() -> Vec<String> {
            vec![$($(format!("{} == {}ULL", stringify!($name), $name),)*)*]
        }
    };
}

macro_rules! structs {
    ($($(#[$attribute:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $($(#[$attribute])* #[repr(C)] pub struct $name { $(pub $field: $type),* })*

        #[cfg(test)]
        pub(super) fn facts() -> Vec<String> {
            let mut facts = Vec::new();
            $(
                facts.push(format!("SIZE({}, {})", stringify!($name), size_of::<$name>()));
                $(
                    let (field, offset) = (stringify!($field).trim_start_matches("r#"), std::mem::offset_of!($name, $field));
                    facts.push(format!("FIELD({}, {field}, {offset}, {})", stringify!($name), size_of::<$type>()));
                )*
            )*
            facts
        }
    };
}

mod constants;
mod records;
mod tables;
#[cfg(test)]
mod tests;

pub use constants::*;
pub use records::*;
pub use tables::*;

pub type fi_addr_t = u64;

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// An option that libfabric 1.17 does not name.
pub const FI_OPT_MAX_MSG_SIZE: std::ffi::c_int = 12;

/// What follows `fi_domain_attr`: the first field since 1.20, and the second since 2.0.
#[repr(C)]
pub struct LaterDomainAttr {
    pub max_ep_auth_key: usize,
    pub max_group_id: u32,
}
