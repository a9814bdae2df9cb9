//! What all split keys do across their parts, or between a part and its manifest.
//!
//! An application and a relay run this same code. The steps that create, move or delete are a
//! node's alone, so an application that needs one hands the rest of its call to a node.

mod attempt;
mod call;
mod count;
mod describe;
mod items;
pub mod lifecycle;
mod mover;
mod net;
mod reshape;
mod scan;
mod session;
mod sharing;
mod write;

pub use self::attempt::{Attempt, Stop};
pub use self::call::{Call, Job, OnParts, Run, Sharing, Try};
pub use self::count::{Count, narrow_total};
pub use self::describe::{Description, Inspect, Location, Plan, SubKey};
pub use self::items::{ForNames, Item, ItemOp, Items, Outcome, Outcomes, Reports};
pub use self::lifecycle::Creation;
pub use self::net::{Kind, Net, kind_named, not_split, wrong_type};
pub use self::reshape::{Merge, Repair, Split};
pub use self::scan::{Scan, ScanPart, Scannable};
pub use self::session::{Session, lost};
pub use self::sharing::{Group, Sharer, together};
pub use self::write::write;
