use serde::{Deserialize, Serialize};

/// The result of a hotsplit call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Only [`Error::Unknown`] leaves open whether a write happened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// Nothing happened, and the same call may work later.
    #[error("TRYAGAIN {0}")]
    TryAgain(String),
    /// The write may have happened.
    #[error("UNKNOWN {0}")]
    Unknown(String),
    /// A part of a split key is gone. `Client::repair` writes it off.
    #[error("PARTLOST {0}")]
    PartLost(String),
    /// The key is of another kind.
    #[error("WRONGTYPE {0}")]
    WrongType(String),
    /// Signing in failed, or the user's ACL forbids the call.
    #[error("NOPERM {0}")]
    NoPerm(String),
    /// The server at this address has not loaded the module.
    #[error(
        "ERR {0} has not loaded the hotsplit module: start it with \
         `--loadmodule /path/to/libhotsplit_module.so`, or add that `loadmodule` line to redis.conf"
    )]
    ModuleMissing(String),
    /// The call, or a URL or option, is wrong as written.
    #[error("ERR {0}")]
    Invalid(String),
    /// The reply does not convert to the type that the caller asked for.
    #[error("ERR {0}")]
    Conversion(String),
    /// The server refused for a reason of its own, such as `OOM`. The text starts with that code.
    #[error("{0}")]
    Refused(String),
}

/// Making and rewording errors. As a trait, it stays out of the client's public API.
pub trait ErrorExt: Into<Error> {
    /// Reads an error reply, such as `WRONGTYPE Operation against ...`.
    fn from_reply(code: &str, detail: &str) -> Error {
        let detail = detail.to_owned();
        match code {
            "TRYAGAIN" => Error::TryAgain(detail),
            "UNKNOWN" => Error::Unknown(detail),
            "PARTLOST" => Error::PartLost(detail),
            "WRONGTYPE" => Error::WrongType(detail),
            "NOPERM" | "NOAUTH" | "WRONGPASS" => Error::NoPerm(detail),
            "ERR" => Error::Invalid(detail),
            _ => Error::Refused(format!("{code} {detail}")),
        }
    }

    fn invalid(cause: impl ToString) -> Error {
        Error::Invalid(cause.to_string())
    }

    fn malformed() -> Error {
        Error::invalid("malformed peer message")
    }

    fn timed_out() -> Error {
        Error::TryAgain("the key stayed busy until the call's deadline".into())
    }

    fn reserved_name() -> Error {
        Error::invalid("names that end in #hs{tag} are reserved for sub-keys")
    }

    /// For a panic that was contained.
    fn bug() -> Error {
        Error::Unknown("a bug in hotsplit ended the call".into())
    }

    /// For a task that was dropped, in a call that changes nothing.
    fn runtime_stopped() -> Error {
        Error::TryAgain("the runtime stopped during the call".into())
    }

    /// For a failure that follows a write which stands.
    fn after_write(self) -> Error {
        match self.into() {
            unknown @ Error::Unknown(_) => unknown,
            Error::TryAgain(cause) => Error::Unknown(cause),
            other => Error::Unknown(other.to_string()),
        }
    }

    /// As [`Self::after_write`], if there may have been one.
    fn after_write_if(self, may_have_run: bool) -> Error {
        if may_have_run { self.after_write() } else { self.into() }
    }

    /// For a failure of a step that prepares the caller's write but is not that write.
    fn before_write(self) -> Error {
        match self.into() {
            Error::Unknown(cause) => Error::TryAgain(cause),
            other => other,
        }
    }
}

impl ErrorExt for Error {}

impl From<redis::ParsingError> for Error {
    // The library's own text quotes the reply, which is the user's data.
    fn from(_: redis::ParsingError) -> Self {
        Self::Conversion("the reply does not convert to the requested type".into())
    }
}
