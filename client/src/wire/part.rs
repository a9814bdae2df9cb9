//! What can be asked of one part.

use std::cmp::Ordering;
use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Class;
use crate::Error;
use crate::manifest::{Kind, Part};

/// A member and its score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub score: f64,
    pub member: Bytes,
}

impl Row {
    /// The order of a sorted set.
    pub fn order(&self, other: &Self) -> Ordering {
        self.score
            .partial_cmp(&other.score)
            .unwrap_or(Ordering::Equal)
            .then_with(|| self.member.cmp(&other.member))
    }
}

/// The members within two scores, lowest first or, reversed, highest first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub min: Bound<f64>,
    pub max: Bound<f64>,
    pub reverse: bool,
}

impl Span {
    pub fn all(reverse: bool) -> Self {
        Self { min: Bound::Unbounded, max: Bound::Unbounded, reverse }
    }

    pub fn order(&self, left: &Row, right: &Row) -> Ordering {
        if self.reverse { right.order(left) } else { left.order(right) }
    }
}

/// `count` rows of a span, from `offset` rows after the pivot's place, or after the span's start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub span: Span,
    pub pivot: Option<Row>,
    pub offset: i64,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    /// The part's members in the span.
    pub len: u64,
    /// Those of them before the pivot.
    pub before: u64,
    /// Those of them before `rows`.
    pub start: u64,
    pub rows: Vec<Row>,
}

/// The options of `ZADD` that bear on one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddFlags {
    pub nx: bool,
    pub xx: bool,
    pub gt: bool,
    pub lt: bool,
    pub incr: bool,
}

/// A call about one buyer or member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub name: Bytes,
    pub op: ItemOp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ItemOp {
    Claim { order: Bytes, units: u64, hold_ms: Option<u64> },
    Confirm { order: Bytes },
    Release { order: Bytes },
    Claimed,
    Add { score: f64, flags: AddFlags },
    Remove,
    Score,
}

impl ItemOp {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Add { .. } | Self::Remove | Self::Score => Kind::Leaderboard,
            _ => Kind::Stock,
        }
    }

    /// The public command that does this, and whose permission it needs.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Claim { .. } => "hotsplit.claim",
            Self::Confirm { .. } => "hotsplit.confirm",
            Self::Release { .. } => "hotsplit.release",
            Self::Claimed => "hotsplit.claimed",
            Self::Add {
                flags: AddFlags { incr: true, nx: false, xx: false, gt: false, lt: false }, ..
            } => "hotsplit.zincrby",
            Self::Add { .. } => "hotsplit.zadd",
            Self::Remove => "hotsplit.zrem",
            Self::Score => "hotsplit.zscore",
        }
    }

    pub fn class(&self) -> Class {
        match self {
            Self::Claimed | Self::Score => Class::Read,
            Self::Confirm { .. } | Self::Remove => Class::Settle,
            Self::Claim { .. } | Self::Release { .. } | Self::Add { .. } => Class::Write,
        }
    }

    /// A repeated release takes nothing, but it would report 0 for the units that it did put back.
    pub fn is_idempotent(&self) -> bool {
        matches!(self, Self::Claim { .. } | Self::Confirm { .. } | Self::Claimed | Self::Score)
    }
}

/// The strictest class among `items`.
pub fn class_of(items: &[Item]) -> Class {
    let has = |class| items.iter().any(|item| item.op.class() == class);
    [Class::Write, Class::Settle].into_iter().find(|&class| has(class)).unwrap_or(Class::Read)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Granted,
    Limit,
    SoldOut,
    Released,
    Confirmed,
    Units(u64),
    /// The score is `None` if an option kept the member as it was.
    Added {
        new: bool,
        changed: bool,
        score: Option<f64>,
    },
    Removed(bool),
    Score(Option<f64>),
    Failed(Error),
    /// Between parts and their callers only: this part has too few units.
    Short,
    /// Between parts and their callers only: ask the part that it is moving to.
    Moved,
    /// Between parts and their callers only: it is in this part's outbox.
    InTransit,
    /// Between parts and their callers only: ask again, as the part is still reaping holds.
    Busy,
}

impl Outcome {
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Short | Self::Moved | Self::InTransit | Self::Busy)
    }
}

/// What has passed between one part and another, in running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    pub peer: u64,
    pub units_given: u64,
    pub units_received: u64,
    /// The number of the last parcel that the peer is known to have.
    pub parcel_sent: u64,
    pub parcel_received: u64,
}

pub fn flow_with(flows: &[Flow], peer: Part) -> Flow {
    flows.iter().find(|flow| flow.peer == peer.id).copied().unwrap_or_default()
}

/// Comes with each reply during a move, so that a reader can tell that nothing was between two parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transit {
    pub has_outbox: bool,
    pub flows: Vec<Flow>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// A counter's share, a stock's units at hand, or a leaderboard's members.
    pub level: i128,
    /// Buyers or members.
    pub names: u64,
    /// Of those, the ones that left in the present move.
    pub moved: u64,
    /// Counts what raised a stock's net.
    pub raises: u64,
    pub has_due_holds: bool,
    pub flows: Vec<Flow>,
}

/// A stock part's units, plus all that it gave, less all that it received. A transfer changes no
/// part's net, so the nets always add up to the units left, wherever those are.
pub fn net(units: i128, flows: &[Flow], live: &[Part]) -> i128 {
    let current = flows.iter().filter(|flow| live.iter().any(|part| part.id == flow.peer));
    units + current.map(|flow| i128::from(flow.units_given) - i128::from(flow.units_received)).sum::<i128>()
}

/// Buyers, members or a count on their way to other parts: names and their stored bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    pub number: u64,
    #[serde(deserialize_with = "super::bounded")]
    pub entries: Vec<(Bytes, Bytes)>,
}

/// A place in a scan. It means nothing to a process other than the one that gave it out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub process: u64,
    pub position: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pack {
    /// Only shows the outbox.
    Nothing,
    Names(#[serde(deserialize_with = "super::bounded")] Vec<Bytes>),
    From(u64),
}

/// A buyer's order that holds units.
///
#[doc = example!(r#"let stock = client.stock("doc:order");
stock.create(5).await?;
stock.claim("ada", "order-1").await?;
let orders = stock.orders().await?;
assert_eq!((&orders[0].buyer[..], orders[0].units, orders[0].confirmed), (&b"ada"[..], 1, true));"#)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Order {
    /// Who claimed.
    pub buyer: Bytes,
    /// The order's id.
    pub order: Bytes,
    /// The units that it holds.
    pub units: u64,
    /// False while it is a hold that can still run out.
    pub confirmed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scanned {
    Rows(Vec<Row>),
    Orders(Vec<Order>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PartOp {
    Incr(i64),
    Restock(u64),
    Items(#[serde(deserialize_with = "super::bounded")] Vec<Item>),
    /// Removes the members from one row to the other, both included.
    Cut(Row, Row),
    Survey,
    Window(Window),
    /// The member's row, and the count of this part's members before it.
    Locate {
        member: Bytes,
        reverse: bool,
    },
    Scan {
        position: u64,
        count: u64,
        pattern: Option<Bytes>,
    },
    Step(Step),
}

/// What only a relay asks of a part. Each step may be repeated, and its reply waits for the replicas.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Creates the part, over the leftover with id `replace` if there is one.
    Create {
        units: u64,
        expires_at: Option<i64>,
        replace: Option<u64>,
    },
    /// Deletes the part if it is retired, or if its generation is being deleted.
    Drop,
    /// Follows the manifest's expiry.
    Expiry(Option<i64>),
    /// Lives at least this many seconds, or for ever.
    Outlive(Option<i64>),
    /// Refuses earlier epochs from now on.
    Fence,
    /// Fails if the node is out of memory.
    Room,
    Reap,
    Give {
        to: Part,
        units: u64,
    },
    Credit {
        from: Part,
        total: u64,
    },
    Pack(Pack),
    Accept {
        from: Part,
        parcel: Parcel,
    },
    Clear {
        number: u64,
    },
}

impl PartOp {
    pub fn class(&self) -> Class {
        match self {
            Self::Items(items) => class_of(items),
            Self::Survey | Self::Window(_) | Self::Locate { .. } | Self::Scan { .. } => Class::Read,
            Self::Incr(_) | Self::Restock(_) | Self::Step(Step::Create { .. } | Step::Room) => Class::Write,
            Self::Cut(..) | Self::Step(_) => Class::Settle,
        }
    }

    pub fn is_idempotent(&self) -> bool {
        match self {
            Self::Items(items) => items.iter().all(|item| item.op.is_idempotent()),
            Self::Incr(_) | Self::Restock(_) | Self::Cut(..) => false,
            _ => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PartReply {
    Done,
    Number(u64),
    Outcomes(Vec<Outcome>),
    Survey(Survey),
    Rows(Rows),
    Scanned(Cursor, Scanned),
    /// The id of a part that an earlier key or move left under this sub-key.
    Occupied(u64),
    /// The outbox, and where to go on if the part was scanned.
    Packed(Option<Parcel>, Option<Cursor>),
}
