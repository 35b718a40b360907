//! `nearwire env`. The tests in `mpi/` start real jobs with what it prints.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::{Finished, NEARWIRE, finish, nearwire, program};

/// A folder with the command in `bin`.
struct Prefix(PathBuf);

impl Prefix {
    fn new(name: &str) -> Self {
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).canonicalize().unwrap();
        let prefix = Self(scratch.join(format!("env-{}-{name}", std::process::id())));
        fs::create_dir_all(prefix.0.join("bin")).unwrap();
        // Not a copy: a child that another test forks meanwhile would hold that open for writing.
        fs::hard_link(NEARWIRE, prefix.0.join("bin/nearwire")).unwrap();
        prefix
    }

    /// Makes an empty file, and returns its folder.
    fn add(&self, file: &str) -> String {
        let file = self.0.join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, "").unwrap();
        file.parent().unwrap().display().to_string()
    }

    fn shell(&self, script: &str) -> Finished {
        finish(program("sh").args(["-c", script]).current_dir(&self.0))
    }

    /// What a program that starts after the `eval` finds in `variable`.
    #[track_caller]
    fn exported(&self, arguments: &str, variable: &str) -> String {
        let script = format!("eval \"$(bin/nearwire env {arguments})\" && printenv {variable}");
        self.shell(&script).succeeded().stdout.trim_end().into()
    }
}

impl Drop for Prefix {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn each_library_gets_the_provider_and_its_own_settings() {
    let prefix = Prefix::new("libraries");
    let folder = prefix.add("lib/libfabric/libnearwire-fi.so");
    for (names, variable, value) in [
        (["openmpi", "Open-MPI"], "OMPI_MCA_mtl_ofi_provider_include", "nearwire"),
        (["mpich", "MPICH"], "MPIR_CVAR_NOLOCAL", "1"),
        (["intel", "impi"], "I_MPI_FABRICS", "ofi"),
    ] {
        for name in names {
            assert_eq!(prefix.exported(name, "FI_PROVIDER_PATH"), folder);
            assert_eq!(prefix.exported(name, "FI_PROVIDER"), "nearwire");
            assert_eq!(prefix.exported(name, variable), value);
        }
    }
}

#[test]
fn the_provider_is_found_in_each_usual_place_and_through_a_link() {
    let debian = format!("lib/{}-linux-gnu/libfabric/libnearwire-fi.so", std::env::consts::ARCH);
    for file in ["lib64/libfabric/libnearwire-fi.so", &debian, "bin/libnearwire_fi.so"] {
        let prefix = Prefix::new("places");
        let folder = prefix.add(file);
        let script = "ln -s bin/nearwire link; eval \"$(./link env mpich)\"; printenv FI_PROVIDER_PATH";
        assert_eq!(prefix.shell(script).succeeded().stdout.trim_end(), folder);
    }
}

#[test]
fn a_provider_that_is_named_wins_and_its_path_is_made_absolute() {
    let prefix = Prefix::new("named");
    prefix.add("lib/libfabric/libnearwire-fi.so");
    let folder = prefix.add("other/libnearwire-fi.so");
    for path in ["other", "./other/", "other/libnearwire-fi.so"] {
        assert_eq!(prefix.exported(&format!("intel --provider {path}"), "FI_PROVIDER_PATH"), folder);
    }
}

#[test]
fn a_path_with_a_shells_own_characters_comes_through_eval() {
    let prefix = Prefix::new("it's $HOME; `a` \"b\" \\ é");
    let folder = prefix.add("lib/libfabric/libnearwire-fi.so");
    assert_eq!(prefix.exported("mpich", "FI_PROVIDER_PATH"), folder);
    let unquoted = prefix.shell("eval $(bin/nearwire env mpich); printenv FI_PROVIDER_PATH FI_PROVIDER").succeeded();
    assert_eq!(unquoted.stdout, format!("{folder}\nnearwire\n"));
}

#[test]
fn without_a_provider_that_libfabric_can_load_nothing_is_printed_but_the_reason() {
    let prefix = Prefix::new("missing");
    prefix.add("a:b/libnearwire-fi.so");
    prefix.add("other/libnearwire-fi.so");
    prefix.add("other/libnearwire.so");
    for (arguments, reason) in [
        ("", "lib/libfabric. Install it with `make install`"),
        ("--provider nowhere", "nowhere is not libnearwire-fi.so or a folder that has it"),
        ("--provider other/libnearwire.so", "libnearwire.so is not libnearwire-fi.so"),
        ("--provider a:b", "at its colon"),
    ] {
        assert_eq!(prefix.shell(&format!("bin/nearwire env mpich {arguments}")).failed(1, reason).stdout, "");
    }
}

#[test]
fn an_unknown_library_is_answered_with_the_known_ones() {
    finish(&mut nearwire("env mvapich")).failed(2, "openmpi, mpich, intel");
}
