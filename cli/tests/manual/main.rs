//! The README and the manual name only what exists. Their Rust is run as doctests, their C by `tools/check-install`,
//! and their Python by pytest.

#[path = "../common/mod.rs"]
mod common;
mod page;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use common::{finish, nearwire};
use page::{Page, links, root, spans, words};

#[track_caller]
fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

/// The text of every file under a folder, except this test's own.
fn text_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(_) if path.ends_with("tests/manual") => String::new(),
        Ok(entries) => entries.map(|entry| text_under(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    }
}

fn text_of(folders: &[&str]) -> String {
    folders.iter().map(|folder| text_under(&root().join(folder))).collect()
}

/// The words of the manual's code for which `is_wanted` holds, each after the name of its page.
fn named(is_wanted: impl Fn(&str) -> bool) -> BTreeSet<(String, String)> {
    let in_page = |page: &Page| -> Vec<_> {
        page.code()
            .flat_map(words)
            .filter(|word| is_wanted(word))
            .map(|word| (page.name.clone(), word.into()))
            .collect()
    };
    let found: BTreeSet<_> = Page::all().iter().flat_map(in_page).collect();
    assert!(!found.is_empty());
    found
}

#[track_caller]
fn assert_all_occur(names: BTreeSet<(String, String)>, code: &str) {
    let known: BTreeSet<_> = words(code).collect();
    let unknown = names.iter().filter(|(_, name)| !known.contains(name.as_str()));
    assert_none(unknown.map(|(page, name)| format!("{page}: the code has no {name}")).collect());
}

/// The flags in a command line or a help text, up to a `--` or a comment.
fn flags(text: &str) -> BTreeSet<&str> {
    let own = text.split([' ', '\n', ',']).take_while(|word| !["--", "#", "|"].contains(word));
    own.filter(|word| word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic)).collect()
}

fn help(arguments: &str) -> String {
    finish(&mut nearwire(&format!("{arguments} -h"))).succeeded().stdout
}

fn subcommands() -> Vec<String> {
    let help = help("");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| words(line).next());
    let names: Vec<_> = listed.filter(|name| *name != "help").map(String::from).collect();
    assert!(!names.is_empty(), "{help}");
    names
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut faults = Vec::new();
    for page in Page::all() {
        for link in links(&page.prose).filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
            let path = if file.is_empty() { root().join(&page.name) } else { page.folder().join(file) };
            let has = |anchor| Page::read(path.to_str().unwrap()).anchors().any(|known| known == anchor);
            if !path.exists() || !anchor.is_none_or(has) {
                faults.push(format!("{}: {link} leads nowhere", page.name));
            }
        }
    }
    assert_none(faults);
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read("README.md");
    let listed: Vec<_> = links(readme.section("Docs")).chain(["README.md"]).collect();
    let unlisted = Page::all().into_iter().filter(|page| !listed.contains(&page.name.as_str()));
    assert_none(unlisted.map(|page| format!("the README's table lacks {}", page.name)).collect());
}

#[test]
fn every_block_of_rust_is_a_doctest() {
    let library = text_of(&["src/lib.rs"]);
    let mut faults = Vec::new();
    for page in Page::all() {
        let is_included = library.contains(&format!("include_str!(\"../{}\")", page.name));
        for block in &page.blocks {
            match block.language.as_str() {
                "rust" | "rust,no_run" if is_included => {}
                "rust" | "rust,no_run" => faults.push(format!("{}: add it to `manual` in src/lib.rs", page.name)),
                "c" | "python" | "sh" | "text" | "toml" => {}
                other => faults.push(format!("{}: nothing checks a block marked {other:?}", page.name)),
            }
        }
    }
    assert_none(faults);
}

#[test]
fn the_library_knows_every_variable() {
    const UNKNOWN: &str = "NEARWIRE_NOT_IN_THE_MANUAL";
    let variables = named(|word| word.strip_prefix("NEARWIRE_").is_some_and(|name| !name.is_empty()));
    let mut bench = nearwire("bench --test latency --sizes 8 --plain");
    bench.envs(variables.iter().map(|(_, name)| (name, "")));
    bench.envs([(UNKNOWN, ""), ("NEARWIRE_INTERFACES", "lo"), ("NEARWIRE_LOG", "warn")]);
    let log = finish(&mut bench).succeeded().stderr;
    let unknown = log.lines().filter_map(|line| words(line.split_once(" is not a setting")?.0).last());
    assert_eq!(unknown.collect::<BTreeSet<_>>(), [UNKNOWN].into(), "{log}");

    // The library passes over these without a warning.
    let of_tests = named(|word| word.starts_with("NEARWIRE_TEST_"));
    assert_all_occur(of_tests, &text_of(&["src", "tests", "testbed", "cli/tests"]));
}

#[test]
fn the_header_has_every_c_name() {
    let is_c_name = |word: &str| (word.starts_with("nw_") || word.starts_with("NW_")) && !word.ends_with('_');
    assert_all_occur(named(is_c_name), &text_of(&["include"]));
}

#[test]
fn the_library_has_every_call_that_its_guides_name() {
    let is_name = |word: &&str| word.contains('_') && !word.starts_with('_') && !word.contains(char::is_uppercase);
    let mut names = BTreeSet::new();
    for page in ["docs/guide.md", "docs/services.md", "docs/regions.md", "docs/threads.md"].map(Page::read) {
        let calls = spans(&page.prose).flat_map(words).filter(is_name).filter(|word| !word.ends_with('_'));
        // The header has a test of its own.
        let calls = calls.filter(|word| !word.starts_with("nw_"));
        names.extend(calls.map(|call| (page.name.clone(), call.into())));
    }
    let examples = fs::read_dir(root().join("examples")).unwrap().map(|entry| entry.unwrap().file_name());
    let examples: String = examples.map(|name| format!(" {}", name.display())).collect();
    assert_all_occur(names, &(text_of(&["tests/public-api.txt", "ffi/python/tests/public-api.txt"]) + &examples));
}

#[test]
fn the_command_takes_every_flag() {
    let mut faults = Vec::new();
    for subcommand in subcommands() {
        let (help, start) = (help(&subcommand), format!("nearwire {subcommand} "));
        for page in Page::all() {
            for line in page.code().filter_map(|code| Some(code.split_once(&start)?.1)) {
                let known = flags(&help);
                faults
                    .extend(flags(line).difference(&known).map(|flag| format!("{}: {start}has no {flag}", page.name)));
            }
        }
    }
    assert_none(faults);
}

#[test]
fn the_page_of_the_command_has_each_flag_and_no_other() {
    let page = Page::read("docs/command.md");
    for subcommand in subcommands() {
        let help = help(&subcommand);
        let options = help.split("\n\n").find(|part| part.starts_with("Options:")).unwrap();
        let starts = options.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
        let options: Vec<_> = starts.map(|line| flags(line.split("  ").next().unwrap())).collect();
        let own_spans = spans(page.section(&subcommand)).filter(|span| span.starts_with('-'));
        let described: BTreeSet<_> = own_spans.flat_map(flags).chain(["--help"]).collect();
        for spellings in &options {
            assert!(!spellings.is_disjoint(&described), "docs/command.md lacks {spellings:?} of {subcommand}");
        }
        for flag in described {
            assert!(options.iter().any(|spellings| spellings.contains(flag)), "{subcommand} has no {flag}");
        }
    }
}
