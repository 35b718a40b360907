//! The bytes that members send each other. Both sides can work them out.

use std::sync::LazyLock;

use crate::dice::Dice;

pub const LONGEST: usize = 2 << 20;
/// Odd, so that bytes which are misplaced by any power of two are wrong.
const PERIOD: usize = 4099;

static SOURCE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = Dice(0);
    Vec::from_iter((0..PERIOD).map(|_| noise.below(256) as u8)).repeat(LONGEST / PERIOD + 2)
});

/// The message with this serial number between these members. Most are short.
pub fn payload(from: u64, to: u64, serial: u64) -> &'static [u8] {
    let mut dice = Dice(from << 48 ^ to << 32 ^ serial);
    let limit = match dice.below(64) {
        0 => LONGEST,
        1..8 => 200_000,
        8..24 => 8000,
        _ => 100,
    };
    &SOURCE[dice.below(PERIOD)..][..dice.below(limit)]
}
