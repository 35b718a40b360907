//! A route, as every subcommand shows it.

use nearwire::Route;
use serde_json::{Value, json};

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
        "kind": route.kind().to_string(),
        "detail": route.detail(),
        "refusals": Value::from_iter(refusals),
    })
}
