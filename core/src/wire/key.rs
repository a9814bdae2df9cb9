//! What can be asked of a key's home, apart from leases and loads.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::fields::{Record, bounded};
use super::reply::Reply;
use super::request::request;
use crate::manifest::{Manifest, Version};

/// What is at a key, as far as split keys are concerned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holding {
    Missing,
    /// An ordinary key of this Redis type.
    Plain(String),
    Split(#[serde(with = "as_record")] Arc<Manifest>),
}

mod as_record {
    use super::*;

    pub fn serialize<S: serde::Serializer>(manifest: &Arc<Manifest>, out: S) -> Result<S::Ok, S::Error> {
        Record(manifest).serialize(out)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Arc<Manifest>, D::Error> {
        Record::deserialize(input).map(|record| record.0)
    }
}

impl Holding {
    pub fn manifest(&self) -> Option<&Arc<Manifest>> {
        if let Self::Split(manifest) = self { Some(manifest) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    pub holding: Holding,
    /// Unix time in milliseconds.
    pub expires_at: Option<i64>,
}

/// Is answered once the key has no round open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Find;
request!(Find, "find", Found, Effect::READ);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Describe;
request!(Describe, "describe", Described, Effect::READ);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Described {
    pub found: Found,
    pub size: u64,
    /// The ids of the nodes that hold a lease.
    pub holders: Vec<String>,
}

/// What a caller does to the key itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// The arguments of `SET` after the key. With a ticket, only if nothing has cancelled it.
    Set {
        #[serde(deserialize_with = "bounded")]
        words: Vec<Bytes>,
        ticket: Option<u64>,
    },
    /// A Redis command and its arguments after the key.
    Command {
        #[serde(deserialize_with = "bounded")]
        words: Vec<Bytes>,
    },
    Del,
    /// Seconds to live, or `None` to persist.
    Expire(Option<i64>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub change: Change,
    pub resp3: bool,
}
request!(Write, "write", Written, |this| match this.change {
    Change::Set { .. } => Effect(Class::Write, Resend::Never, Delay::Short),
    Change::Command { .. } | Change::Del | Change::Expire(_) =>
        Effect(Class::Settle, Resend::Never, Delay::Short),
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Written {
    Done(Reply),
    /// Nothing happened: it is a split key, whose deletion or expiry must reach its parts too.
    Split(Record<Arc<Manifest>>),
}

/// Replaces the manifest of version `from`, or a missing key, by `to`, or by nothing. The reply is what is
/// there afterwards, or `None` if something else was there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Swap {
    pub from: Option<Version>,
    pub to: Option<Record<Arc<Manifest>>>,
    pub ttl_s: Option<i64>,
}
request!(Swap, "swap", Option<Found>, |this| {
    Effect(if this.from.is_none() { Class::Write } else { Class::Settle }, Resend::Never, Delay::Replicas)
});

/// Sets or clears the expiry of the manifest of this generation. The reply is that of `EXPIRE` or `PERSIST`,
/// or `None` if that manifest is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expire {
    pub generation: u64,
    pub ttl_s: Option<i64>,
}
request!(Expire, "expire", Option<bool>, Effect(Class::Settle, Resend::Never, Delay::Replicas));

/// Turns a plain key into a manifest and one part. It leaves any other key alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adopt;
request!(Adopt, "adopt", (), Effect(Class::Convert, Resend::Safe, Delay::Replicas));

/// Turns the manifest of this version and its one part into the plain key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dissolve(pub Version);
request!(Dissolve, "dissolve", Result<(), Refusal>, Effect(Class::Convert, Resend::Never, Delay::Replicas));

/// Why a request that names a manifest did nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// That manifest is out of date.
    Stale,
    /// The sub-key does not hold the part that the manifest names.
    Lost,
}
