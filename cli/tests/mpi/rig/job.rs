//! Describing and starting a job.

use std::fmt::Display;
use std::process::Command;
use std::time::Duration;

use nearwire_testbed::{Resource, Spawn};

use super::folder::Folder;
use super::running::Running;
use super::{Cluster, Mpi, Report, mpi4py, output_of, quoted};

#[must_use]
pub struct Job {
    mpi: Mpi,
    pub(super) ranks: usize,
    program: Program,
    settings: String,
    wrapper: String,
    outlives_ranks: bool,
    pub(super) saboteur: &'static str,
    deadline: Duration,
    confine: Box<dyn Fn(Spawn) -> Spawn>,
}

enum Program {
    Scenario(String),
    Python(&'static str, String),
    Command(String),
}

impl Job {
    /// A scenario of the C program, with its arguments.
    pub fn scenario(mpi: Mpi, ranks: usize, words: impl Into<String>) -> Self {
        Self::new(mpi, ranks, Program::Scenario(words.into()))
    }

    /// A Python file of `programs/`.
    pub fn python(mpi: Mpi, ranks: usize, file: &'static str, arguments: impl Into<String>) -> Self {
        Self::new(mpi, ranks, Program::Python(file, arguments.into()))
    }

    /// An installed program. A shell splits `arguments`.
    pub fn command(mpi: Mpi, ranks: usize, program: &str, arguments: &str) -> Self {
        Self::new(mpi, ranks, Program::Command(format!("{} {arguments}", quoted(program))))
    }

    fn new(mpi: Mpi, ranks: usize, program: Program) -> Self {
        let (settings, wrapper, deadline) = (String::new(), String::new(), Duration::from_secs(240));
        Self {
            mpi,
            ranks,
            program,
            settings,
            wrapper,
            outlives_ranks: false,
            saboteur: "",
            deadline,
            confine: Box::new(|spawn| spawn),
        }
    }

    /// Sets a variable in each rank.
    pub fn env(mut self, name: &str, value: impl Display) -> Self {
        self.settings += &format!("export {name}={}\n", quoted(value));
        self
    }

    /// Starts each rank through this command.
    pub fn under(self, wrapper: &str) -> Self {
        Self { wrapper: wrapper.into(), ..self }
    }

    /// Hides the end of a rank from the launcher, which would kill the others before they could notice.
    pub fn outliving_ranks(self) -> Self {
        Self { outlives_ranks: true, ..self }
    }

    /// In a guest, runs this script as root beside the job, in its folder.
    pub fn beside(self, saboteur: &'static str) -> Self {
        Self { saboteur, ..self }
    }

    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Puts limits on the whole job, the launcher included.
    pub fn confined(self, confine: impl Fn(Spawn) -> Spawn + 'static) -> Self {
        Self { confine: Box::new(confine), ..self }
    }

    /// Runs the job to its end, which every rank must reach with status 0.
    #[track_caller]
    pub fn run(self, cluster: &Cluster) -> Report {
        self.start(cluster).finish()
    }

    /// Spreads the ranks over the nodes in blocks.
    pub fn start(self, cluster: &Cluster) -> Running {
        let folder = Folder::new();
        let hosts: Vec<_> = cluster.names.iter().map(String::as_str).collect();
        // The launcher logs in to another node once. A named pipe takes its command to a shell that waits there.
        let mut scripts = vec![self.write_scripts(&folder, &hosts)];
        for host in &hosts[1..] {
            output_of(
                Command::new("mkfifo")
                    .args(["-m", "666"])
                    .args(["in", "out"].map(|end| folder.path(&format!("{host}.{end}")))),
            );
            scripts.push(
                folder.script(host, &format!("{}\nsh -c \"$(cat {host}.in)\"\necho $? >{host}.out", login(&folder))),
            );
        }
        let shells = cluster.nodes.iter().zip(hosts).zip(scripts).map(|((node, host), script)| {
            let spawn = node.spawn(host).deadline(self.deadline).limit(Resource::RLIMIT_CORE, 0);
            (self.confine)(spawn).exec("/usr/bin/env", &["-i", &script])
        });
        Running { shells: shells.collect(), ranks: self.ranks, folder }
    }

    /// Returns the path of the script that launches the job.
    pub(super) fn write_scripts(&self, folder: &Folder, hosts: &[&str]) -> String {
        let program = match &self.program {
            Program::Scenario(words) => format!("{} {words}", folder.scenarios(self.mpi)),
            Program::Python(file, arguments) => {
                format!("{}/bin/python -m mpi4py {} {arguments}", quoted(mpi4py()), folder.program(file))
            }
            Program::Command(command) => command.clone(),
        };
        let (here, Self { settings, wrapper, .. }) = (folder.root().display(), self);
        let ending = match self.outlives_ranks {
            true => format!("touch ended$RANK; until [ $(ls ended* | wc -l) = {} ]; do sleep 0.1; done", self.ranks),
            false => "exit $status".into(),
        };
        let rank = format!(
            "export RANK=${{PMI_RANK:-$OMPI_COMM_WORLD_RANK}}
             exec >{here}/rank$RANK 2>&1
             export NEARWIRE_NAME=rank$RANK NEARWIRE_LOG=info
             {settings}{wrapper} {program}
             status=$?
             echo \"the rank ended with status $status\"
             {ending}"
        );
        let ssh = format!("host=$1; shift; printf '%s\\n' \"$*\" >{here}/$host.in; exit \"$(cat {here}/$host.out)\"");
        let launcher = self.mpi.launcher(hosts, self.ranks, &folder.script("login", &ssh));
        let settings = self.mpi.settings(folder.root());
        folder
            .script("launch", &format!("{}\n{settings}exec {launcher} {}", login(folder), folder.script("rank", &rank)))
    }
}

/// All that a shell on a node starts with, so that any other setting must come through the launcher.
fn login(folder: &Folder) -> String {
    format!("cd {}; export HOME=$PWD TMPDIR=$PWD PATH=/usr/bin:/bin; exec </dev/null", folder.root().display())
}
