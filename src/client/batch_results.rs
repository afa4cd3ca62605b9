//! What came of a batch.

use std::ops::Deref;
use std::vec;

use crate::error::Result;

/// A result for each message of a batch, in their order. It reads as a slice, and iterates.
#[derive(Clone, Debug)]
#[must_use = "only the results say which messages arrived"]
pub struct BatchResults(pub(super) Vec<Result<()>>);

impl BatchResults {
    /// `Ok` if every message arrived, and otherwise the first failure.
    pub fn into_result(self) -> Result<()> {
        self.into_iter().collect()
    }
}

impl Deref for BatchResults {
    type Target = [Result<()>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl IntoIterator for BatchResults {
    type Item = Result<()>;
    type IntoIter = vec::IntoIter<Result<()>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
