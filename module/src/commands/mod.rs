//! The commands. A handler parses, validates, changes and replies, in that order.

mod access;
mod admin;
mod args;
mod caller;
pub mod calls;
mod check;
mod help;
mod loading;
mod peer;
mod route;
mod service;
mod shared;
pub mod spec;
mod values;

pub use self::args::{Args, syntax_error};
pub(crate) use self::caller::command;
pub use self::caller::{CallEndpoint, Caller, Handler, Spec};
pub use self::peer::delegated;
pub use self::service::{KeyKind, Service};
