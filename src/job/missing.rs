//! Saying which ranks are missing.

use std::time::Duration;

use crate::{Error, ErrorKind};

const RANGES_SHOWN: usize = 64;

/// `missing` is in rising order, and not empty.
pub(super) fn never_arrived(missing: &[usize], size: usize, waited: Duration) -> Error {
    let (ranks, their) = if missing.len() == 1 { ("rank", "its") } else { ("ranks", "their") };
    let message = format!(
        "{ranks} {} of {size} did not join the job within {waited:.1?}. Look at {their} output, or raise \
         NEARWIRE_TIMEOUT",
        ranges(missing)
    );
    Error::new(ErrorKind::TimedOut, message)
}

fn ranges(ranks: &[usize]) -> String {
    let mut runs = ranks.chunk_by(|low, high| low + 1 == *high);
    let show = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let shown = runs.by_ref().take(RANGES_SHOWN).map(show).collect::<Vec<_>>().join(", ");
    match runs.map(<[_]>::len).sum() {
        0usize => shown,
        more => format!("{shown} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_joined_and_a_long_list_is_cut() {
        assert_eq!(ranges(&[0, 2, 3, 4, 9]), "0, 2-4, 9");
        let even: Vec<_> = (0..200).step_by(2).collect();
        assert!(ranges(&even).ends_with("124, 126 and 36 more"));
    }
}
