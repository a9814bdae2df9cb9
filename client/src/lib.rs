//! The client for hotsplit, a Redis module that makes one hot key use every shard of a Redis Cluster
//! and still behave like one key.
//!
//! Start with [`Client`], or with [`blocking::Client`] outside async code. Arguments and replies
//! convert as they do in [`redis`].
//!
//! ```
//! # #[tokio::main] async fn main() -> hotsplit::Result<()> {
//! # let url = std::env::var("REDIS_URL").unwrap();
//! let client = hotsplit::Client::connect([url]).await?;
//! client.set("doc:page", "hello").await?;
//! let page: Option<String> = client.get("doc:page").await?;
//! assert_eq!(page.as_deref(), Some("hello"));
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

/// A documentation example that starts with a connected `client`.
macro_rules! example {
    ($($body:expr),+) => {
        concat!(
            "```\n# use std::time::Duration;\n# #[tokio::main] async fn main() -> hotsplit::Result<()> {\n",
            "# let url = std::env::var(\"REDIS_URL\").unwrap();\n",
            "# let client = hotsplit::Client::connect([url.as_str()]).await?;\n",
            $($body,)+
            "\n# Ok(()) }\n```"
        )
    };
}

mod api;
pub mod blocking;
mod facade;
mod kinds;

pub mod placement {
    //! Where a key's sub-keys go, and which of them serves an id, a buyer or a member.
    //!
    //! These functions are part of the contract: a client in any language may route by them.

    pub use hotsplit_core::placement::{SLOTS, parse_sub_key, row_of_id, row_of_member, slot, sub_key};
}

/// ```
/// # #[tokio::main] async fn main() -> hotsplit::Result<()> {
/// # let client = hotsplit::Client::connect([std::env::var("REDIS_URL").unwrap()]).await?;
/// client.set("doc:error", "text").await?;
/// let refused = client.counter("doc:error").incr(1).await;
/// assert!(matches!(refused, Err(hotsplit::Error::WrongType(_))));
/// # Ok(()) }
/// ```
#[doc(inline)]
pub use hotsplit_core::Error;
/// ```
/// # #[tokio::main] async fn main() -> hotsplit::Result<()> {
/// # let client = hotsplit::Client::connect([std::env::var("REDIS_URL").unwrap()]).await?;
/// async fn visit(client: &hotsplit::Client) -> hotsplit::Result<()> {
///     client.counter("doc:result").incr(1).await
/// }
/// assert_eq!(visit(&client).await, Ok(()));
/// # Ok(()) }
/// ```
#[doc(inline)]
pub use hotsplit_core::Result;
pub use redis;

pub use crate::api::{Client, Info, Options, Place, PlanRow};
pub use crate::kinds::counter::Counter;
pub use crate::kinds::leaderboard::{Entry, Leaderboard};
pub use crate::kinds::stock::{Claim, ClaimOptions, Confirm, Order, Stock};
