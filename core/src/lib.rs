//! What both ends of hotsplit share. It has no stable API: applications use the crate `hotsplit`.
//!
//! Each module imports only from those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | [`placement`], [`topology`], [`manifest`] | Sub-keys, who owns which slot, and what a split key is made of |
//! | [`wire`] | How messages are framed, and the messages that all kinds share |
//! | [`merge`], [`gate`] | Letting concurrent callers share one request |
//! | [`split`] | What all split keys do across their parts |
//! | [`kinds`] | One folder for each kind of split key |
//! | [`transport`] | Connections and routing. The only module that opens a socket. |
//! | [`loading`] | Waiting for a missing key to be loaded |

#![forbid(unsafe_code)]

mod error;
pub mod gate;
pub mod kinds;
pub mod loading;
pub mod manifest;
pub mod merge;
pub mod placement;
pub mod repeatable;
pub mod split;
pub mod topology;
pub mod transport;
pub mod wire;

pub use crate::error::{Error, ErrorExt, Result};
