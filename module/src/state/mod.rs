//! The tables that a node keeps in memory. Time comes in as an argument, and what to do comes out.

mod by_key;
mod chores;
mod copies;
mod fences;
mod home;
mod loads;
mod mailboxes;
mod manifests;
mod tenure;

pub use self::chores::{Chore, Chores, Errand};
pub use self::copies::{Arrival, Copies, Fetch};
pub use self::fences::{Fences, has_slot};
pub use self::home::{Home, Revocation, Strangers};
pub use self::loads::{Loads, MAX_LOADS, MAX_TURN_MS};
pub use self::mailboxes::{MAX_MAILBOXES, Mailboxes};
pub use self::manifests::Manifests;
pub use self::tenure::Tenure;
