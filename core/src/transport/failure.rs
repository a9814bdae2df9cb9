//! Why a command got no result, and whether it may have run.

use redis::RedisError;

use crate::topology::Address;
use crate::wire::OTHER_PROTOCOL;
use crate::{Error, ErrorExt};

#[derive(Clone, Debug)]
pub enum Failure {
    NotSent(String),
    /// Not sent, since the node's host refused the connection.
    NobodyListens(String),
    /// The command may have run.
    NoReply(String),
    /// Trying again would not help.
    Fatal(Error),
}

/// For a command that changes nothing.
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotSent(cause) | Failure::NobodyListens(cause) | Failure::NoReply(cause) => {
                Self::TryAgain(cause)
            }
            Failure::Fatal(error) => error,
        }
    }
}

pub(super) fn refusal(address: &Address, error: &redis::ServerError) -> Error {
    let detail = error.details().unwrap_or_default();
    if error.code() == "ERR" && detail.starts_with("unknown command 'HOTSPLIT.") {
        return Error::ModuleMissing(address.to_string());
    }
    // Whichever code the other version gives it, it passes when the upgrade is over.
    if detail.starts_with(OTHER_PROTOCOL) {
        return Error::TryAgain(format!("{detail} (said by {address})"));
    }
    Error::from_reply(error.code(), detail)
}

/// Why a connection could not be opened or greeted.
pub(super) fn failure(address: &Address, error: &RedisError) -> Failure {
    let cause = |cause: &dyn std::fmt::Display| format!("cannot connect to {address}: {cause}");
    match (error.code(), error.detail().unwrap_or_default()) {
        (Some("NOAUTH" | "WRONGPASS" | "NOPERM"), _) => {
            Failure::Fatal(Error::NoPerm(format!("{address} does not accept this user and password")))
        }
        // The server's own text quotes the greeting, password and all.
        (Some(_), detail) if detail.starts_with("unknown command") => {
            Failure::NotSent(cause(&"it has no HELLO command"))
        }
        (Some(code), detail) => Failure::NotSent(cause(&format_args!("it says {code} {detail}"))),
        _ if error.is_connection_refusal() => Failure::NobodyListens(cause(error)),
        _ if error.is_io_error() => Failure::NotSent(cause(error)),
        _ => Failure::NotSent(cause(&error.category())),
    }
}
