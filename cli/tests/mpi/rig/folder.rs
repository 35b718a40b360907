//! A job's own folder, which holds the provider, the scripts, the program and each rank's output.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use super::{Mpi, output_of};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpi/programs");

/// Optimised, or the outside suites would take several times as long. Debug assertions stay on.
static PROVIDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("provider");
    let mut cargo = nearwire_testbed::cargo();
    cargo.args(["build", "--locked", "--package", "nearwire-ofi"]);
    cargo.args(["nearwire", "nearwire-ofi"].map(|name| format!("--config=profile.dev.package.{name}.opt-level=1")));
    output_of(cargo.arg("--target-dir").arg(&target));
    target.join("debug/libnearwire_fi.so")
});

pub struct Folder(PathBuf);

impl Folder {
    /// In /tmp, because the ranks' user may be shut out of the repository.
    pub fn new() -> Self {
        let provider = &*PROVIDER;
        let folder = Self(output_of(Command::new("mktemp").args(["-d", "/tmp/nearwire-mpi.XXXXXX"])).trim_end().into());
        folder.allow("", 0o1777);
        fs::copy(provider, folder.0.join("libnearwire-fi.so")).unwrap();
        folder.allow("libnearwire-fi.so", 0o755);
        folder
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.join(name)).unwrap_or_default()).into_owned()
    }

    /// Writes a shell script, and returns its path.
    pub fn script(&self, name: &str, text: &str) -> String {
        fs::write(self.0.join(name), format!("#!/bin/sh\n{text}\n")).unwrap();
        self.allow(name, 0o755)
    }

    /// Copies one of `programs/`, and returns its path.
    pub fn program(&self, name: &str) -> String {
        fs::copy(Path::new(PROGRAMS).join(name), self.0.join(name)).unwrap();
        self.allow(name, 0o755)
    }

    /// Writes the program that the C files of `programs/` make, and returns its path.
    pub fn scenarios(&self, mpi: Mpi) -> String {
        static BUILT: [OnceLock<Vec<u8>>; 4] = [const { OnceLock::new() }; 4];
        let program = self.0.join("scenarios");
        let bytes = BUILT[mpi as usize].get_or_init(|| {
            let files = fs::read_dir(PROGRAMS).unwrap().map(|entry| entry.unwrap().path());
            let sources: Vec<_> = files.filter(|file| file.extension().is_some_and(|ending| ending == "c")).collect();
            mpi.compile(&sources, &program);
            fs::read(&program).unwrap()
        });
        fs::write(&program, bytes).unwrap();
        self.allow("scenarios", 0o755)
    }

    fn allow(&self, name: &str, mode: u32) -> String {
        fs::set_permissions(self.0.join(name), Permissions::from_mode(mode)).unwrap();
        self.path(name)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
