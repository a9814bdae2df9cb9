//! The handles of split keys. Each kind has its async and its blocking handle in one folder.

pub mod counter;
pub mod leaderboard;
pub mod stock;
