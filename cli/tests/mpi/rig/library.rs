//! What differs between the libraries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{control, output_of, quoted};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mpi {
    /// Debian's version 4.
    Open,
    Open5,
    Mpich,
    Intel,
}

/// Where the libraries and the outside suites are. The first call installs what is missing.
pub fn peers() -> &'static str {
    static PEERS: LazyLock<String> = LazyLock::new(|| {
        let folder = match std::env::var_os("NEARWIRE_PEERS").filter(|folder| !folder.is_empty()) {
            Some(folder) => PathBuf::from(folder),
            None => std::env::home_dir().expect("a home").join(".cache/nearwire-peers"),
        };
        output_of(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/install-mpi-suites")).arg(&folder));
        folder.canonicalize().unwrap().display().to_string()
    });
    &PEERS
}

/// A Python environment that has mpi4py, with its tests in `test`.
pub fn mpi4py() -> String {
    format!("{}/mpi4py-4.1.2", peers())
}

impl Mpi {
    fn home(self) -> String {
        match self {
            Self::Open => "/usr".into(),
            Self::Open5 => format!("{}/ompi5", peers()),
            Self::Mpich => format!("{}/mpich5", peers()),
            Self::Intel => format!("{}/impi", peers()),
        }
    }

    /// What a user of this library has set already, followed by what `nearwire env` prints.
    pub(super) fn settings(self, provider: &Path) -> String {
        let home = quoted(self.home());
        let (name, own) = match self {
            Self::Open => ("openmpi", "MPI4PY_MPIABI=openmpi".into()),
            Self::Open5 => ("openmpi", format!("MPI4PY_MPIABI=openmpi LD_LIBRARY_PATH={home}/lib")),
            Self::Mpich => ("mpich", format!("MPI4PY_MPIABI=mpich LD_LIBRARY_PATH={home}/lib")),
            Self::Intel => ("intel", format!("MPI4PY_MPIABI=mpich I_MPI_ROOT={home} LD_LIBRARY_PATH={home}/lib")),
        };
        let ours =
            output_of(Command::new(env!("CARGO_BIN_EXE_nearwire")).args(["env", name, "--provider"]).arg(provider));
        let ours = match control() {
            Some(other) => {
                format!("{}FI_PROVIDER_PATH={home}/lib\n", ours.replace("=nearwire;", &format!("={other};")))
            }
            None => ours,
        };
        format!("export PATH={home}/bin:/usr/bin:/bin {own}\n{ours}")
    }

    /// The launcher's command, up to the program. `ssh` is how it reaches all hosts but the first.
    pub(super) fn launcher(self, hosts: &[&str], ranks: usize, ssh: &str) -> String {
        let each = ranks.div_ceil(hosts.len());
        let slots = hosts.iter().map(|host| format!("{host}:{each}")).collect::<Vec<_>>().join(",");
        let hosts = hosts.join(",");
        match self {
            Self::Open => format!(
                "mpirun.openmpi -n {ranks} --host {slots} --oversubscribe --bind-to none -x FI_PROVIDER_PATH -x FI_PROVIDER \
                 --mca plm_rsh_agent {ssh} --mca plm_rsh_no_tree_spawn 1"
            ),
            Self::Open5 => format!(
                "mpirun -n {ranks} --host {slots} --oversubscribe --bind-to none -x FI_PROVIDER_PATH -x FI_PROVIDER \
                 -x MPI4PY_MPIABI -x LD_LIBRARY_PATH --prtemca plm_ssh_agent {ssh} --prtemca plm_ssh_no_tree_spawn 1"
            ),
            Self::Mpich => format!("mpiexec -n {ranks} -hosts {slots} -launcher rsh -launcher-exec {ssh}"),
            Self::Intel => format!(
                "mpiexec -n {ranks} -hosts {hosts} -ppn {each} -genv I_MPI_PIN off -bootstrap rsh -bootstrap-exec {ssh}"
            ),
        }
    }

    pub(super) fn compile(self, sources: &[PathBuf], program: &Path) {
        let mut compiler = Command::new(if self == Self::Open { "mpicc.openmpi" } else { "gcc" });
        compiler.args(["-O2", "-Wall", "-Wextra", "-Werror", "-o"]).arg(program).args(sources);
        if self != Self::Open {
            let [include, lib] = ["include", "lib"].map(|folder| format!("{}/{folder}", self.home()));
            compiler.args(["-isystem", &include, "-L", &lib, "-Xlinker", "-rpath", "-Xlinker", &lib, "-lmpi"]);
        }
        output_of(&mut compiler);
    }
}
