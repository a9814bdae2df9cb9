//! What can be asked of a part of any kind.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::fields::bounded;
use super::key::Refusal;
use super::request::{Request, request};
use crate::manifest::Part;

/// A request that a part answers.
pub trait PartOp: Request {
    /// The kind of part that it is for. `None` for any.
    const KIND: Option<&'static str>;
    const SENDER: Origin;
}

/// Who may send a [`PartOp`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A node, or an application that may run this public command on the key.
    Caller(&'static str),
    /// A node, for a caller's write.
    Node,
    /// A node, as a step of hotsplit's own. Each step can be repeated.
    Step,
}

/// Implements [`PartOp`]: `part_op!(Type, kind, sender)`.
macro_rules! part_op {
    ($type:ty, $kind:expr, $($sender:tt)+) => {
        impl $crate::wire::PartOp for $type {
            const KIND: Option<&'static str> = $kind;
            const SENDER: $crate::wire::Origin = $crate::wire::Origin::$($sender)+;
        }
    };
}
pub(crate) use part_op;

/// Declares a step: `step!(Type, "name", Reply, kind, class)`.
macro_rules! step {
    ($type:ty, $name:literal, $reply:ty, $kind:expr, $class:ident) => {
        $crate::wire::request!($type, $name, $reply, Effect(Class::$class, Resend::Safe, Delay::Replicas));
        $crate::wire::part_op!($type, $kind, Step);
    };
}
pub(crate) use step;

/// How a part wraps the reply to an op.
pub type PartReply<T> = Result<(Transit, T), Refusal>;

/// Comes with each reply during a move, so that a reader can tell that nothing was between two parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transit {
    pub has_outbox: bool,
    /// For each other part: its id, the last parcel that it is known to have from this one, and the last that
    /// this one has from it.
    pub parcels: Vec<(u64, u64, u64)>,
}

impl Transit {
    /// The last parcel sent to `peer`, and the last received from it.
    pub fn with(&self, peer: Part) -> (u64, u64) {
        self.parcels.iter().find(|flow| flow.0 == peer.id).map_or((0, 0), |flow| (flow.1, flow.2))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey;
request!(Survey, "survey", Surveyed, Effect::READ);
part_op!(Survey, None, Caller("hotsplit.info"));

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Surveyed {
    /// The part's size, in whatever its kind counts.
    pub level: i128,
    /// Its buyers or members.
    pub names: u64,
    /// The names that have left it in the present move.
    pub moved: u64,
}

/// Creates the part, over the leftover with id `replace` if there is one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreatePart {
    /// Its share of the manifest's `seed_units`.
    pub units: u64,
    pub expires_at: Option<i64>,
    pub replace: Option<u64>,
}
step!(CreatePart, "create", Birth, None, Write);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Birth {
    /// The new part's id.
    Born(u64),
    /// The id of a part that an earlier key or move left under this sub-key.
    Occupied(u64),
}

/// Deletes the part if it is retired, or if its generation is being deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropPart;
step!(DropPart, "drop", (), None, Settle);

/// Has the part follow the manifest's expiry, which is this Unix time in milliseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FollowExpiry(pub Option<i64>);
step!(FollowExpiry, "expiry", (), None, Settle);

/// Has the part live at least this many seconds, or for ever.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outlive(pub Option<i64>);
step!(Outlive, "outlive", (), None, Settle);

/// Has the part refuse earlier epochs from now on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnterEpoch;
step!(EnterEpoch, "enter-epoch", (), None, Settle);

/// Fails if the node is out of memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckRoom;
step!(CheckRoom, "check-room", (), None, Write);

/// Fills the outbox if it is empty. The reply is the outbox, and where to go on if the part was scanned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Pack {
    /// Only shows the outbox.
    Nothing,
    Names(#[serde(deserialize_with = "bounded")] Vec<Bytes>),
    /// The names from this position of a scan on.
    From(u64),
}
step!(Pack, "pack", (Option<Parcel>, Option<Cursor>), None, Settle);

/// Takes in the part's share of a parcel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accept {
    pub from: Part,
    pub parcel: Parcel,
}
step!(Accept, "accept", (), None, Settle);

/// Empties the outbox, if it holds the parcel with this number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClearOutbox(pub u64);
step!(ClearOutbox, "clear-outbox", (), None, Settle);

/// Buyers, members or a count on their way to other parts: names and their stored bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    pub number: u64,
    #[serde(deserialize_with = "bounded")]
    pub entries: Vec<(Bytes, Bytes)>,
}

/// A place in a scan. It means nothing to a process other than the one that gave it out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub process: u64,
    pub position: u64,
}
