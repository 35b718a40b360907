//! The user's `NEARWIRE_*` variables.

use nearwire::{Config, Endpoint};

use super::finding::Finding;

pub fn variables(config: &nearwire::Result<Config>) -> Finding {
    // Names only, since one of the values is the key.
    let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().escape_debug().to_string());
    let names: Vec<_> = names.filter(|name| name.starts_with("NEARWIRE_")).collect();
    match config {
        Err(error) => Finding::failure(format!("{error}\nno route can be tried until this is mended")),
        Ok(_) if names.is_empty() => Finding::ok("the defaults"),
        Ok(_) => Finding::ok(names.join(", ")),
    }
}

/// The exchanges keep to loopback, so only this tries the user's own interfaces and port.
pub fn endpoint(opened: &nearwire::Result<Endpoint>) -> Finding {
    let endpoint = match opened {
        Ok(endpoint) => endpoint,
        Err(error) => return Finding::failure(error.to_string()),
    };
    let candidates: Vec<_> = endpoint.address().candidates().iter().map(ToString::to_string).collect();
    Finding::ok(if endpoint.address().port() == 0 {
        "opened; it only dials, as NEARWIRE_LISTEN says".to_owned()
    } else if candidates.is_empty() {
        "opened; only this network namespace can reach it".to_owned()
    } else {
        format!("opened; peers would dial {}, port {}", candidates.join(", "), endpoint.address().port())
    })
}
