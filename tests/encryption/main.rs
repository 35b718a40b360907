//! Encryption and certificates, between real processes. The conformance suite covers what an encrypted link carries.

mod actor;
mod bare;
mod capture;
mod certificates;
mod files;
mod impostor;
mod links;

#[track_caller]
fn mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{text:?} lacks one of {words:?}");
}

fn contains(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}
