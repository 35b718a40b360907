//! Ranks that hang in collectives, in every view.

use serde_json::json;

use crate::common::eventually;
use crate::ranks::{Kind, Ranks};
use crate::top;

const CALL: &str = "allreduce (sum) of 10 f32";

#[test]
fn a_rank_that_has_not_entered_is_named_in_every_view() {
    for route in ["shm", "tcp"] {
        let job = Ranks::start(Kind::Plain, route, &["allreduce", "allreduce", "allreduce", "compute"]);
        job.await_view("--once", &[CALL]);
        let absent = format!(", for {}. That peer has not entered it.", job.name(3));
        eventually("each rank waits for the one that is absent", || job.top("--explain").matches(&absent).count() == 3);

        let waiting = job.json(0)["waiting"].take();
        let waiting = waiting.as_array().unwrap().iter().find(|it| it["kind"] == "collective").unwrap();
        let group = waiting["tag"].as_str().unwrap();
        assert_eq!(waiting["collective"], json!({ "group": group, "number": 0, "call": CALL }));
        let name = format!("{CALL}, collective 0 of group {group}");

        let idle = format!("{} is waited for, and has no operation under way.", job.name(3));
        let view = job.await_view("--explain", &[&format!(" s in {name}{absent}"), &idle]);
        assert!(!view.contains("Deadlock") && view.matches("has waited").count() == 3, "{view}");

        let text = job.await_view("--once", &[&format!(" s: {name}, for rank 3")]);
        assert!(text.matches(&name).count() == 3 && !text.contains("nearwire's own receive"), "{text}");
    }
}

#[test]
fn a_rank_that_waits_for_one_in_a_collective_is_a_deadlock() {
    let job = Ranks::start(Kind::Plain, "shm", &["allreduce", "recv 0 7 0 8"]);
    let absent = format!(", for {}. That peer has not entered it.", job.name(1));
    job.await_view("--explain", &["Deadlock: 2 endpoints", &absent, "That peer is not sending such a message."]);
    let alone = top(&job.processes[0], "--explain").stdout;
    assert!(alone.contains(CALL) && alone.contains("That peer cannot be seen: "), "{alone}");
}

#[test]
fn a_rank_that_has_entered_and_makes_no_progress_is_named() {
    let job = Ranks::start(Kind::Plain, "shm", &["allreduce", "start-two"]);
    job.await_view("--once", &[" s: barrier, collective 1 of group 0x", ", behind an earlier one\n"]);
    let view = job.await_view("--explain", &[CALL, "That peer makes no progress: it has not read "]);
    assert!(!view.contains("has not entered") && !view.contains("barrier"), "{view}");
}
