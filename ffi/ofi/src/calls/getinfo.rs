//! `fi_getinfo`.

use std::{
    ffi::{c_char, c_int, c_void},
    ptr::null_mut,
};

use nearwire::{Address, raw::Severity};

use super::boundary::{copy_out, list, status, text};
use crate::{
    abi::*,
    errno::{Errno, Result},
    host,
    info::{self, Fit, Location, NAME},
};

/// An answer, before it is copied into libfabric's memory. It has the fields of 1.17, and no pointer that needs freeing.
struct Offer {
    caps: u64,
    source: Location,
    destination: Option<Address>,
    transmit: fi_tx_attr,
    receive: fi_rx_attr,
    endpoint: fi_ep_attr,
    domain: fi_domain_attr,
    /// The open fabric that the hints name. Open MPI 5 shares it among its parts only if the answer names it too, as
    /// `domain` does its domain.
    fabric: Fid,
}

pub unsafe extern "C" fn getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    answer: *mut *mut fi_info,
) -> c_int {
    status(|| {
        let mut hints = copy_or_zeros(hints);
        let [node, service] = [node, service].map(|given| text(given).map(|given| given.to_string_lossy()));
        // The arguments take the place of one of the hinted addresses.
        match flags & FI_SOURCE {
            0 if node.is_some() || service.is_some() => hints.dest_addrlen = 0,
            0 => {}
            _ => hints.src_addrlen = 0,
        }
        let offer = fit(version, &hints).and_then(|offer| locate(offer, node.as_deref(), service.as_deref(), flags));
        let offer = offer.map_err(|why| {
            // libfabric's own layers ask every provider for other kinds of endpoint.
            let is_routine = ![0, FI_EP_RDM].contains(&copy_or_zeros(hints.ep_attr).r#type);
            let severity = if is_routine { Severity::Debug } else { Severity::Info };
            host::log(severity, format_args!("fi_getinfo finds nothing: {why}"));
            Errno(FI_ENODATA)
        })?;
        answer.write(publish(offer)?);
        Ok(())
    })
}

/// `T` is one of the structs of attributes, for which zeros ask for nothing.
pub unsafe fn copy_or_zeros<T>(attributes: *const T) -> T {
    if attributes.is_null() { std::mem::zeroed() } else { attributes.read() }
}

unsafe fn fit(version: u32, hints: &fi_info) -> Fit<Offer> {
    let mut endpoint = copy_or_zeros(hints.ep_attr);
    info::fit_endpoint(&mut endpoint)?;
    let (mut transmit, mut receive) = (copy_or_zeros(hints.tx_attr), copy_or_zeros(hints.rx_attr));
    let mut domain = copy_or_zeros(hints.domain_attr);
    let caps = info::fit_caps(hints.caps)?;
    info::fit_transmit(&mut transmit, caps)?;
    info::fit_receive(&mut receive, caps)?;
    info::fit_domain(&mut domain, version)?;
    check_later_fields(hints.domain_attr, host::library_version())?;
    info::check_name("domain_attr.name", text(domain.name))?;
    let fabric = copy_or_zeros(hints.fabric_attr);
    info::check_name("fabric_attr.name", text(fabric.name))?;
    // That is what btl/ofi asks for.
    if version == self::version(1, 5) && hints.caps == FI_RMA | FI_ATOMIC && host::has_no_use_for_btl() {
        return Err("Open MPI 4 needs no btl, as it makes its one-sided calls with osc/pt2pt".into());
    }
    if hints.addr_format != FI_FORMAT_UNSPEC {
        return Err(format!("addr_format is {}, and must be FI_FORMAT_UNSPEC", hints.addr_format));
    }
    let source = Location::from_bytes(list(hints.src_addr.cast(), hints.src_addrlen))?;
    let destination = Some(list(hints.dest_addr.cast(), hints.dest_addrlen)).filter(|bytes| !bytes.is_empty());
    let destination =
        destination.map(Address::from_bytes).transpose().map_err(|error| format!("dest_addr: {error}"))?;
    Ok(Offer { caps, source, destination, transmit, receive, endpoint, domain, fabric: fabric.fabric })
}

/// Later versions have added two hints for what is not offered. The others that they have added are always met.
unsafe fn check_later_fields(domain: *const fi_domain_attr, library_version: u32) -> Fit {
    let later = domain.wrapping_add(1).cast::<LaterDomainAttr>();
    if !domain.is_null() && library_version >= version(1, 20) {
        info::up_to("domain_attr.max_ep_auth_key", (*later).max_ep_auth_key, 0)?;
    }
    if !domain.is_null() && library_version >= version(2, 0) {
        info::up_to("domain_attr.max_group_id", (*later).max_group_id as usize, 0)?;
    }
    Ok(())
}

fn locate(mut offer: Offer, node: Option<&str>, service: Option<&str>, flags: u64) -> Fit<Offer> {
    match (node, service) {
        (None, None) => {}
        _ if flags & FI_SOURCE != 0 => offer.source = Location::look_up(node, service, flags & FI_NUMERICHOST != 0)?,
        _ => {
            let why =
                "a host and a port do not give a peer's address, which holds a secret. Pass on what fi_getname gives";
            offer.destination = Some(node.and_then(|node| node.parse().ok()).ok_or(why)?);
        }
    }
    Ok(offer)
}

/// libfabric frees all of this with `free`, and fills in the provider's name and version.
unsafe fn publish(offer: Offer) -> Result<*mut fi_info> {
    let info = host::new_info().ok_or(Errno(FI_ENOMEM))?.as_mut();
    let name = || duplicate(NAME.to_bytes_with_nul()).cast();
    info.caps = offer.caps;
    (info.src_addr, info.src_addrlen) = (duplicate(&offer.source.to_bytes()), Address::LEN);
    if let Some(destination) = offer.destination {
        (info.dest_addr, info.dest_addrlen) = (duplicate(&destination.to_bytes()), Address::LEN);
    }
    info.tx_attr.write(offer.transmit);
    info.rx_attr.write(offer.receive);
    info.ep_attr.write(fi_ep_attr { auth_key: null_mut(), ..offer.endpoint });
    info.domain_attr.write(fi_domain_attr { name: name(), auth_key: null_mut(), ..offer.domain });
    ((*info.fabric_attr).name, (*info.fabric_attr).fabric) = (name(), offer.fabric);
    Ok(info)
}

/// Null if there is no memory, which libfabric takes for a field that is not set.
unsafe fn duplicate(bytes: &[u8]) -> *mut c_void {
    let copy = libc::malloc(bytes.len());
    copy_out(bytes, copy.cast(), bytes.len());
    copy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_that_later_versions_have_added_are_read_only_where_they_exist() {
        let is_met = |max_ep_auth_key, max_group_id, library_version| {
            #[repr(C)]
            struct Whole(fi_domain_attr, LaterDomainAttr);
            // SAFETY: zeros are hints for nothing, and the struct is as long as that of any version.
            unsafe {
                let whole = Whole(std::mem::zeroed(), LaterDomainAttr { max_ep_auth_key, max_group_id });
                check_later_fields((&raw const whole).cast(), library_version).is_ok()
            }
        };
        let versions = [version(1, 19), version(1, 20), version(2, 0)];
        assert_eq!(versions.map(|library| is_met(0, 0, library)), [true, true, true]);
        assert_eq!(versions.map(|library| is_met(1, 0, library)), [true, false, false]);
        assert_eq!(versions.map(|library| is_met(0, 1, library)), [true, true, false]);
    }
}
