//! The same client for code that is not async. Each method is its async namesake, run to its end.
//!
//! Threads may share one client; their concurrent calls merge as tasks' calls do. Do not call it
//! from async code: like any blocking call into tokio, it panics there.
//!
//! ```
//! # fn main() -> hotsplit::Result<()> {
//! # let url = std::env::var("REDIS_URL").unwrap();
//! let client = hotsplit::blocking::Client::connect([url])?;
//! client.set("doc:blocking", "hello")?;
//! assert_eq!(client.get::<String>("doc:blocking")?, "hello");
//!
//! client.counter("doc:blocking-views").incr(2)?;
//! assert_eq!(client.counter("doc:blocking-views").total()?, Some(2));
//!
//! let coupons = client.stock("doc:blocking-coupons");
//! coupons.create(1)?;
//! assert_eq!(coupons.claim("ada", "order-1")?, hotsplit::Claim::Granted);
//!
//! let board = client.leaderboard("doc:blocking-board");
//! board.add("ada", 3.0)?;
//! assert_eq!(board.members().count(), 1);
//! # Ok(()) }
//! ```

pub use crate::facade::Client;
pub use crate::kinds::counter::blocking::Counter;
pub use crate::kinds::leaderboard::blocking::Leaderboard;
pub use crate::kinds::stock::blocking::Stock;
