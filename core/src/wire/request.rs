//! What every request has: a name, an effect, and the type of its reply.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fields::Record;
use super::reply::Reply;
use crate::manifest::{Manifest, Version};
use crate::{Error, ErrorExt, Result};

/// The first byte of every message.
pub const PROTOCOL: u8 = 2;
/// How each version begins its refusal of another.
pub const OTHER_PROTOCOL: &str = "this side speaks hotsplit protocol";

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(64);
    // A server without the module quotes an unknown command's words up to their first zero. So it quotes none of
    // the message, which would make its error invalid UTF-8, and so unreadable to redis-rs.
    bytes.extend([PROTOCOL, 0]);
    // Writing to a Vec cannot fail; an empty message would be refused by `decode`.
    postcard::to_io(message, bytes).unwrap_or_default()
}

/// Reads the start of a message, and returns the bytes after that too.
pub fn decode_start<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    match bytes {
        [PROTOCOL, 0, body @ ..] => postcard::take_from_bytes(body).map_err(|_| Error::malformed()),
        [other @ 1..b' ', ..] if *other != PROTOCOL => Err(Error::TryAgain(format!(
            "{OTHER_PROTOCOL} {PROTOCOL}, and the other does not: upgrade all nodes, and then the Rust clients"
        ))),
        _ => Err(Error::malformed()),
    }
}

/// Bytes past the end are fields that a later version has added, and are ignored.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode_start(bytes).map(|(message, _)| message)
}

/// Reads a request from the bytes after its [`Heading`].
pub fn decode_body<R: Request>(body: &[u8]) -> Result<R> {
    postcard::from_bytes(body).map_err(|_| Error::malformed())
}

/// The subcommand that carries a request. Each has its own flags, so Redis applies its own rules
/// for pauses, replicas and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Read,
    /// A write that Redis refuses when it is out of memory.
    Write,
    /// A write that frees memory, or finishes what a `Write` began.
    Settle,
    /// A write to the key and to the part in its own slot.
    Convert,
}

/// Whether a request may be sent again when its reply is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    /// A second run changes nothing, and gives the same reply.
    Safe,
    Never,
}

/// What can hold up a reply. Requests share a connection only with those that wait alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// At most a round.
    Short,
    /// Replicas, and so seconds if one is down.
    Replicas,
    /// A move of the key's data.
    Move,
}

/// What a request does. It has no default, so whoever adds a request must decide each field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effect(pub Class, pub Resend, pub Delay);

impl Effect {
    pub const READ: Self = Self(Class::Read, Resend::Safe, Delay::Short);

    pub fn is_write(self) -> bool {
        self.0 != Class::Read
    }

    pub fn may_resend(self) -> bool {
        self.1 == Resend::Safe
    }
}

/// Anything that can be part of a message.
pub trait Data: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Data for T {}

pub trait Request: Data {
    /// Tells it from the other requests for the same sort of [`Addressee`].
    const NAME: &'static str;
    type Reply: Data;

    fn effect(&self) -> Effect;

    /// Takes a string value out of the reply. It then travels as a bulk of its own, which spares two copies of it.
    fn detach(_: &mut Self::Reply) -> Option<Bytes> {
        None
    }

    /// The reverse of [`Self::detach`].
    fn attach(_: &mut Self::Reply, _: Bytes) {}
}

/// Implements [`Request`]: `request!(Type, "name", Reply, effect)`. Write `|this| effect` if the effect depends
/// on the request.
macro_rules! request {
    ($type:ty, $name:literal, $reply:ty, |$this:pat_param| $effect:expr) => {
        impl $crate::wire::Request for $type {
            const NAME: &'static str = $name;
            type Reply = $reply;

            fn effect(&self) -> $crate::wire::Effect {
                #[allow(unused_imports, reason = "each effect names only some of them")]
                use $crate::wire::{Class, Delay, Effect, Resend};
                let $this = self;
                $effect
            }
        }
    };
    ($type:ty, $name:literal, $reply:ty, $effect:expr) => {
        $crate::wire::request!($type, $name, $reply, |_| $effect);
    };
}
pub(crate) use request;

/// Which manifest a part's caller goes by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Basis {
    /// From an application. It is accepted if the node's leased copy of the manifest has this version.
    Leased(Version),
    /// From a relay, for which this manifest was the latest at some moment of the present call.
    Given(Record<Arc<Manifest>>),
}

/// Who is to answer a request, on the node that holds the key or sub-key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Addressee {
    /// The key's home.
    Home,
    /// The part under the sub-key.
    Part(Basis),
    /// The node itself, which makes a whole call as the public commands do.
    Node { max_age_ms: Option<u64> },
}

/// What comes before a request's own fields: whom it is for, and its name.
pub type Heading<'a> = (Addressee, &'a str);

/// A request, ready to send.
#[derive(Clone, Debug)]
pub struct Message {
    pub bytes: Vec<u8>,
    pub effect: Effect,
    pub is_call: bool,
    /// Whether it is a step of hotsplit's own, which says nothing of whether the caller's write has happened.
    pub is_step: bool,
}

impl Message {
    pub fn new<R: Request>(to: &Addressee, request: &R) -> Self {
        let (bytes, is_call) = (encode(&(to, R::NAME, request)), matches!(to, Addressee::Node { .. }));
        Self { bytes, effect: request.effect(), is_call, is_step: false }
    }
}

/// An encoded reply, and the value that was [detached](Request::detach) from it.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame(pub Bytes, pub Option<Bytes>);

impl Frame {
    pub fn of<R: Request>(mut reply: R::Reply) -> Self {
        let value = R::detach(&mut reply);
        Self(encode(&reply).into(), value)
    }

    pub fn decode<R: Request>(self) -> Result<R::Reply> {
        let mut reply = decode(&self.0)?;
        self.1.into_iter().for_each(|value| R::attach(&mut reply, value));
        Ok(reply)
    }
}

/// As `HOTSPLIT.PEER` replies with it. Nil means "not yet".
impl From<Option<Frame>> for Reply {
    fn from(frame: Option<Frame>) -> Self {
        match frame {
            None => Self::Null,
            Some(Frame(reply, None)) => Self::Bulk(reply),
            Some(Frame(reply, Some(value))) => Self::Array(vec![Self::Bulk(reply), Self::Bulk(value)]),
        }
    }
}

impl Reply {
    /// Reads a reply of `HOTSPLIT.PEER`.
    pub fn into_frame(self) -> Result<Option<Frame>> {
        match self.into_result()? {
            Self::Null => Ok(None),
            Self::Bulk(reply) => Ok(Some(Frame(reply, None))),
            Self::Array(pair) => match <[Self; 2]>::try_from(pair) {
                Ok([Self::Bulk(reply), Self::Bulk(value)]) => Ok(Some(Frame(reply, Some(value)))),
                _ => Err(Error::malformed()),
            },
            _ => Err(Error::malformed()),
        }
    }
}
