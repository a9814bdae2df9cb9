use crate::manifest::Part;
use crate::{Error, Result};

/// Why an attempt under one manifest ended.
#[derive(Debug)]
pub enum Stop {
    Failed(Error),
    /// This part goes by a later manifest.
    Stale(Part),
    /// This part is not there. A later manifest may explain that.
    Lost(Part),
    /// A node must go on: the one with this slot, or home.
    NeedsNode(Option<u16>),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type Attempt<T> = Result<T, Stop>;
