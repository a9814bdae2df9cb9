//! The kinds of split key. Each has its commands, its stored layout and its part's rules in one folder.

mod board;
mod counter;
mod stock;

use crate::commands::KeyKind;

pub const ALL: &[&dyn KeyKind] = &[&counter::Counters, &stock::Stocks, &board::Boards];
