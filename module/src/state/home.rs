//! Home's side: the holders of each key, and the rounds that revoke their copies.

use crate::ports::{Map, Micros, NodeId};

const MAX_LEASED_KEYS: usize = 100_000;
const MAX_LEASED_KEY_BYTES: usize = 1024;

/// Every node that may hold a lease from this slot's previous owner, and when those leases end at the latest.
pub struct Strangers {
    pub nodes: Vec<NodeId>,
    pub until: Micros,
}

/// The caller must have each of these holders confirm, or wait until its time, and then call [`Home::end`].
#[must_use]
pub struct Revocation {
    pub id: u64,
    pub holders: Vec<(NodeId, Micros)>,
}

struct Leased<W> {
    holders: Vec<(NodeId, Micros)>,
    /// The round is open while there are any: each one's id, and when its last lease ends.
    revocations: Vec<(u64, Micros)>,
    /// Whether the open round covers the strangers.
    is_everywhere: bool,
    /// Until then, no stranger has a copy from before the last round.
    cleared_until: Micros,
    waiters: Vec<W>,
}

impl<W> Default for Leased<W> {
    fn default() -> Self {
        Self {
            holders: Vec::new(),
            revocations: Vec::new(),
            is_everywhere: false,
            cleared_until: 0,
            waiters: Vec::new(),
        }
    }
}

/// `W` is a caller whose reply waits for a round.
pub struct Home<W> {
    keys: Map<Vec<u8>, Leased<W>>,
    revocations_made: u64,
}

impl<W> Default for Home<W> {
    fn default() -> Self {
        Self { keys: Map::default(), revocations_made: 0 }
    }
}

impl<W> Home<W> {
    /// Records a lease, unless a round is open or a limit is reached.
    pub fn grant(&mut self, key: &[u8], holder: NodeId, until: Micros) -> bool {
        if !self.keys.contains_key(key)
            && self.keys.len() < MAX_LEASED_KEYS
            && key.len() <= MAX_LEASED_KEY_BYTES
        {
            self.keys.insert(key.to_vec(), Leased::default());
        }
        let Some(leased) = self.keys.get_mut(key).filter(|leased| leased.revocations.is_empty()) else {
            return false;
        };
        match leased.holders.iter_mut().find(|(known, _)| *known == holder) {
            // One node's copies of a key may have leases of different lengths.
            Some((_, latest)) => *latest = until.max(*latest),
            None => leased.holders.push((holder, until)),
        }
        true
    }

    /// The key was written. With `strangers`, this node has only just taken over its slot.
    pub fn written(&mut self, key: &[u8], now: Micros, strangers: Option<Strangers>) -> Option<Revocation> {
        let leased = match strangers {
            Some(_) => self.keys.entry(key.to_vec()).or_default(),
            None => self.keys.get_mut(key)?,
        };
        if strangers.is_none() {
            // This change may be a migration that takes the key away. While it is away, its other owner can
            // grant leases. So if it comes back, the strangers must be revoked again.
            leased.cleared_until = 0;
        }
        let mut holders = std::mem::take(&mut leased.holders);
        holders.retain(|&(_, until)| until > now);
        if let Some(Strangers { nodes, until }) = strangers.filter(|_| !leased.is_everywhere) {
            holders.extend(nodes.into_iter().map(|node| (node, until)));
            (leased.is_everywhere, leased.cleared_until) = (!holders.is_empty(), until);
        }
        let until = holders.iter().map(|&(_, until)| until).max()?;
        self.revocations_made += 1;
        leased.revocations.push((self.revocations_made, until));
        Some(Revocation { id: self.revocations_made, holders })
    }

    /// Whether a read in a slot that was just taken over must first count as a write. The previous
    /// owner may have had a round open, so strangers may hold an older value than the one that is here.
    pub fn needs_clearing(&self, key: &[u8], now: Micros) -> bool {
        self.keys.get(key).is_none_or(|leased| !leased.is_everywhere && leased.cleared_until <= now)
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.keys.contains_key(key)
    }

    pub fn is_round_open(&self, key: &[u8]) -> bool {
        self.keys.get(key).is_some_and(|leased| !leased.revocations.is_empty())
    }

    /// Keeps `waiter` until the key's round ends, or gives it back if none is open.
    pub fn wait(&mut self, key: &[u8], waiter: W) -> Option<W> {
        let Some(leased) = self.keys.get_mut(key).filter(|leased| !leased.revocations.is_empty()) else {
            return Some(waiter);
        };
        leased.waiters.push(waiter);
        None
    }

    /// A revocation is complete. If that ends the round, returns its waiters. `clear_until` is a lease from now.
    /// `None` if it has been ended before.
    pub fn end(&mut self, key: &[u8], id: u64, clear_until: Micros) -> Option<Vec<W>> {
        let leased = self.keys.get_mut(key)?;
        leased.revocations.swap_remove(leased.revocations.iter().position(|revocation| revocation.0 == id)?);
        if !leased.revocations.is_empty() {
            return Some(Vec::new());
        }
        if std::mem::take(&mut leased.is_everywhere) {
            leased.cleared_until = clear_until;
        }
        Some(std::mem::take(&mut leased.waiters))
    }

    /// Forgets the leases that have run out. Returns the revocations of such leases that are still
    /// open, by key and id: the caller can end those, whatever has become of its attempts.
    #[must_use]
    pub fn sweep(&mut self, now: Micros) -> Vec<(Vec<u8>, u64)> {
        let mut overdue = Vec::new();
        self.keys.retain(|key, leased| {
            let ended = leased.revocations.iter().filter(|&&(_, until)| until <= now);
            overdue.extend(ended.map(|&(id, _)| (key.clone(), id)));
            leased.holders.retain(|&(_, until)| until > now);
            !leased.holders.is_empty() || !leased.revocations.is_empty() || leased.cleared_until > now
        });
        self.keys.shrink_to(self.keys.len() * 4);
        overdue
    }

    pub fn holders(&self, key: &[u8], now: Micros) -> impl Iterator<Item = &NodeId> {
        let holders = self.keys.get(key).into_iter().flat_map(|leased| &leased.holders);
        holders.filter(move |(_, until)| *until > now).map(|(holder, _)| holder)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.keys.keys().map(Vec::as_slice)
    }

    /// Whether even the records that a takeover needs have reached their limit.
    pub fn is_overfull(&self) -> bool {
        self.keys.len() >= 2 * MAX_LEASED_KEYS
    }
}
