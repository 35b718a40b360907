//! Collectives on up to 200 endpoints: the shipped protocols, over links that are made on demand and deliver late.
//!
//! | part | files |
//! |---|---|
//! | What the protocols run on | [`endpoint`], [`world`] |
//! | What runs them | [`call`], [`program`], [`scenes`] |
//! | What judges them | [`numbers`], [`referee`], [`theory`] |

mod call;
mod endpoint;
mod numbers;
mod program;
mod referee;
mod scenes;
mod theory;
mod world;

use super::runner::simulate;

#[test]
fn results_match_a_naive_reference() {
    let situations = [
        "a payload was pulled",
        "a rank left as soon as it was done",
        "a short message went by rendezvous",
        "a vector had megabytes",
        "several groups were under way on one endpoint",
        "the order of a sum showed in its bits",
    ];
    simulate("collectives::results", 0..59, &situations, scenes::health);
}

#[test]
fn deaths_are_named_and_the_survivors_go_on() {
    let situations = [
        "a collective succeeded on some ranks and failed on others",
        "a death was reported before every rank had entered",
        "a dial was refused",
        "a rank gave up all its groups at its first error",
        "a rank learnt of the death of one that it had no link to",
        "a survivor had to shrink again",
    ];
    simulate("collectives::deaths", 0..139, &situations, scenes::deaths);
}

#[test]
fn deserted_groups_hear_of_a_death() {
    let situations = ["a rank learnt of the death of one that it had no link to"];
    simulate("collectives::deserted", 0..6, &situations, scenes::desertion);
}

#[test]
fn crossing_messages_do_not_outlast_a_failed_group() {
    let situations = ["a collective succeeded on some ranks and failed on others"];
    simulate("collectives::crossing", 0..200, &situations, scenes::crossing);
}

#[test]
fn mismatched_calls_fail_on_every_rank() {
    let situations = [
        "the counts differed",
        "the kinds differed",
        "the lengths differed",
        "the reductions differed",
        "the roots differed",
        "the types differed",
        "two ranks disagreed about a block",
    ];
    simulate("collectives::mismatched", 0..59, &situations, scenes::mismatch);
}

#[test]
fn cancelling_reaches_every_rank_that_has_entered() {
    let situations = [
        "a collective was cancelled",
        "a collective was cancelled while some ranks stayed out",
        "a rank dropped a group in which others waited for it",
    ];
    simulate("collectives::cancelling", 0..59, &situations, scenes::cancellation);
}

#[test]
fn deadlines_list_the_ranks_that_had_not_entered() {
    let situations = ["a deadline had to wait for a roll call", "a rank was told of another's deadline"];
    simulate("collectives::deadlines", 0..40, &situations, scenes::deadline);
}

#[test]
fn rounds_and_bytes_are_those_of_theory() {
    simulate("collectives::rounds", 0..10, &["bytes were counted across nodes"], theory::measure);
}
