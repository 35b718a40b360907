//! Compiles our sizes, offsets and constants against the real `verbs.h`.

use std::{
    fmt::Write as _,
    io::Write as _,
    process::{Command, Stdio},
};

use super::abi;

pub struct Structure {
    pub name: &'static str,
    pub size: Option<usize>,
    /// The name, offset and size of each field.
    pub fields: &'static [(&'static str, usize, usize)],
}

pub const fn whole(size: usize) -> Option<usize> {
    Some(size)
}

pub const fn prefix(_: usize) -> Option<usize> {
    None
}

/// Compiles the claims after the header, and returns the compiler's complaints.
fn check(claims: &[String]) -> Result<(), String> {
    let mut source = String::from("#include <stddef.h>\n#include <infiniband/verbs.h>\n");
    for claim in claims {
        writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    }
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()))
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot run the C compiler: {error}"))?;
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
}

#[test]
fn declarations_match_the_real_header() {
    if let Err(why) = check(&[]) {
        assert!(std::env::var("NEARWIRE_TEST_STRICT").as_deref() != Ok("1"), "{why}");
        eprintln!("skipped: verbs.h is missing; install libibverbs-dev");
        return;
    }
    let mut claims: Vec<_> = abi::CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}")).collect();
    for Structure { name, size, fields } in abi::STRUCTURES {
        claims.extend(size.map(|size| format!("sizeof(struct {name}) == {size}")));
        for (field, offset, size) in fields.iter().filter(|(field, ..)| !field.starts_with('_')) {
            claims.push(format!("offsetof(struct {name}, {field}) == {offset}"));
            claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    // This one grows with the library's version, and we allocate it.
    claims.push(format!("sizeof(struct ibv_port_attr) <= {}", size_of::<abi::PortAttr>()));
    check(&claims).unwrap_or_else(|complaints| panic!("{complaints}"));
    assert!(check(&["sizeof(struct ibv_sge) == 1".into()]).is_err(), "the compiler accepts a false claim");
}
