//! Builds the library and the C programs, all under AddressSanitizer.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

pub const HEADER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../include/nearwire.h");
pub const WARNINGS: [&str; 4] = ["-Wall", "-Wextra", "-pedantic", "-Werror"];
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c");
pub const OUT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/c");

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The shared library, under its soname.
pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let host = output_of(Command::new("rustc").args(["--print", "host-tuple"]));
    let host = host.trim();
    output_of(
        nearwire_testbed::cargo()
            .args(["rustc", "--locked", "-p", "nearwire-c", "--crate-type", "cdylib", "--target-dir", OUT])
            // With a target named, build scripts do not get the flags.
            .args(["--target", host])
            // Rust's sanitizer flags are unstable. The runtime is the C compiler's.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("RUSTFLAGS", "-Zsanitizer=address -Zexternal-clangrt")
            .env_remove("CARGO_ENCODED_RUSTFLAGS"),
    );
    let link = Path::new(OUT).join("libnearwire.so.0");
    let _ = std::fs::remove_file(&link);
    std::os::unix::fs::symlink(format!("{host}/debug/libnearwire_c.so"), &link).unwrap();
    link
});

pub fn source(name: &str) -> PathBuf {
    Path::new(SOURCES).join(name)
}

pub fn compiler(program: &str, standard: &str) -> Command {
    let mut command = Command::new(program);
    command.arg(format!("-std={standard}")).args(WARNINGS).arg("-I").arg(Path::new(HEADER).parent().unwrap());
    command
}

/// The program is linked with the library only if it calls it directly.
pub fn link(mut compiler: Command, source: &Path) -> PathBuf {
    let program =
        Path::new(OUT).join(format!("{}.{}", source.file_stem().unwrap().display(), compiler.get_program().display()));
    compiler.args(["-g", "-fsanitize=address", "-pthread", "-o"]).arg(&program).arg(source);
    output_of(compiler.arg("-Wl,--as-needed").arg(&*LIBRARY).args(["-ldl", &format!("-Wl,-rpath,{OUT}")]));
    program
}

pub fn program(name: &str) -> PathBuf {
    link(compiler("cc", "c11"), &source(&format!("{name}.c")))
}
