//! Imports between the layers of `src/` point down. The table of layers is the one in `docs/architecture.md`.

use std::{collections::BTreeMap, fs, path::Path};

/// These do no I/O, read no clock and have no `unsafe`, so that a simulator and a fuzzer can drive them.
const PURE: [&str; 3] = ["proto", "session", "wire"];
const IMPURE_CRATES: [&str; 6] = ["getrandom", "libc", "memmap2", "nix", "socket2", "tokio"];
const IMPURE_STD: [&str; 9] = ["*", "env", "fs", "io", "net", "os", "process", "thread", "time"];
/// All that one link may use of `link` outside itself.
const COMMON_TO_LINKS: [&str; 2] = ["Fault", "Sizes"];

type Segments<'a> = Vec<&'a str>;

/// Words, `::` and single marks, without comments and literals.
fn tokens(mut text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let past =
        |text: &str, from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    let mut found = Vec::new();
    while let Some(first) = text.chars().next() {
        let raw = text.strip_prefix(['b', 'c']).unwrap_or(text).strip_prefix('r').unwrap_or("");
        let hashes = &raw[..raw.len() - raw.trim_start_matches('#').len()];
        let (len, is_code) = match first {
            _ if text.starts_with("//") => (past(text, 2, "\n"), false),
            _ if text.starts_with("/*") => (past(text, 2, "*/"), false),
            _ if raw[hashes.len()..].starts_with('"') => {
                (past(text, past(text, 0, "\""), &format!("\"{hashes}")), false)
            }
            '"' => (string_len(text), false),
            '\'' if text.starts_with("'\\") => (past(text, 3, "'"), false),
            '\'' if text.chars().nth(2) == Some('\'') => (past(text, 1, "'"), false),
            _ if text.starts_with("::") => (2, true),
            _ if is_word(first) => (text.find(|c| !is_word(c)).unwrap_or(text.len()), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        found.extend(is_code.then(|| &text[..len]));
        text = &text[len..];
    }
    found
}

fn string_len(text: &str) -> usize {
    let mut at = 1;
    while text.as_bytes()[at] != b'"' {
        at += if text.as_bytes()[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

/// Reads one path or one tree of a `use`, and adds each path that it names, with the name that it gives that.
fn read_tree<'a>(rest: &mut &[&'a str], mut path: Segments<'a>, paths: &mut Vec<(Segments<'a>, &'a str)>) {
    while let Some(&token) = rest.split_off_first() {
        if token == "{" {
            while rest[0] != "}" {
                read_tree(rest, path.clone(), paths);
                *rest = rest.strip_prefix(&[","]).unwrap_or(rest);
            }
            *rest = &rest[1..];
            return;
        }
        path.push(token);
        let Some(further) = rest.strip_prefix(&["::"]) else { break };
        *rest = further;
    }
    let mut name = path[path.len() - 1];
    if let ["as", alias, further @ ..] = *rest {
        (name, *rest) = (alias, further);
    }
    paths.push((path, name));
}

/// Every path in the file of `module`, with the name that it gets. Those into this crate start with `crate`.
fn paths_in<'a>(module: &[&'a str], mut rest: &[&'a str]) -> Vec<(Segments<'a>, &'a str)> {
    // For each open brace, the module that it opens, if any.
    let (mut braces, mut paths) = (Vec::new(), Vec::new());
    loop {
        match *rest {
            [] => return paths,
            ["mod", name, "{", ..] => {
                braces.push(Some(name));
                rest = &rest[2..];
            }
            ["{", ..] => braces.push(None),
            ["}", ..] => drop(braces.pop()),
            [first, "::", ..] | [first @ ("crate" | "super"), "as", ..] if first.starts_with(char::is_alphabetic) => {
                let here: Segments = module.iter().chain(braces.iter().flatten()).copied().collect();
                let known = paths.len();
                read_tree(&mut rest, Vec::new(), &mut paths);
                paths[known..].iter_mut().for_each(|(path, _)| *path = absolute(&here, path));
                continue;
            }
            _ => {}
        }
        rest = &rest[1..];
    }
}

fn absolute<'a>(here: &[&'a str], path: &[&'a str]) -> Segments<'a> {
    let mut full = if matches!(path[0], "self" | "super") { [&["crate"], here].concat() } else { Vec::new() };
    for &segment in path {
        match segment {
            "self" => {}
            "super" => drop(full.pop()),
            _ => full.push(segment),
        }
    }
    full
}

struct Layers {
    /// By top-level module, its row in the table, from the top.
    rows: BTreeMap<String, usize>,
    /// By name that the crate's root exports, the module that it comes from.
    homes: BTreeMap<String, String>,
}

impl Layers {
    fn read() -> Self {
        let (page, root) = (read("docs/architecture.md"), read("src/lib.rs"));
        let section = page.split("\n## ").find(|section| section.starts_with("Layers")).unwrap();
        let cells = section.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').nth(1).unwrap());
        let rows = cells
            .enumerate()
            .flat_map(|(row, cell)| cell.split('`').skip(1).step_by(2).map(move |name| (name.into(), row)));
        let exports = paths_in(&[], &tokens(&root));
        let homes = exports.iter().map(|(path, name)| (name.to_string(), path[usize::from(path[0] == "crate")].into()));
        Self { rows: rows.collect(), homes: homes.collect() }
    }

    /// What is wrong with this text as the file at `file`, which is relative to `src/`.
    fn faults(&self, file: &str, text: &str) -> Vec<String> {
        let module: Segments = file.trim_end_matches(".rs").split('/').filter(|&part| part != "mod").collect();
        let tokens = tokens(text);
        let mut faults: Vec<_> = paths_in(&module, &tokens)
            .iter()
            .filter_map(|(path, _)| Some(format!("src/{file}: {} {}", path.join("::"), self.fault(&module, path)?)))
            .collect();
        if PURE.contains(&module[0]) && tokens.contains(&"unsafe") {
            faults.push(format!("src/{file}: unsafe is not for this layer"));
        }
        faults
    }

    fn fault(&self, module: &[&str], path: &[&str]) -> Option<&'static str> {
        let ["crate", inner @ ..] = path else {
            let is_impure =
                IMPURE_CRATES.contains(&path[0]) || matches!(path, ["std", part, ..] if IMPURE_STD.contains(part));
            return (PURE.contains(&module[0]) && is_impure).then_some("is not for this layer");
        };
        let first = inner.first().copied().unwrap_or("");
        let home = self.homes.get(first).filter(|_| !self.rows.contains_key(first)).map_or(first, String::as_str);
        let (Some(from), Some(to)) = (self.rows.get(module[0]), self.rows.get(home)) else {
            return Some("is in no one layer");
        };
        match (module, home, inner.get(1)) {
            _ if to < from => Some("points up"),
            (["api", ..], "transport" | "ring", _) => Some("lets a front end know of a transport"),
            (["proto" | "session" | "wire", ..], "sys", _) => Some("is not for this layer"),
            (["transport" | "ring" | "sys", ..], "proto", _) => Some("lets a link know of matching"),
            (["transport", own, ..], "transport", part)
                if !["any", "carrier", "resumable"].contains(own)
                    && part.is_none_or(|part| part != own && !COMMON_TO_LINKS.contains(part)) =>
            {
                Some("lets one link know of another")
            }
            _ => None,
        }
    }
}

fn read(file: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap()
}

/// The files of the modules, relative to `src/`.
fn files_below(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder)).unwrap();
    let files = entries.map(Result::unwrap).flat_map(|entry| {
        let name = format!("{folder}{}", entry.file_name().display());
        if entry.path().is_dir() { files_below(&format!("{name}/")) } else { vec![name] }
    });
    files.filter(|file| file.ends_with(".rs") && file != "lib.rs").collect()
}

#[test]
fn the_table_has_each_module_and_no_other() {
    let files = files_below("");
    let mut modules: Vec<_> = files.iter().map(|file| file.split(['/', '.']).next().unwrap()).collect();
    modules.sort_unstable();
    modules.dedup();
    assert_eq!(Vec::from_iter(Layers::read().rows.keys()), modules);
}

#[test]
fn imports_point_down() {
    let layers = Layers::read();
    let faults = files_below("").into_iter().flat_map(|file| layers.faults(&file, &read(&format!("src/{file}"))));
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn each_way_of_breaking_the_rules_is_found() {
    let layers = Layers::read();
    for (file, text, complaint) in [
        ("ring/mod.rs", "use crate::transport::Link;", "crate::transport::Link points up"),
        (
            "ring/wake.rs",
            "use crate::{Tag, sys::{self as s}, transport::{shm::{A}}};",
            "crate::transport::shm::A points up",
        ),
        ("proto/tagged/send.rs", "fn f(_: &crate::Endpoint) {}", "crate::Endpoint points up"),
        ("log.rs", "macro_rules! m { () => { $crate::sys::f::<u8>() } }", "points up"),
        ("ring/mod.rs", "use super::connect;", "crate::connect points up"),
        ("ring/wake.rs", "mod a { fn f() {} } use super::{super::job::Job};", "crate::job::Job points up"),
        ("ring/wake.rs", r##"f('"', "\"", r#"a"b"#, '\''); crate::job::f();"##, "crate::job::f points up"),
        ("ring/wake.rs", "use crate::*;", "is in no one layer"),
        ("ring/wake.rs", "use crate as root;", "is in no one layer"),
        ("transport/tcp/mod.rs", "use super::shm;", "know of another"),
        ("transport/tcp/inlet.rs", "use crate::transport::{Fault, Link};", "Link lets one link know of another"),
        ("transport/mod.rs", "use crate::Message;", "know of matching"),
        ("proto/tagged/send.rs", "use std::{fmt, time::Instant};", "std::time::Instant is not for"),
        ("api/timed.rs", "use crate::transport::Link;", "lets a front end know of a transport"),
        ("proto/rma/mod.rs", "use crate::sys::Socket;", "crate::sys::Socket is not for"),
        ("wire/mod.rs", "fn f() { libc::read() }", "libc::read is not for"),
        ("wire/mod.rs", "fn f() { unsafe {} }", "unsafe is not for"),
    ] {
        let faults = layers.faults(file, text);
        assert!(matches!(&faults[..], [fault] if fault.contains(complaint)), "{text} gives {faults:?}");
    }
    let harmless = "// crate::job\nconst A: &str = \"crate::job\"; mod tests { use super::super::transport; }";
    assert_eq!(layers.faults("ring/wake.rs", harmless), [""; 0]);
}
