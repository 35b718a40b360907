//! What the header and the library's symbols promise.

use std::{collections::BTreeSet, fmt::Write, fs, path::Path, process::Command};

use crate::{
    build::{self, HEADER, LIBRARY, OUT},
    run,
};

struct Function {
    comment: String,
    returns: String,
    name: String,
    parameters: Vec<String>,
}

fn functions() -> Vec<Function> {
    let header = fs::read_to_string(HEADER).unwrap();
    let (_, declarations) = header.split_once("extern \"C\" {").unwrap();
    let parse = |paragraph: &str| {
        let (comment, code): (Vec<_>, Vec<_>) = paragraph.lines().partition(|line| line.starts_with("//"));
        let code = code.concat();
        let (head, parameters) = code.strip_suffix(");")?.split_once('(')?;
        let (returns, name) = head.rsplit_once([' ', '*'])?;
        let parameters = parameters.split(',').filter(|&it| it != "void").map(|it| it.trim().into()).collect();
        Some(Function { comment: comment.join("\n"), returns: returns.into(), name: name.into(), parameters })
    };
    declarations.split("\n\n").filter_map(parse).collect()
}

#[test]
fn it_compiles_as_c99_and_cpp17_and_keeps_its_numbers_layouts_and_signatures() {
    run(&build::link(build::compiler("cc", "c99"), &build::source("frozen.c")));
    // The C++ compiler takes a .c file for C++.
    let mut compiler = build::compiler("c++", "c++17");
    compiler.arg("-Wold-style-cast");
    run(&build::link(compiler, &build::source("frozen.c")));
}

/// The start of the line of frozen.c that holds each number, type, field and function of the header.
fn lines_to_freeze() -> Vec<String> {
    let mut lines: Vec<_> = functions().iter().map(|function| format!("CALL({},", function.name)).collect();
    let (header, mut open_struct) = (fs::read_to_string(HEADER).unwrap(), None);
    for line in header.lines().filter(|line| !line.trim_start().starts_with(['/', '*'])) {
        let words: Vec<_> = line.split([' ', '*', ';', '[', ']']).filter(|word| !word.is_empty()).collect();
        match (open_struct, &words[..]) {
            (None, ["#define", name, _]) if !name.starts_with("NW_VERSION") => lines.push(format!("KEEPS({name},")),
            (None, ["typedef", "struct", name, "{"]) => open_struct = Some(*name),
            (None, ["typedef", _, name]) => lines.push(format!("TYPE({name},")),
            (None, ["typedef", _, "(", name, ..]) => lines.push(format!("TYPE({},", name.split(')').next().unwrap())),
            (Some(_), ["}", _]) => open_struct = None,
            (Some(name), [.., field, _]) if line.contains('[') => lines.push(format!("FIELD({name}, {field},")),
            (Some(name), [.., field]) => lines.push(format!("FIELD({name}, {field},")),
            _ => {}
        }
    }
    lines
}

#[test]
fn all_that_it_declares_is_frozen() {
    let (frozen, wanted) = (fs::read_to_string(build::source("frozen.c")).unwrap(), lines_to_freeze());
    let missing: Vec<_> = wanted.iter().filter(|start| !frozen.contains(&format!("\n{start}"))).collect();
    assert!(missing.is_empty(), "frozen.c needs a line for each of {missing:#?}");
    let is_pin = |line: &&str| ["KEEPS(", "TYPE(", "FIELD(", "CALL("].iter().any(|start| line.starts_with(start));
    assert_eq!(frozen.lines().filter(is_pin).count(), wanted.len(), "the header has lost something, or is misread");
}

#[test]
fn the_library_exports_what_it_declares() {
    let symbols = build::output_of(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(&*LIBRARY));
    let exported: BTreeSet<_> = symbols.lines().filter_map(|line| line.split(' ').nth(2)).map(String::from).collect();
    assert_eq!(exported, functions().into_iter().map(|function| function.name).collect());
    assert!(exported.iter().all(|name| name.starts_with("nw_")));
}

#[test]
fn each_function_says_who_owns_what_and_which_threads_may_call() {
    for Function { name, comment, .. } in functions() {
        assert!(comment.contains("// Ownership: ") && comment.contains("// Threads: "), "{name} does not say");
    }
}

#[test]
fn each_function_survives_null_for_every_pointer() {
    let mut program = String::from("#include \"check.h\"\nint main(void) {\n");
    for Function { returns, name, parameters, .. } in functions() {
        let zero = |parameter: &String| match parameter.rsplit_once(' ') {
            Some((kind, _)) if !parameter.contains('*') => format!("({kind}){{0}}"),
            _ => "NULL".into(),
        };
        let call = format!("{name}({})", parameters.iter().map(zero).collect::<Vec<_>>().join(", "));
        let ignores_null = ["nw_close", "nw_close_within", "nw_job_close", "nw_set_log_callback"].contains(&&*name);
        match &*returns {
            "nw_result_t" if ignores_null => writeln!(program, "OK({call});"),
            "nw_result_t" => writeln!(program, "REFUSES(\"NULL\", {call});"),
            _ => writeln!(program, "{call};"),
        }
        .unwrap();
    }
    let source = Path::new(OUT).join("nulls.c");
    fs::create_dir_all(OUT).unwrap();
    fs::write(&source, program + "}\n").unwrap();
    let mut compiler = build::compiler("cc", "c11");
    compiler.arg("-I").arg(build::source(""));
    run(&build::link(compiler, &source));
}
