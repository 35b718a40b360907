//! Steering a job, and waiting for it.

use nearwire_testbed::{Process, eventually};

use super::Report;
use super::folder::Folder;

/// A job under way. It ends with its cluster, and its ranks' output is printed if the test fails.
pub struct Running {
    /// One for each node. The first is the launcher.
    pub(super) shells: Vec<Process>,
    pub(super) ranks: usize,
    pub(super) folder: Folder,
}

impl Running {
    fn output(&self, rank: usize) -> String {
        self.folder.read(&format!("rank{rank}"))
    }

    /// Waits until `rank` has written `text`, and returns the rest of that line.
    #[track_caller]
    pub fn await_line(&self, rank: usize, text: &str) -> String {
        let mut rest = None;
        eventually(&format!("rank {rank} writes {text:?}"), || {
            let (has_ended, output) = (self.shells[0].status().is_some(), self.output(rank));
            rest = output.split_once(text).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            let has_ended = has_ended || output.contains("the rank ended") && output.ends_with('\n');
            assert!(rest.is_some() || !has_ended, "rank {rank} ended without writing {text:?}");
            rest.is_some()
        });
        rest.unwrap()
    }

    /// Releases the ranks that wait for this word.
    pub fn tell(&self, word: &str) {
        std::fs::write(self.folder.path(word), "").unwrap();
    }

    fn report(&self) -> Report {
        Report::new((0..self.ranks).map(|rank| self.output(rank)).collect())
    }

    /// Waits for the launcher to end, in any way.
    #[track_caller]
    pub fn wait(&mut self) -> Report {
        self.shells[0].wait();
        self.report()
    }

    #[track_caller]
    pub fn finish(mut self) -> Report {
        let status = self.shells[0].wait();
        assert!(status.success(), "the launcher ended with {status}");
        assert!((0..self.ranks).all(|rank| self.output(rank).contains("the rank ended with status 0")));
        self.report()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            drop(self.report());
        }
    }
}
