//! The messages of `HOTSPLIT.PEER`, defined once for both ends. `docs/protocol.md` has their framing, and
//! the rules by which they may grow. `tests/tests/golden.rs` pins their bytes.

mod fields;
mod key;
mod lease;
mod load;
mod node;
mod part;
mod reply;
mod request;
mod row;

pub use self::fields::*;
pub use self::key::*;
pub use self::lease::*;
pub use self::load::*;
pub use self::node::*;
pub use self::part::*;
pub use self::reply::{Fault, Reply};
pub use self::request::*;
pub use self::row::Row;
