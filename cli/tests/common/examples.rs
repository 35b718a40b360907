//! The library's examples, and what they must print.

/// The path of an example, which is built first unless it is fresh.
pub fn example(name: &str) -> String {
    // With --workspace the features are those of `cargo test --workspace`, which has built it already.
    let mut build = nearwire_testbed::cargo();
    let built = build.args(["build", "--workspace", "--message-format=json", "--example", name]).output().unwrap();
    assert!(built.status.success(), "cannot build {name}: {}", String::from_utf8_lossy(&built.stderr));
    let mut messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    messages.find_map(|message| message.unwrap()["executable"].as_str().map(String::from)).expect("an executable")
}

/// Checks that each of `size` ranks of `allreduce` printed the right sums, and gives the transports that each sent over.
#[track_caller]
pub fn check_sums(output: &str, size: u64) -> Vec<&str> {
    const LENGTH: u64 = 100_003;
    let first = size * (size + 1) / 2;
    let sums = format!("first {first}, last {}, total {}", first * LENGTH, first * LENGTH * (LENGTH + 1) / 2);
    let route = |rank| {
        let start = format!("rank {rank} of {size}: {sums}, sent over [");
        let line = output.lines().find_map(|line| line.strip_prefix(&start));
        line.unwrap_or_else(|| panic!("no line starts with {start:?} in:\n{output}")).split(']').next().unwrap()
    };
    (0..size).map(route).collect()
}
