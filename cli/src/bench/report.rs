//! The three forms of the results.

use serde_json::{Value, json};

use crate::pair::measure::{Row, Test};
use crate::pair::work::{Buffers, Side};
use crate::{route, table, units};

pub const BUILD_NOTE: &str =
    if cfg!(debug_assertions) { "This is a debug build, and many times slower: build with --release.\n" } else { "" };

pub fn plain(row: &Row) -> String {
    plain_line(row.test.name(), row.bytes, row.value)
}

pub fn plain_line(test: &str, bytes: usize, value: f64) -> String {
    // Six significant digits, as the yardstick's other programs print.
    let decimals = (5.0 - value.log10().floor()).clamp(0.0, 12.0) as usize;
    format!("{test} {bytes} {value:.decimals$}")
}

pub fn json(side: &Side, cpus: &[usize], rows: &[Row]) -> String {
    let rows = rows.iter().map(|Row { test, bytes, value, spread }| {
        let spread =
            spread.as_ref().map(|at| json!({ "samples": at.samples, "p50": at.p50, "p99": at.p99, "max": at.max }));
        json!({ "test": test.name(), "bytes": bytes, "value": value, "unit": test.unit(), "percentiles": spread })
    });
    let (peer, route) = (side.peer().to_string(), route::json(side.route()));
    let buffers = if side.buffers == Buffers::Shared { "shared" } else { "plain" };
    json!({ "peer": peer, "route": route, "cpus": cpus, "buffers": buffers, "rows": Value::from_iter(rows) })
        .to_string()
        + "\n"
}

pub fn table(side: &Side, cpus: &[usize], rows: &[Row]) -> String {
    let mut cells = vec![table::heading(&["test", "size", "result", "p50", "p99", "max"])];
    cells.extend(rows.iter().map(row_cells));
    let cpus: Vec<_> = cpus.iter().map(usize::to_string).collect();
    format!(
        "with   {}\nroute  {}\nCPUs   {}\n\n{}\nA latency is half a round trip. Each size was first checked byte for byte.\n{}{}",
        side.peer(),
        route::lines(side.route()).join("\n       "),
        cpus.join(" and "),
        table::format("<>>>>>", &cells),
        if side.buffers == Buffers::Shared { "Each message had a shared buffer of its own.\n" } else { "" },
        BUILD_NOTE,
    )
}

fn row_cells(row: &Row) -> Vec<String> {
    let time = |nanoseconds: f64| units::time(nanoseconds / 1e9);
    let result = match row.test {
        Test::Latency | Test::FreshLatency | Test::ColdLatency | Test::Exchange => time(row.value),
        Test::Rate | Test::Stream => format!("{} {}", units::rounded(row.value), row.test.unit()),
    };
    let mut cells = vec![row.test.name().to_owned(), units::bytes(row.bytes as u64), result];
    if let Some(spread) = &row.spread {
        cells.extend([time(spread.p50), spread.p99.map_or("-".to_owned(), time), time(spread.max)]);
    }
    cells
}
