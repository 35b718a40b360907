//! Jobs in a guest that has RDMA.

use std::process::Command;

use super::cluster::take_turn;
use super::folder::Folder;
use super::{Job, Report, peers};

/// Runs each job to any end, in one boot, as an ordinary user with 8 MiB of locked memory.
#[track_caller]
pub fn run_in_guest<const JOBS: usize>(jobs: [Job; JOBS]) -> [Report; JOBS] {
    let _turn = take_turn();
    let folders = jobs.each_ref().map(|_| Folder::new());
    let mut script = String::from("hostname localhost\n");
    for (job, folder) in jobs.iter().zip(&folders) {
        let user = "prlimit --memlock=8388608 setpriv --reuid=65534 --regid=65534 --clear-groups";
        script += &format!("(cd {}\n{}\n) >&2 &\n", folder.root().display(), job.saboteur);
        script += &format!("{user} env -i {} >&2\n", job.write_scripts(folder, &["localhost"]));
        // What a guest writes stays in it, so the ranks' output comes back in its own.
        script.extend((0..job.ranks).map(|rank| format!("cat {}{rank}; printf '\\0'\n", folder.path("rank"))));
    }
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/rdma-guest"));
    // The guest lets anybody reach the folder that it starts in.
    guest.current_dir(peers()).env("RDMA_GUEST_TIMEOUT", "600").arg(folders[0].script("guest", &script));
    let output = guest.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    eprint!("{err}");
    assert!(output.status.success(), "the guest ended with {}:\n{out}", output.status);
    let mut outputs = out.split('\0').map(String::from);
    jobs.map(|job| Report::new(outputs.by_ref().take(job.ranks).collect()))
}
