//! What can be asked of one part.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Class, Item, Outcome, Probe, Rank, Row, Rows, Window, class_of};
use crate::manifest::Part;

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
    Ranks {
        #[serde(deserialize_with = "super::bounded")]
        probes: Vec<Probe>,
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
            Self::Survey | Self::Window(_) | Self::Ranks { .. } | Self::Scan { .. } => Class::Read,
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
    /// One for each probe: `None` for a member that has no score here.
    Ranks(Vec<Option<Rank>>),
    Scanned(Cursor, Scanned),
    /// The id of a part that an earlier key or move left under this sub-key.
    Occupied(u64),
    /// The outbox, and where to go on if the part was scanned.
    Packed(Option<Parcel>, Option<Cursor>),
}
