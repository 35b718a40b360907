//! `nearwire run` as a job of an interactive shell, on a pseudo-terminal.

mod common;

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;
use std::sync::{Arc, Mutex};

use common::{NEARWIRE, eventually, is_gone, program, state};
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, setsid, tcgetpgrp};

struct Shell {
    bash: Child,
    keyboard: File,
    /// What has been shown since the last thing that was awaited.
    screen: Arc<Mutex<String>>,
}

impl Shell {
    fn start() -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        nix::fcntl::fcntl(&pty.master, nix::fcntl::F_SETFD(nix::fcntl::FdFlag::FD_CLOEXEC)).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let mut bash = program("bash");
        bash.args(["--norc", "--noediting", "-b", "-i"]).envs([
            ("nw", NEARWIRE),
            ("PS1", ""),
            ("HISTFILE", ""),
            ("LC_ALL", "C"),
        ]);
        let take_the_terminal = || {
            setsid()?;
            // SAFETY: the request takes no pointer.
            Ok(nix::errno::Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) }).map(drop)?)
        };
        // SAFETY: the closure only makes system calls.
        let bash =
            unsafe { bash.stdin(end()).stdout(end()).stderr(end()).pre_exec(take_the_terminal) }.spawn().unwrap();
        let (keyboard, screen) = (File::from(pty.master), Arc::<Mutex<String>>::default());
        let (mut display, shown, mut bytes) = (keyboard.try_clone().unwrap(), screen.clone(), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(len @ 1..) = display.read(&mut bytes) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..len]));
            }
        });
        let mut shell = Self { bash, keyboard, screen };
        shell.enter("stty -echo; echo $((6 * 7))");
        shell.shows("42");
        shell
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    /// Returns what came before `text`.
    #[track_caller]
    fn shows(&self, text: &str) -> String {
        eventually(&format!("the terminal shows {text:?}"), || self.screen.lock().unwrap().contains(text));
        let mut screen = self.screen.lock().unwrap();
        let (before, after) = screen.split_once(text).map(|(before, after)| (before.into(), after.into())).unwrap();
        *screen = after;
        before
    }

    /// The pids of a line that a rank has written as `<PID ...>`.
    fn pids(&self) -> Vec<String> {
        self.shows("<");
        self.shows(">").split(' ').map(String::from).collect()
    }

    fn await_prompt(&self) {
        eventually("the shell has the terminal", || {
            tcgetpgrp(&self.keyboard) == Ok(Pid::from_raw(self.bash.id() as i32))
        });
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the terminal ----\n{}", self.screen.lock().unwrap_or_else(|held| held.into_inner()));
        }
        // It passes the signal on to its jobs.
        let _ = kill(Pid::from_raw(self.bash.id() as i32), Signal::SIGHUP);
        eventually("the shell ends", || self.bash.try_wait().unwrap().is_some());
    }
}

#[test]
fn in_the_foreground_a_prompt_shows_and_any_rank_can_ask_on_dev_tty() {
    let mut shell = Shell::start();
    shell.enter(r#"$nw run -n 1 sh -c 'test -t 0 && printf "N = "; read n; echo "got $n"'"#);
    shell.shows("N = ");
    shell.enter("5");
    shell.shows("got 5");
    shell.enter(r#"$nw run -n 2 sh -c '[ $NEARWIRE_RANK = 0 ] || { stty -echo; printf Password:; read p; echo "it is $p"; } </dev/tty'"#);
    shell.shows("Password:");
    shell.enter("secret");
    shell.shows("it is secret");
}

#[test]
fn in_the_background_a_job_runs_until_it_reads_and_takes_none_of_the_shells_input() {
    let mut shell = Shell::start();
    shell.enter("$nw run -n 2 echo harmless &");
    shell.shows("harmless");
    shell.shows("Done");
    shell.enter(r#"$nw run -n 2 sh -c '[ $NEARWIRE_RANK = 1 ] || { read n; echo "got $n"; }' &"#);
    shell.shows("Stopped");
    shell.enter("jobs -l; echo for-the-$((1 + 1))nd");
    assert!(shell.shows("for-the-2nd").contains("Stopped (tty input)"));
    shell.enter("fg\n7");
    shell.shows("got 7");
}

#[test]
fn under_tostop_only_a_job_in_the_background_is_stopped_for_writing() {
    let mut shell = Shell::start();
    shell.enter("stty tostop; $nw run -n 1 sh -c 'echo in-$((1))'");
    shell.shows("in-1");
    shell.enter("$nw run -n 1 sh -c 'echo in-$((2))' &");
    assert!(!shell.shows("Stopped").contains("in-2"));
    shell.enter("jobs -l; fg");
    assert!(shell.shows("in-2").contains("Stopped (tty output)"));
}

#[test]
fn ctrl_z_stops_every_rank_and_bg_continues_them() {
    let mut shell = Shell::start();
    shell.enter("$nw run -n 2 sh -c 'echo \"<$$>\"; exec sleep 600'");
    let ranks = [shell.pids(), shell.pids()].concat();
    shell.press("\x1a");
    shell.shows("Stopped");
    shell.enter("echo status $?");
    shell.shows("status 148");
    eventually("all stop", || ranks.iter().all(|pid| state(pid) == Some('T')));
    shell.enter("bg");
    eventually("all continue", || ranks.iter().all(|pid| state(pid) == Some('S')));
    shell.enter("kill %1");
    eventually("all end", || ranks.iter().all(|pid| is_gone(pid)));
}

#[test]
fn each_rank_gets_a_signal_once_whether_it_is_sent_to_the_job_or_to_run() {
    if !Path::new("/usr/bin/python3").exists() {
        return nearwire_testbed::skip("python3 is not installed");
    }
    let mut shell = Shell::start();
    // Python counts each signal, where a shell would merge two that come together.
    let rank = "import os, signal, time\nfor it in 2, 10: signal.signal(it, lambda *_: None)\n\
                r, w = os.pipe(); os.set_blocking(w, False); signal.set_wakeup_fd(w)\n\
                signal.signal(12, lambda *_: print(\"had\", *os.read(r, 99), end=\";\\n\", flush=True))\n\
                print(\"<%d>\" % os.getpid(), flush=True); time.sleep(600)";
    shell.enter(&format!("$nw run -n 2 /usr/bin/python3 -c '{rank}' & echo \"{{$!}}\""));
    shell.shows("{");
    let launcher = Pid::from_raw(shell.shows("}").parse().unwrap());
    let _ranks = [shell.pids(), shell.pids()];
    for (keys, signal) in [("kill -USR1 %1; echo sent\n", 10), ("kill -USR1 $!; echo sent\n", 10), ("\x03", 2)] {
        if signal == 2 {
            shell.enter("fg");
            eventually("the job has the terminal", || tcgetpgrp(&shell.keyboard) == Ok(launcher));
        }
        shell.press(keys);
        if signal != 2 {
            shell.shows("sent");
        }
        // A second delivery has no event to wait for.
        std::thread::sleep(std::time::Duration::from_millis(500));
        kill(launcher, Signal::SIGUSR2).unwrap();
        for _ in 0..2 {
            shell.shows("had ");
            assert_eq!(shell.shows(";"), format!("{signal} 12"), "after {keys:?}");
        }
    }
}

#[test]
fn ctrl_c_ends_the_loop_that_runs_the_job() {
    let mut shell = Shell::start();
    shell.enter("for i in 1 2; do $nw run -n 2 sh -c 'echo \"<$$>\"; exec sleep 600'; done");
    let _ranks = [shell.pids(), shell.pids()];
    shell.press("\x03");
    shell.shows("killed by SIGINT");
    shell.await_prompt();
    shell.enter("echo status $?");
    assert!(!shell.shows("status 130").contains('<'));
}

#[test]
fn a_failure_ends_what_the_ranks_started_and_spares_the_rest_of_the_pipeline() {
    let mut shell = Shell::start();
    let child = r#"trap \"echo term; exit\" TERM; echo \"<\$\$>\"; while :; do sleep 0.05; done"#;
    let rank = format!(r#"[ $NEARWIRE_RANK = 0 ] && {{ read _; exit 3; }}; trap wait TERM; sh -c "{child}" & wait"#);
    shell.enter(&format!("$nw run -n 2 sh -c '{rank}' | (cat; echo lived-$((1)))"));
    shell.pids();
    shell.enter("");
    shell.shows("term");
    shell.shows("lived-1");
}

#[test]
fn killing_the_job_or_its_supervisor_leaves_no_process() {
    for victim in ["%1", "$supervisor"] {
        let mut shell = Shell::start();
        shell.enter("$nw run -n 1 sh -c 'setsid sleep 600 & echo \"<$PPID $$ $!>\"; wait' &");
        let pids = shell.pids();
        shell.enter(&format!("supervisor={}; kill -KILL {victim}", pids[0]));
        eventually("all are gone", || pids.iter().all(|pid| is_gone(pid)));
    }
}
