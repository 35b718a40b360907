//! What the ranks wrote, and nearwire's own account of their traffic.

use nearwire::Transport;

use super::control;

const SUMMARY: &str = "libfabric endpoint closed:";

/// Printed if the test fails.
pub struct Report {
    pub outputs: Vec<String>,
}

impl Report {
    pub fn new(outputs: Vec<String>) -> Self {
        assert!(!outputs.is_empty());
        Self { outputs }
    }

    #[track_caller]
    pub fn each_wrote(&self, text: &str) -> &Self {
        for (rank, output) in self.outputs.iter().enumerate() {
            assert!(output.contains(text), "rank {rank} did not write {text:?}");
        }
        self
    }

    /// A counter, such as `bytes_sent`, summed over the endpoints that `rank` has closed.
    pub fn counter(&self, rank: usize, name: &str) -> u64 {
        let summaries = self.outputs[rank].lines().filter_map(|line| Some(line.split_once(SUMMARY)?.1));
        let fields = summaries.flat_map(str::split_whitespace).filter_map(|field| field.split_once('='));
        fields.filter(|field| field.0 == name).map(|field| field.1.parse::<u64>().unwrap()).sum()
    }

    /// Asserts that a counter reached `least` in every rank. With a setting missing, a job passes without nearwire.
    #[track_caller]
    pub fn each_counted(&self, name: &str, least: u64) -> &Self {
        for rank in self.judged() {
            let count = self.counter(rank, name);
            assert!(count >= least, "rank {rank} has {name}={count}, and not {least} or more");
        }
        self
    }

    /// Asserts that each rank connected to others, and to each by the route that `expected` gives for the two.
    #[track_caller]
    pub fn took(&self, expected: impl Fn(usize, usize) -> Transport) -> &Self {
        for rank in self.judged() {
            let links = self.outputs[rank].lines().filter_map(|line| line.split_once("connected to peer \"rank"));
            let links: Vec<_> = links.map(|(_, link)| link).collect();
            assert!(!links.is_empty(), "rank {rank} connected to nobody");
            for link in links {
                let route = expected(rank, link.split_once('"').unwrap().0.parse().unwrap());
                assert!(link.contains(&format!(") over {route}")), "rank {rank} did not take {route} to rank {link}");
            }
        }
        self
    }

    #[track_caller]
    pub fn took_only(&self, route: Transport) -> &Self {
        self.took(|_, _| route)
    }

    /// Asserts shared memory within each block of ranks, and TCP between blocks.
    #[track_caller]
    pub fn spanned_nodes_of(&self, block: usize) -> &Self {
        self.took(|rank, peer| if rank / block == peer / block { Transport::Shm } else { Transport::Tcp });
        self.each_counted("peers_shm", (block > 1).into()).each_counted("peers_tcp", 1)
    }

    /// Asserts that nearwire warned of nothing, such as a death at an orderly end.
    #[track_caller]
    pub fn had_no_warning(&self) -> &Self {
        let lines = self.outputs.iter().flat_map(|output| output.lines());
        let mut ours = lines.filter(|line| line.contains("nearwire["));
        assert_eq!(ours.find(|line| line.contains("] WARN") || line.contains("] ERROR")), None);
        self
    }

    /// Asserts that no send waited for its receiver's answer, which would cost each a round trip.
    #[track_caller]
    pub fn sent_without_waiting(&self) -> &Self {
        let mut lines = self.outputs.iter().flat_map(|output| output.lines());
        assert_eq!(lines.find(|line| line.contains("sends waited for their receivers")), None);
        self
    }

    /// The ranks that nearwire should have carried.
    fn judged(&self) -> std::ops::Range<usize> {
        0..if control().is_some() { 0 } else { self.outputs.len() }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        const LAST_LINES: usize = 60;
        for (rank, output) in self.outputs.iter().enumerate().filter(|_| std::thread::panicking()) {
            let lines: Vec<_> = output.lines().collect();
            eprintln!(
                "---- output of rank {rank} ----\n{}",
                lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
            );
        }
    }
}
