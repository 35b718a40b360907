//! `nearwire env`: the settings that put an MPI library on the libfabric provider.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};

/// The provider as it is installed, and as cargo builds it. libfabric loads either.
const FILE_NAMES: [&str; 2] = ["libnearwire-fi.so", "libnearwire_fi.so"];

#[derive(Args)]
#[command(after_help = "Example:\n  eval \"$(nearwire env mpich)\"\n  mpiexec -n 4 ./program")]
pub struct Options {
    /// The MPI library
    #[arg(ignore_case = true)]
    library: Library,
    /// The provider, or its folder [default: the one that was installed with this command]
    #[arg(long, value_name = "PATH")]
    provider: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Library {
    /// Open MPI 4 or 5, built with libfabric. Across nodes, also give mpirun `-x FI_PROVIDER_PATH -x FI_PROVIDER`
    #[value(name = "openmpi", alias = "open-mpi", alias = "ompi")]
    OpenMpi,
    /// MPICH, built with ch4:ofi
    Mpich,
    /// Intel MPI. Source its vars.sh first, which sets FI_PROVIDER_PATH too
    #[value(alias = "intelmpi", alias = "intel-mpi", alias = "impi")]
    Intel,
}

impl Library {
    /// Left to itself, each library keeps the traffic within a node on shared memory of its own.
    fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::OpenMpi => &[
                ("OMPI_MCA_pml", "cm"),
                ("OMPI_MCA_mtl", "ofi"),
                ("OMPI_MCA_mtl_ofi_provider_include", "nearwire"),
                // Version 5 makes one-sided calls with osc/rdma on btl/ofi. In version 4 that pair can crash, so it
                // must rank below osc/pt2pt, which Debian turns off and version 5 will not let anybody name.
                ("OMPI_MCA_btl", "self,ofi"),
                ("OMPI_MCA_osc", "^ucx"),
                ("OMPI_MCA_osc_rdma_priority", "5"),
            ],
            Self::Mpich => &[
                ("MPIR_CVAR_CH4_NETMOD", "ofi"),
                ("MPIR_CVAR_NOLOCAL", "1"),
                // Each rank still makes a queue to itself, of 1 MiB by default, and dies of SIGBUS if /dev/shm is short.
                ("MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_NUM_CELLS", "2"),
                // Without this promise about a window's pages, a NIC may not serve it.
                ("MPIR_CVAR_CH4_OFI_ENABLE_MR_ALLOCATED", "1"),
            ],
            Self::Intel => &[
                ("I_MPI_FABRICS", "ofi"),
                ("I_MPI_OFI_PROVIDER", "nearwire"),
                // The sender's rank then travels beside the tag, which lifts the tags' limit of 524287.
                ("MPIR_CVAR_CH4_OFI_ENABLE_DATA", "1"),
                // With any provider's own puts and gets, Intel MPI gives a dynamic window the size -1.
                ("MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0"),
            ],
        }
    }
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let folder = match &options.provider {
        Some(path) => folder_of(path)?,
        None => installed_folder()?,
    };
    let folder = folder.to_str().with_context(|| format!("{} is not UTF-8; move the provider", folder.display()))?;
    ensure!(!folder.contains(':'), "libfabric would split {folder} at its colon; move the provider");

    let common = [("FI_PROVIDER_PATH", folder), ("FI_PROVIDER", "nearwire")];
    let mut out = io::stdout().lock();
    for (name, value) in common.iter().chain(options.library.settings()) {
        // The semicolon keeps the lines apart when `eval` is given them without quotes.
        writeln!(out, "export {name}={};", quoted(value))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn holds_provider(folder: &Path) -> bool {
    FILE_NAMES.iter().any(|name| folder.join(name).is_file())
}

/// Absolute, since ranks may start in another folder. Links stay, as other nodes may resolve them otherwise.
fn folder_of(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let names_provider = path.is_file() && FILE_NAMES.iter().any(|name| path.ends_with(name));
    let folder = path.parent().filter(|_| names_provider).unwrap_or(&path);
    ensure!(holds_provider(folder), "--provider: {} is not {} or a folder that has it", path.display(), FILE_NAMES[0]);
    Ok(folder.components().collect())
}

fn installed_folder() -> Result<PathBuf> {
    let command = std::env::current_exe().context("cannot tell where this command is; give --provider")?;
    let beside = command.parent().unwrap_or(&command);
    let prefix = beside.parent().unwrap_or(beside);
    let libraries = ["lib".into(), "lib64".into(), format!("lib/{}-linux-gnu", std::env::consts::ARCH)];
    let installed = libraries.map(|library| prefix.join(library).join("libfabric"));
    match installed.iter().map(PathBuf::as_path).chain([beside]).find(|folder| holds_provider(folder)) {
        Some(folder) => Ok(folder.into()),
        None => bail!(
            "there is no {} in {}. Install it with `make install`, or give --provider PATH",
            FILE_NAMES[0],
            installed[0].display()
        ),
    }
}

/// `text` as one word of a shell.
fn quoted(text: &str) -> String {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-,+".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
