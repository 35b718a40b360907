//! `nearwire run`, with shell scripts for ranks.

mod common;

use std::os::unix::process::CommandExt;
use std::process::Command;

use common::{Running, eventually, finish, is_gone, nearwire, shell, state};
use nearwire_testbed::{Spawn, seccomp::Verdict};
use nix::libc;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

fn run(options: &str, script: &str) -> Command {
    let mut command = nearwire(&format!("run {options} -- sh -c"));
    command.arg(script);
    command
}

fn words(job: &Running, lines: usize) -> Vec<String> {
    (0..lines).flat_map(|_| job.line().split(' ').map(String::from).collect::<Vec<_>>()).collect()
}

#[test]
fn ranks_learn_their_place_and_share_a_new_key_and_root() {
    let script = "echo $NEARWIRE_RANK/$NEARWIRE_SIZE $NEARWIRE_ROOT $NEARWIRE_KEY";
    let [first, second] = [(); 2].map(|()| finish(&mut run("-n 3", script)).succeeded());
    let shared = first.sorted_lines()[0].split_once(' ').unwrap().1;
    assert_eq!(first.sorted_lines(), [0, 1, 2].map(|rank| format!("{rank}/3 {shared}")));
    let (root, key) = shared.split_once(' ').unwrap();
    assert!(root.starts_with("127.0.0.1:") && key.len() == 32 && !second.stdout.contains(key));
}

#[test]
fn rank_0_can_listen_at_the_root() {
    let job = Running::start(&mut run("-n 1", "echo $NEARWIRE_ROOT; sleep 600"));
    std::net::TcpListener::bind(job.line()).unwrap();
}

/// Two `run`s on loopback as the nodes of one job, and a third that keeps their root's port free.
fn two_nodes(script: &str) -> [Running; 3] {
    let reservation = Running::start(&mut run("-n 1", "echo $NEARWIRE_ROOT; sleep 600"));
    let root = reservation.line();
    let [second, first] = [1, 0].map(|node| {
        Running::start(
            run(&format!("-n 2 --nodes 2 --node-index {node} --root {root}"), script).env("NEARWIRE_KEY", "k"),
        )
    });
    [first, second, reservation]
}

#[test]
fn a_node_numbers_its_ranks_within_the_job() {
    let [first, second, _port] = two_nodes("echo $NEARWIRE_RANK $NEARWIRE_LOCAL_RANK $NEARWIRE_SIZE $NEARWIRE_KEY");
    assert_eq!(first.finish().succeeded().sorted_lines(), ["0 0 4 k", "1 1 4 k"]);
    assert_eq!(second.finish().succeeded().sorted_lines(), ["2 0 4 k", "3 1 4 k"]);
}

#[test]
fn a_node_that_finishes_leaves_the_others_running() {
    let script = "[ $NEARWIRE_RANK -lt 2 ] && exit; trap 'exit 0' USR1; echo; while :; do sleep 0.05; done";
    let [first, second, _port] = two_nodes(script);
    first.finish().succeeded();
    words(&second, 2);
    second.signal(Signal::SIGUSR1);
    second.finish().succeeded();
}

#[test]
fn a_failure_on_one_node_ends_the_ranks_on_all() {
    let [first, second, _port] = two_nodes("[ $NEARWIRE_RANK = 3 ] && exit 7; sleep 600");
    first.finish().failed(7, "rank 3 (pid").failed(7, "ended the 2 still running");
    second.finish().failed(7, "rank 3 (pid").failed(7, "ended the 1 still running");
}

#[test]
fn with_keep_going_the_other_ranks_finish_and_the_failure_is_still_the_status() {
    let script = "[ $NEARWIRE_RANK = 1 ] && echo $$ && exit 7; trap 'echo finished; exit 0' USR1; echo; while :; do sleep 0.05; done";
    let job = Running::start(&mut run("--keep-going --grace 0 -n 3", script));
    let failed = words(&job, 3).concat();
    eventually("the rank has been reaped", || !std::path::Path::new("/proc").join(&failed).exists());
    // Longer than a job that does not keep going takes to end its ranks.
    std::thread::sleep(std::time::Duration::from_millis(300));
    job.signal(Signal::SIGUSR1);
    let finished = job.finish().failed(7, "exited with status 7. The other ranks go on");
    assert_eq!(finished.stdout.matches("finished").count(), 2, "{finished:?}");
}

#[test]
fn losing_either_process_of_a_nodes_run_ends_the_other_nodes() {
    for is_supervisor in [false, true] {
        let [first, second, _port] = two_nodes("echo $PPID; sleep 600");
        let supervisor = Pid::from_raw(words(&first, 2)[0].parse().unwrap());
        words(&second, 2);
        kill(if is_supervisor { supervisor } else { first.pid() }, Signal::SIGKILL).unwrap();
        second.finish().failed(1, "node 0 was lost");
    }
}

#[test]
fn a_node_that_waits_for_another_times_out_or_can_be_interrupted() {
    let reservation = Running::start(&mut run("-n 1", "echo $NEARWIRE_ROOT; sleep 600"));
    let root = reservation.line();
    let mut alone = run(&format!("-n 2 --nodes 3 --node-index 0 --root {root}"), "echo started");
    let waiting = Running::start(alone.env("NEARWIRE_KEY", "k"));
    eventually("it listens", || std::net::TcpStream::connect(&root).is_ok());
    waiting.signal(Signal::SIGINT);
    assert_eq!(waiting.finish().failed(130, "SIGINT").stdout, "");
    finish(alone.env("NEARWIRE_TIMEOUT", "200ms"))
        .failed(1, "numbered by --node-index")
        .failed(1, "1-2 of 3 did not join");
}

#[test]
fn bad_options_say_what_they_take() {
    for (options, status, message) in [
        ("-n 0", 2, "1..=65536"),
        ("-n 1 --grace soon", 2, "seconds"),
        ("-n 1 --root nowhere", 1, "HOST:PORT"),
        ("-n 1 --nodes 2", 2, "--node-index"),
        ("-n 1 --nodes 2 --node-index 2", 1, "0 to 1"),
        ("-n 1 --nodes 2 --node-index 0", 1, "--root"),
        ("-n 1 --nodes 2 --node-index 0 --root localhost:1", 1, "NEARWIRE_KEY"),
    ] {
        finish(&mut run(options, "true")).failed(status, message);
    }
    finish(&mut nearwire("run -n 2 /no/such/program")).failed(127, "\"/no/such/program\" as rank 0");
}

#[test]
fn the_status_is_that_of_the_failed_rank() {
    finish(&mut run("-n 3", "exit 7")).failed(7, "exited with status 7");
    let crash = finish(&mut run("-n 3", "[ $NEARWIRE_RANK = 1 ] && kill -KILL $$; sleep 600"));
    crash.failed(137, "rank 1 (pid").failed(137, "killed by SIGKILL").failed(137, "ended the 2 still running");
    finish(&mut run("-n 1", "kill -40 $$")).failed(168, "killed by signal 40");
}

#[test]
fn a_rank_that_ignores_sigterm_is_killed_after_the_grace() {
    let script = "trap '' TERM; trap 'exit $((NEARWIRE_RANK + 3))' USR1; echo $$; while :; do sleep 0.05; done";
    let job = Running::start(&mut run("-n 2 --grace 0.1 --label", script));
    let ranks = words(&job, 2);
    kill(Pid::from_raw(ranks[1].parse().unwrap()), Signal::SIGUSR1).unwrap();
    job.finish().failed(if ranks[0] == "[0]" { 3 } else { 4 }, "ended the 1 still running");
    assert!(is_gone(&ranks[3]));
}

#[test]
fn lines_written_in_pieces_stay_whole() {
    let script = "for i in 1 2 3; do printf a$NEARWIRE_RANK; sleep 0.02; echo b; done; printf end; echo oops >&2";
    let job = finish(&mut run("-n 2 --label", script)).succeeded();
    let expected = ["[0] a0b", "[0] a0b", "[0] a0b", "[0] end", "[1] a1b", "[1] a1b", "[1] a1b", "[1] end"];
    assert_eq!(job.sorted_lines(), expected);
    assert!(job.stderr.contains("[0] oops\n") && job.stderr.contains("[1] oops\n"));
}

#[test]
fn long_lines_stay_whole_and_one_rank_passes_unchanged() {
    let line = |length| format!("head -c {length} /dev/zero | tr '\\0' $NEARWIRE_RANK");
    let job = finish(&mut run("-n 3", &format!("{}; echo", line(500_000)))).succeeded();
    assert!(job.sorted_lines() == ["0", "1", "2"].map(|rank| rank.repeat(500_000)));
    assert!(finish(&mut run("-n 1", &line(3_000_000))).succeeded().stdout == "0".repeat(3_000_000));
}

#[test]
fn only_rank_0_reads_the_input() {
    assert_eq!(finish(&mut shell("echo hello | $0 run -n 3 --label cat")).succeeded().stdout, "[0] hello\n");
}

#[test]
fn a_prompt_shows_before_it_is_answered() {
    let script = "answer=$(mktemp -u); $0 run -n 2 sh -c '[ $NEARWIRE_RANK = 0 ] || printf N=; until [ -e $0 ]; do sleep 0.05; done' $answer |
                  { head -c 2; touch $answer; cat; }; rm $answer";
    assert_eq!(finish(&mut shell(script)).succeeded().stdout, "N=");
}

#[test]
fn a_closed_output_ends_the_job_and_a_full_one_fails_it() {
    let piped = finish(&mut shell("$0 run -n 2 yes | head -n 1"));
    assert!(piped.stdout == "y\n" && piped.stderr.contains("SIGPIPE"), "{piped:?}");
    finish(&mut shell("$0 run -n 1 echo hello >/dev/full")).failed(1, "output was lost");
}

#[test]
fn a_report_that_cannot_be_written_changes_no_status() {
    for (job, status) in [("-n 1 sh -c 'exit 3'", 3), ("-n 1 /no/such/program", 127), ("-n 1 --root nowhere true", 1)] {
        assert_eq!(finish(&mut shell(&format!("$0 run {job} 2>/dev/full"))).status, Some(status), "{job}");
    }
}

#[test]
fn many_ranks_start_under_a_low_descriptor_limit_and_keep_it() {
    let job = finish(&mut shell("ulimit -Sn 32; $0 run -n 40 sh -c 'ulimit -Sn'")).succeeded();
    assert_eq!(job.sorted_lines(), ["32"; 40]);
    finish(&mut shell("ulimit -n 32; $0 run -n 40 sleep 600")).failed(126, "`ulimit -Hn` is 32");
}

#[test]
fn bound_ranks_get_one_cpu_each() {
    let job = finish(&mut run("-n 2 --bind", "sed -n 's/Cpus_allowed_list:\t//p' /proc/self/status")).succeeded();
    let cpus: Vec<usize> = job.stdout.lines().map(|cpu| cpu.parse().unwrap()).collect();
    assert_eq!(cpus[0] == cpus[1], job.stderr.contains("so they share"));
}

#[test]
fn signals_reach_every_rank() {
    for signal in [Signal::SIGHUP, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2] {
        let script = format!("trap 'echo caught; exit 0' {}; echo; while :; do sleep 0.05; done", signal as i32);
        let job = Running::start(&mut run("-n 2", &script));
        words(&job, 2);
        job.signal(signal);
        assert_eq!(job.finish().succeeded().stdout, "caught\ncaught\n");
    }
}

#[test]
fn a_second_interrupt_kills() {
    let job = Running::start(&mut run("-n 1", "trap 'echo caught' INT; echo; while :; do sleep 0.05; done"));
    job.line();
    job.signal(Signal::SIGINT);
    assert_eq!(job.line(), "caught");
    job.signal(Signal::SIGINT);
    job.finish().failed(137, "SIGKILL");
}

#[test]
fn the_job_stops_and_continues_as_one() {
    let job = Running::start(&mut run("-n 2", "echo $$; exec sleep 600"));
    let mut pids = words(&job, 2);
    pids.push(job.pid().to_string());
    job.signal(Signal::SIGTSTP);
    eventually("all stop", || pids.iter().all(|pid| state(pid) == Some('T')));
    job.signal(Signal::SIGCONT);
    eventually("all continue", || pids.iter().all(|pid| state(pid) == Some('S')));
}

const LEAVES_A_DAEMON: &str = "setsid sh -c 'sleep 600 & echo $$ $!; wait' &";

#[test]
fn a_job_that_succeeds_leaves_no_process() {
    let script = format!("trap 'exit 0' USR1; {LEAVES_A_DAEMON} wait");
    let job = Running::start(&mut run("-n 2", &script));
    let daemons = words(&job, 2);
    job.signal(Signal::SIGUSR1);
    job.finish().succeeded();
    assert!(daemons.iter().all(|pid| is_gone(pid)));
}

#[test]
fn killing_the_launchers_group_leaves_no_process() {
    let job = Running::start(run("-n 2", &format!("{LEAVES_A_DAEMON} echo $$ $PPID; wait")).process_group(0));
    let pids = words(&job, 4);
    killpg(job.pid(), Signal::SIGKILL).unwrap();
    eventually("all are gone", || pids.iter().all(|pid| is_gone(pid)));
}

#[test]
fn killing_the_supervisor_leaves_no_process() {
    let job = Running::start(&mut run("-n 2", "sleep 600 & echo $PPID $$ $!; wait"));
    let pids = words(&job, 2);
    kill(Pid::from_raw(pids[0].parse().unwrap()), Signal::SIGKILL).unwrap();
    job.finish().failed(137, "supervisor");
    assert!(pids.iter().all(|pid| is_gone(pid)));
}

#[test]
fn a_system_call_that_a_sandbox_refuses_is_named() {
    for (call, arguments, words) in [
        (libc::SYS_setsid, vec![], "a session of its own: EPERM"),
        (libc::SYS_signalfd4, vec![], "signalfd: EPERM"),
        (libc::SYS_prctl, vec![(0, libc::PR_SET_CHILD_SUBREAPER as u32)], "PR_SET_CHILD_SUBREAPER: EPERM"),
    ] {
        let sandboxed = Spawn::new("run").seccomp_if(call, &arguments, Verdict::Fail(libc::EPERM));
        let mut job = sandboxed.exec(env!("CARGO_BIN_EXE_nearwire"), &["run", "-n", "1", "--", "true"]);
        assert!(!job.wait().success());
        job.await_output(words);
    }
}

#[test]
fn ranks_that_have_cpus_of_their_own_have_sessions_of_their_own() {
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).unwrap();
    let cpus = (0..nix::sched::CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).count();
    let leads = |options: &str| {
        let mut job = nearwire(&format!("run {options} -- sh -c"));
        let job = finish(job.arg("set -- $(cat /proc/$$/stat); echo $(($5 == $$)) $(($6 == $$))")).succeeded();
        job.stdout.lines().next().unwrap().to_owned()
    };
    let too_many = format!("--cpus-per-rank {cpus} -n 2");
    assert_eq!(["--bind -n 1", "-n 1", &too_many].map(leads), ["1 1", "1 0", "1 0"]);
}
