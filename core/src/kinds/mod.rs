//! The kinds of split key. Each has its messages and its logic across parts in one folder.

pub mod board;
pub mod counter;
pub mod stock;

use crate::split::Kind;

pub static ALL: &[&dyn Kind] = &[&counter::CounterKind, &stock::StockKind, &board::BoardKind];
