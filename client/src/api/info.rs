//! What a client is told of a key's placement.

use bytes::Bytes;
use hotsplit_core::split::{Description, Location, SubKey};
use serde::{Deserialize, Serialize};

/// A sub-key and the node that serves it.
///
#[doc = example!(r#"for row in client.plan("doc:plan-row").await? {
    assert_eq!(hotsplit::placement::slot(&row.sub_key), row.slot);
}"#)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanRow {
    /// The name to use in place of the key.
    pub sub_key: Bytes,
    /// The sub-key's slot.
    pub slot: u16,
    /// The owner's `host:port`; empty if the slot has no owner.
    pub address: String,
    /// The owner's node id; empty outside cluster mode.
    pub node: String,
}

/// What [`Client::info`](crate::Client::info) knows of a key.
///
#[doc = example!(r#"client.counter("doc:info-type").incr(1).await?;
let info = client.info("doc:info-type").await?.expect("it exists");
assert_eq!((&*info.kind, &*info.state, info.needs_split), ("counter", "ready", false));"#)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Info {
    /// `value`, `counter`, `stock` or `leaderboard`.
    pub kind: String,
    /// `ready`, `creating`, `moving`, `merging` or `deleting`.
    pub state: String,
    /// Unix time in milliseconds.
    pub expires_at: Option<i64>,
    /// Whether a split would spread the key over more shards than it uses now.
    pub needs_split: bool,
    /// During a move: the buyers or members moved so far, and an estimate of all that will move.
    pub progress: Option<(u64, u64)>,
    /// A split key's parts, or a value's home and then its holders.
    pub places: Vec<Place>,
}

/// A part, home or holder.
///
#[doc = example!(r#"client.set("doc:place", "abc").await?;
let home = &client.info("doc:place").await?.expect("it exists").places[0];
assert_eq!((home.size, &*home.state), (Some(3), "home"));"#)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// Where it is.
    pub row: PlanRow,
    /// A value's length, a counter's share, a stock's units or a leaderboard's members.
    pub size: Option<i64>,
    /// `home`, `leased`, `ready`, `joining`, `leaving`, `lost` or `unreachable`.
    pub state: String,
}

pub(super) fn plan_row(SubKey { name, slot, address, node }: SubKey) -> PlanRow {
    PlanRow { sub_key: name, slot, address, node }
}

pub(super) fn info(
    Description { kind, state, expires_at, needs_split, progress, places }: Description,
) -> Info {
    let places =
        places.into_iter().map(|Location { row, size, state }| Place { row: plan_row(row), size, state });
    Info { kind, state, expires_at, needs_split, progress, places: places.collect() }
}
