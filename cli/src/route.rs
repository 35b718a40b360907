//! A route, as every subcommand shows it.

use nearwire::Route;
use serde_json::{Value, json};

/// Its kind, which for an encrypted one is `tcp+tls`.
pub fn short(route: &Route) -> String {
    format!("{}{}", route.kind(), if route.is_encrypted() { "+tls" } else { "" })
}

/// The route on one line, then each refusal on its own.
pub fn lines(route: &Route) -> Vec<String> {
    let refusals = route.refusals().iter().map(ToString::to_string);
    [format!("{}, {}", route.kind(), route.detail())].into_iter().chain(refusals).collect()
}

pub fn json(route: &Route) -> Value {
    let refusals = route.refusals().iter();
    let refusals = refusals.map(|refusal| json!({ "kind": refusal.kind().to_string(), "reason": refusal.reason() }));
    json!({
        "transport": route.kind().transport().map(|transport| transport.to_string()),
        "encrypted": route.is_encrypted(),
        "kind": route.kind().to_string(),
        "detail": route.detail(),
        "refusals": Value::from_iter(refusals),
    })
}
