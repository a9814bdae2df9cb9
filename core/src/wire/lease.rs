//! Asking home for a copy.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::fields::bounded;
use super::key::Found;
use super::reply::Reply;
use super::request::{Data, Effect, Request};

/// What a copy can be a copy of.
pub trait Query: Data {
    const NAME: &'static str;
    type Content: Content;
}

pub trait Content: Data {
    /// Roughly the memory that it takes.
    fn bytes(&self) -> usize {
        size_of::<Self>()
    }

    /// The string value, if that is all it is.
    fn as_bulk(&self) -> Option<&Bytes> {
        None
    }

    fn from_bulk(_: Bytes) -> Option<Self> {
        None
    }
}

impl Content for i64 {}

impl Content for Found {
    fn bytes(&self) -> usize {
        self.holding.manifest().map_or(0, |manifest| size_of_val(&manifest.all()[..]) * 2)
    }
}

impl Content for Reply {
    fn bytes(&self) -> usize {
        self.bytes()
    }

    fn as_bulk(&self) -> Option<&Bytes> {
        if let Self::Bulk(value) = self { Some(value) } else { None }
    }

    fn from_bulk(value: Bytes) -> Option<Self> {
        Some(Self::Bulk(value))
    }
}

/// The reply to `GET`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ValueQuery;

impl Query for ValueQuery {
    const NAME: &'static str = "lease.value";
    type Content = Reply;
}

/// The reply to a Redis command. The words are its name, and its arguments after the key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadQuery {
    #[serde(deserialize_with = "bounded")]
    pub words: Vec<Bytes>,
    pub resp3: bool,
}

impl Query for ReadQuery {
    const NAME: &'static str = "lease.read";
    type Content = Reply;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ManifestQuery;

impl Query for ManifestQuery {
    const NAME: &'static str = "lease.manifest";
    type Content = Found;
}

/// A keyed hash of some content, so that a renewal need not carry it again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub seed: u64,
    pub hash: u128,
}

/// On what terms content is asked for. The default asks for no lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    /// The id of the node that wants a lease.
    pub holder: Option<String>,
    /// That of the content which it has already.
    pub token: Option<Token>,
    /// Larger content gets no lease, since the holder would not keep it.
    pub max_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease<Q>(pub Terms, pub Q);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant<C> {
    pub token: Token,
    /// 0 for no lease.
    pub lease_us: u64,
    /// Until the key expires.
    pub life_us: Option<u64>,
    /// `None` if the holder's token matches.
    pub content: Option<C>,
}

impl<Q: Query> Request for Lease<Q> {
    const NAME: &'static str = Q::NAME;
    type Reply = Grant<Q::Content>;

    fn effect(&self) -> Effect {
        Effect::READ
    }

    fn detach(grant: &mut Self::Reply) -> Option<Bytes> {
        grant.content.take_if(|content| content.as_bulk().is_some())?.as_bulk().cloned()
    }

    fn attach(grant: &mut Self::Reply, value: Bytes) {
        grant.content = Content::from_bulk(value);
    }
}
