//! The tagged protocol alone: a few endpoints, links that misbehave within their contract, and programs that do anything
//! at any time. A naive matcher watches the frames and says how each operation must end.

mod ledger;
mod program;
mod progress;
mod referee;
mod world;

use self::world::World;
use super::runner::simulate;

const SITUATIONS: &[&str] = &[
    "a claimed message was received",
    "a close reported a lost send",
    "a corrupt frame was caught",
    "a frame was blocked part-way",
    "a message was received after its sender had gone",
    "a message was received while it was coming in",
    "a posted probe ended",
    "a pull read a reused buffer",
    "a pull was refused",
    "a pull won against data frames",
    "a queued send was cancelled",
    "a receive was cancelled",
    "a receive was truncated",
    "a reserved tag passed a send that lacked an envelope",
    "a refusal failed its send",
    "a refused message was coming in",
    "a request for credit was cancelled",
    "a sender ran out of bytes",
    "a sender ran out of envelopes",
    "a sender was pushed back",
    "a tracked send was answered",
    "an offer was declined",
    "an offer was withdrawn",
    "a withdrawal came too late",
    "bytes of credit were returned",
    "envelopes were returned",
    "payloads took turns",
];

#[test]
fn messages_keep_their_order_and_every_operation_ends_once() {
    simulate("messages", 0..1500, SITUATIONS, |seed, log| World::new(seed, log).play());
}
