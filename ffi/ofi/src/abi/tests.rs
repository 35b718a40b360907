use std::{
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use super::{constants, records, tables};

const PRELUDE: &str = "
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#define IS_1_17 (FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION == 17)
#define SIZE(name, size) (IS_1_17 ? sizeof(struct name) == size : sizeof(struct name) >= size)
#define FIELD(name, field, offset, size) (offsetof(struct name, field) == offset && sizeof ((struct name *)0)->field == size)
";

/// The compiler's complaints, if it has any.
fn check(facts: &[String]) -> Result<(), String> {
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-w", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let assertions: String = facts.iter().map(|fact| format!("_Static_assert({fact}, \"{fact}\");\n")).collect();
    compiler.stdin.take().unwrap().write_all(format!("{PRELUDE}{assertions}").as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

#[test]
fn the_declarations_agree_with_libfabrics_headers() {
    if !Path::new("/usr/include/rdma/providers/fi_log.h").exists() {
        return nearwire_testbed::skip("libfabric-dev is not installed");
    }
    if let Err(complaints) = check(&[constants::facts(), records::facts(), tables::facts()].concat()) {
        panic!("{complaints}");
    }
    assert!(check(&["FIELD(fid, context, 0, 8)".into()]).is_err(), "a wrong offset went unnoticed");
}
