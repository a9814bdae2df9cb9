//! The hotsplit Redis module.
//!
//! | Module | Job |
//! |---|---|
//! | `server` | The Redis module API. All `unsafe` code is here. |
//! | `lease` | Who holds which copy, and until when. No I/O and no clock. |
//! | `stored` | Manifests and parts, over a small store trait. No I/O and no clock. |
//! | `node` | This node's state, and the relay that reaches the others. |
//! | `commands` | Parsing, access checks and replies. |

#![deny(unsafe_code)]

mod commands;
mod lease;
mod node;
#[allow(unsafe_code)]
mod server;
mod stored;

const VERSION: &str = env!("CARGO_PKG_VERSION");
