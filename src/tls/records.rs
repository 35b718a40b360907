//! Where TLS's records begin and end.

const HEADER_LEN: usize = 5;
/// The type and the version of every encrypted record.
const ENCRYPTED: [u8; 3] = [23, 3, 3];

#[derive(Default)]
pub(crate) struct Records {
    header: [u8; HEADER_LEN],
    /// How much of the next header has come.
    filled: usize,
    /// How much of the current record's body is still to come.
    remaining: usize,
}

impl Records {
    pub fn wanted(&self) -> usize {
        if self.remaining > 0 { self.remaining } else { HEADER_LEN - self.filled }
    }

    /// Passes over these bytes, and says how many come before an altered header. rustls ignores a header's first three.
    pub fn pass(&mut self, bytes: &[u8], are_encrypted: bool) -> usize {
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            if self.remaining > 0 {
                let len = self.remaining.min(bytes.len() - at);
                (self.remaining, at) = (self.remaining - len, at + len);
                continue;
            }
            if are_encrypted && ENCRYPTED.get(self.filled).is_some_and(|&expected| byte != expected) {
                break;
            }
            self.header[self.filled] = byte;
            (self.filled, at) = ((self.filled + 1) % HEADER_LEN, at + 1);
            if self.filled == 0 {
                self.remaining = u16::from_be_bytes([self.header[3], self.header[4]]).into();
            }
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_its_place_wherever_the_bytes_are_cut() {
        let stream =
            [&[23, 3, 3, 0, 2, 9, 9][..], &[23, 3, 3, 0, 0], &[23, 3, 3, 1, 0], &[9; 256], &[23, 3, 1]].concat();
        for cut in 0..stream.len() {
            let mut records = Records::default();
            assert_eq!(records.pass(&stream[..cut], true), cut);
            let next_boundary = [5, 7, 12, 17, 273, 278].into_iter().find(|&end| end > cut).unwrap();
            assert_eq!(records.wanted(), next_boundary - cut);
            assert_eq!(cut + records.pass(&stream[cut..], true), stream.len() - 1);
        }
    }
}
