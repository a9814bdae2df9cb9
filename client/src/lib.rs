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
mod error;
pub mod placement;

// What the module shares with the client. None of it is stable.
#[doc(hidden)]
pub mod loading;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod net;
#[doc(hidden)]
pub mod repeatable;
#[doc(hidden)]
pub mod split;
#[doc(hidden)]
pub mod topology;
#[doc(hidden)]
pub mod values;
#[doc(hidden)]
pub mod wire;

pub use redis;

pub use crate::api::{Claim, ClaimOptions, Client, Confirm, Counter, Entry, Leaderboard, Options, Stock};
pub use crate::error::{Error, Result};
pub use crate::wire::{Info, Order, Place, PlanRow};
