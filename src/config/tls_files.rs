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

    pub fn make_absolute(&mut self) {
        for path in [&mut self.cert, &mut self.key, &mut self.ca, &mut self.crl].into_iter().flatten() {
            *path = path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
    }
}
