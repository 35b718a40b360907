//! The files with which an endpoint proves its name, and checks its peers'.

use std::path::{self, PathBuf};

#[derive(Clone, Debug, Default)]
pub(crate) struct TlsFiles {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub crl: Option<PathBuf>,
}

impl TlsFiles {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.cert, &self.key, &self.ca, &self.crl].into_iter().flatten()
    }

    pub fn is_any_set(&self) -> bool {
        self.paths().next().is_some()
    }

    /// Whether a setting has PEM, or that in base 64, in place of a path. It may be a key, which no error should repeat.
    pub fn has_contents(&self) -> bool {
        self.paths().map(|path| path.to_string_lossy()).any(|text| {
            text.contains("-----") || (text.len() >= 64 && text.starts_with(['L', 'M']) && !text.contains('.'))
        })
    }

    pub fn make_absolute(&mut self) {
        for path in [&mut self.cert, &mut self.key, &mut self.ca, &mut self.crl].into_iter().flatten() {
            *path = path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
    }
}
