use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Peer;
use crate::topology::Address;

pub(super) const REFRESH_TIMEOUT: Duration = Duration::from_millis(500);
/// The servers in use are given up only after the client's timeout, but within these bounds.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));

/// The addresses that the user gave, and how the search for a new map stands.
pub struct Seeds {
    pub(super) addresses: Vec<Address>,
    patience: Duration,
    /// The runtimes on which the map is being read.
    pub(super) readers: Mutex<Vec<u64>>,
    /// For how long the servers in use have been tried in vain, and when last.
    pub(super) lost: Mutex<Option<(Duration, Instant)>>,
}

impl Seeds {
    pub fn new(addresses: Vec<Address>, timeout: Duration) -> Self {
        let (readers, lost) = Default::default();
        Self { addresses, patience: timeout.clamp(PATIENCE.0, PATIENCE.1), readers, lost }
    }

    /// For when none of `known` has given a map: whether they have been of no use for so long that they count
    /// as gone. A stranger on a seed's port must not win because they are busy, frozen or restarting.
    pub(super) fn has_lost(&self, known: &[Arc<Peer>]) -> bool {
        let answers = known.iter().filter(|node| node.has_answered.swap(false, Relaxed)).count();
        let (mut lost, now) = (self.lost.lock(), Instant::now());
        lost.take_if(|_| answers > 0);
        let (total, tried_at) = lost.get_or_insert((Duration::ZERO, now));
        // A gap longer than a round of tries was spent idle, and says nothing about the servers.
        let gap = now - std::mem::replace(tried_at, now);
        if gap < REFRESH_TIMEOUT * (known.len() as u32 + 2) {
            *total += gap;
        }
        *total >= self.patience
    }
}
