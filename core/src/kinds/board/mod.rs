//! A leaderboard: each member is in one part, and ranks and ranges are put together from all parts.

mod members;
mod ranges;
mod ranks;
mod reads;
mod rows;
mod trim;

pub use self::members::*;
pub use self::reads::*;
pub use self::rows::*;
pub use self::trim::Trim;
use crate::split::Kind;

pub const KIND: &str = "leaderboard";

pub struct BoardKind;

impl Kind for BoardKind {
    fn name(&self) -> &'static str {
        KIND
    }

    fn commands(&self) -> &'static str {
        "HOTSPLIT.ZADD and HOTSPLIT.ZRANGE"
    }
}
