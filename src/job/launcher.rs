//! What a launcher's variables say about this process's job.

use std::{ffi::OsString, os::fd::RawFd};

use crate::{Error, Result, config::trimmed, connect::port_of, log::printable};

const MOST_RANKS: usize = 1 << 20;
const RANK: &str = "NEARWIRE_RANK";
const SIZE: &str = "NEARWIRE_SIZE";
const ROOT: &str = "NEARWIRE_ROOT";
const PMI: (&str, &str) = ("PMI_RANK", "PMI_SIZE");

/// The variables for a rank and a size. A launcher comes before those that it is usually started by.
const LAUNCHERS: [(&str, &str); 6] = [
    (RANK, SIZE),
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    PMI,
    // Not SLURM_NTASKS, which a batch script also has, though it is one process.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("JOB_COMPLETION_INDEX", SIZE),
];

/// A process's rank, and the size of its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub rank: usize,
    pub size: usize,
}

impl Member {
    pub fn new(rank: usize, size: usize) -> Result<Self> {
        if !(1..=MOST_RANKS).contains(&size) {
            return Err(Error::invalid(format!("a job has 1 to {MOST_RANKS} ranks, not {size}")));
        }
        if rank >= size {
            return Err(Error::invalid(format!("a job of {size} has ranks 0 to {}, and no rank {rank}", size - 1)));
        }
        Ok(Self { rank, size })
    }
}

/// How the ranks find each other.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Launch {
    Alone,
    Root { root: String, port: u16 },
    Pmi { descriptor: RawFd },
}

impl Launch {
    pub fn at_root(root: &str) -> Result<Self> {
        let root = printable(root.trim());
        let port = port_of(&root).map_err(|error| error.said_of(format_args!("the job's root ({ROOT}) is wrong:")))?;
        Ok(Self::Root { root, port })
    }
}

/// Where a launcher waits to be dialled, and what it calls this process.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct PmiPort {
    pub place: String,
    pub id: u32,
}

struct Variables<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Variables<F> {
    fn text(&self, name: &str) -> Option<String> {
        Some(trimmed(&self.0(name)?.to_string_lossy()).to_owned()).filter(|value| !value.is_empty())
    }

    fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    /// A root is a way to leave PMI to an MPI library in the same process.
    fn allow_pmi(&self) -> bool {
        !self.has(ROOT) && !self.has(RANK)
    }

    fn number<T: TryFrom<u64>>(&self, name: &str) -> Result<T> {
        let text = self.text(name).ok_or_else(|| Error::invalid(format!("{name} is not set")))?;
        let number = text.parse::<u64>().ok().and_then(|number| number.try_into().ok());
        number.ok_or_else(|| {
            Error::invalid(format!("{name} cannot be \"{}\": it takes a whole number from 0", printable(&text)))
        })
    }

    fn member(&self, (rank, size): (&str, &str)) -> Result<Member> {
        Member::new(self.number(rank)?, self.number(size)?)
            .map_err(|error| error.said_of(format_args!("{rank} or {size} is wrong:")))
    }
}

/// Comes before [`detect`], because such a launcher puts no rank or size in the variables.
pub(super) fn pmi_port(variable: impl Fn(&str) -> Option<OsString>) -> Result<Option<PmiPort>> {
    let variables = Variables(variable);
    let Some(place) = variables.text("PMI_PORT").filter(|_| variables.allow_pmi() && !variables.has("PMI_FD")) else {
        return Ok(None);
    };
    let place = printable(&place);
    port_of(&place).map_err(|error| error.said_of("PMI_PORT is wrong:"))?;
    Ok(Some(PmiPort { place, id: variables.number("PMI_ID")? }))
}

pub(super) fn detect(variable: impl Fn(&str) -> Option<OsString>) -> Result<(Member, Launch)> {
    let variables = Variables(variable);
    if variables.allow_pmi() && variables.has("PMI_FD") {
        return Ok((variables.member(PMI)?, Launch::Pmi { descriptor: variables.number("PMI_FD")? }));
    }
    let is_given = |&(rank, size): &(&str, &str)| variables.has(rank) && (variables.has(size) || rank == RANK);
    let Some(names) = LAUNCHERS.into_iter().find(is_given) else {
        // Each process of a job that is half described would otherwise run as a job of one.
        return match [ROOT, SIZE, "PMIX_RANK"].into_iter().find(|name| variables.has(name)) {
            Some(name) => Err(Error::invalid(format!(
                "{name} is set, but no launcher gives a rank and a size. Set {RANK}, {SIZE} and {ROOT}"
            ))),
            None => Ok((Member { rank: 0, size: 1 }, Launch::Alone)),
        };
    };
    let member = variables.member(names)?;
    match variables.text(ROOT) {
        Some(root) => Ok((member, Launch::at_root(&root)?)),
        None if member.size == 1 => Ok((member, Launch::Alone)),
        None => Err(Error::invalid(format!(
            "{} makes this rank {} of {}, but the ranks have nowhere to meet. Give each {ROOT}=host:port, with rank \
             0's host and a free port, and the same secret in NEARWIRE_KEY",
            names.0, member.rank, member.size
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(environment: &str) -> impl Fn(&str) -> Option<OsString> {
        |name| environment.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
    }

    fn detect_in(environment: &str) -> Result<(Member, Launch)> {
        detect(variables(environment))
    }

    #[test]
    fn a_pmi_port_counts_only_without_a_descriptor_or_a_root() {
        let port_in = |environment: &str| pmi_port(variables(environment));
        let given = "PMI_PORT=a:1 PMI_ID=2 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2";
        assert_eq!(port_in(given).unwrap(), Some(PmiPort { place: "a:1".into(), id: 2 }));
        for other in ["PMI_FD=9", "NEARWIRE_ROOT=b:1", "NEARWIRE_RANK=0"] {
            assert_eq!(port_in(&format!("{given} {other}")).unwrap(), None);
        }
        assert!(port_in("PMI_PORT=a:1").unwrap_err().to_string().contains("PMI_ID is not set"));
        assert!(port_in("PMI_PORT=a PMI_ID=2").unwrap_err().to_string().contains("PMI_PORT is wrong"));
    }

    #[test]
    fn each_launcher_gives_its_rank_and_the_innermost_wins() {
        for environment in [
            "NEARWIRE_RANK=2 NEARWIRE_SIZE=5 PMI_RANK=0 PMI_SIZE=2 PMI_FD=9",
            "RANK=2 WORLD_SIZE=5 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2",
            "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=5 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 RANK=7",
            "PMI_RANK=2 PMI_SIZE=5 PMI_FD=9",
            "SLURM_PROCID='2' SLURM_STEP_NUM_TASKS=5 NEARWIRE_RANK=",
            "JOB_COMPLETION_INDEX=2 NEARWIRE_SIZE=5",
        ] {
            let found = detect_in(&format!("{environment} NEARWIRE_ROOT=[::1]:7400")).unwrap();
            let launch = Launch::Root { root: "[::1]:7400".into(), port: 7400 };
            assert_eq!(found, (Member { rank: 2, size: 5 }, launch), "{environment}");
        }
    }

    #[test]
    fn pmi_needs_no_root() {
        let found = detect_in("PMI_RANK=2 PMI_SIZE=5 PMI_FD=9 RANK=0 WORLD_SIZE=2").unwrap();
        assert_eq!(found, (Member { rank: 2, size: 5 }, Launch::Pmi { descriptor: 9 }));
    }

    #[test]
    fn a_process_without_a_launcher_is_alone() {
        for environment in ["", "SLURM_PROCID=0 SLURM_NTASKS=64", "RANK=major", "RANK=0 WORLD_SIZE=1"] {
            assert_eq!(detect_in(environment).unwrap(), (Member { rank: 0, size: 1 }, Launch::Alone), "{environment}");
        }
    }

    #[test]
    fn a_job_that_is_half_described_is_an_error_that_names_the_variable() {
        for (environment, complaint) in [
            ("NEARWIRE_RANK=1", "NEARWIRE_SIZE is not set"),
            ("NEARWIRE_SIZE=4", "NEARWIRE_SIZE is set, but no launcher"),
            ("NEARWIRE_ROOT=a:1 JOB_COMPLETION_INDEX=1", "Set NEARWIRE_RANK, NEARWIRE_SIZE"),
            ("PMIX_RANK=1", "PMIX_RANK is set"),
            ("RANK=1 WORLD_SIZE=2", "RANK makes this rank 1 of 2, but the ranks have nowhere to meet"),
            ("RANK=2 WORLD_SIZE=2", "RANK or WORLD_SIZE is wrong: a job of 2 has ranks 0 to 1"),
            ("RANK=-1 WORLD_SIZE=2", "RANK cannot be \"-1\""),
            ("RANK=0 WORLD_SIZE=0", "ranks, not 0"),
            ("RANK=0 WORLD_SIZE=99999999999", "ranks, not 99999999999"),
            ("RANK=0 WORLD_SIZE=2 NEARWIRE_ROOT=node0", "(NEARWIRE_ROOT) is wrong: \"node0\" is not host:port"),
            ("PMI_RANK=0 PMI_SIZE=2 PMI_FD=4294967296", "PMI_FD cannot be"),
        ] {
            let error = detect_in(environment).unwrap_err().to_string();
            assert!(error.contains(complaint), "{environment}: {error}");
        }
    }
}
