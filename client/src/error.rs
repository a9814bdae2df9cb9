use serde::{Deserialize, Serialize};

/// The result of a hotsplit call.
///
#[doc = example!(r#"async fn visit(client: &hotsplit::Client) -> hotsplit::Result<()> {
    client.counter("doc:result").incr(1).await
}
assert_eq!(visit(&client).await, Ok(()));"#)]
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Only [`Error::Unknown`] leaves open whether a write happened.
///
#[doc = example!(r#"client.set("doc:error", "text").await?;
let refused = client.counter("doc:error").incr(1).await;
assert!(matches!(refused, Err(hotsplit::Error::WrongType(_))));"#)]
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// Nothing happened, and the same call may work later.
    #[error("TRYAGAIN {0}")]
    TryAgain(String),
    /// The write may have happened.
    #[error("UNKNOWN {0}")]
    Unknown(String),
    /// A part of a split key is gone. [`Client::repair`](crate::Client::repair) writes it off.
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

impl Error {
    /// Reads an error reply, such as `WRONGTYPE Operation against ...`.
    #[doc(hidden)]
    pub fn from_reply(code: &str, detail: &str) -> Self {
        let detail = detail.to_owned();
        match code {
            "TRYAGAIN" => Self::TryAgain(detail),
            "UNKNOWN" => Self::Unknown(detail),
            "PARTLOST" => Self::PartLost(detail),
            "WRONGTYPE" => Self::WrongType(detail),
            "NOPERM" | "NOAUTH" | "WRONGPASS" => Self::NoPerm(detail),
            "ERR" => Self::Invalid(detail),
            _ => Self::Refused(format!("{code} {detail}")),
        }
    }

    #[doc(hidden)]
    pub fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    #[doc(hidden)]
    pub fn unexpected() -> Self {
        Self::invalid("unexpected reply: HOTSPLIT.CHECK shows whether all nodes run one version")
    }

    #[doc(hidden)]
    pub fn malformed() -> Self {
        Self::invalid("malformed peer message")
    }

    #[doc(hidden)]
    pub fn reserved_name() -> Self {
        Self::invalid("names that end in #hs{tag} are reserved for sub-keys")
    }

    /// For a panic that was contained.
    #[doc(hidden)]
    pub fn bug() -> Self {
        Self::Unknown("a bug in hotsplit ended the call".into())
    }

    /// For a task that was dropped, in a call that changes nothing.
    pub(crate) fn runtime_stopped() -> Self {
        Self::TryAgain("the runtime stopped during the call".into())
    }

    /// For a failure that follows a write which stands.
    #[doc(hidden)]
    pub fn after_write(self) -> Self {
        match self {
            Self::Unknown(_) => self,
            Self::TryAgain(cause) => Self::Unknown(cause),
            other => Self::Unknown(other.to_string()),
        }
    }

    /// As [`Self::after_write`], if there may have been one.
    #[doc(hidden)]
    pub fn after_write_if(self, may_have_run: bool) -> Self {
        if may_have_run { self.after_write() } else { self }
    }

    /// For a failure of a step that prepares the caller's write but is not that write.
    pub(crate) fn before_write(self) -> Self {
        match self {
            Self::Unknown(cause) => Self::TryAgain(cause),
            other => other,
        }
    }
}

impl From<redis::ParsingError> for Error {
    // The library's own text quotes the reply, which is the user's data.
    fn from(_: redis::ParsingError) -> Self {
        Self::Conversion("the reply does not convert to the requested type".into())
    }
}
