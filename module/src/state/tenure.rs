//! How long this node has owned each slot.
//!
//! No event reports a slot move, so ownership is polled. A node grants leases only on a slot that it
//! has owned for a whole lease.
//!
//! A slot could leave and come back between two polls, unseen. That is harmless unless its other owner
//! granted a lease meanwhile, and by the rule above it must have had the slot for a whole lease to do so.
//! So polls that are less than a lease apart are enough. After a longer gap, every slot counts as just
//! taken, unless no config epoch has risen: a slot cannot leave and come back without a new one.

use hotsplit_core::placement::SLOTS;

use crate::ports::Micros;

pub struct Tenure {
    /// By slot; `Micros::MAX` if it is not owned.
    owned_since: Box<[Micros]>,
    owned: Vec<(u16, u16)>,
    polled_at: Micros,
    /// The cluster's highest config epoch, then.
    epoch: u64,
}

impl Default for Tenure {
    fn default() -> Self {
        Self {
            owned_since: vec![Micros::MAX; SLOTS.into()].into(),
            owned: Vec::new(),
            polled_at: 0,
            epoch: 0,
        }
    }
}

impl Tenure {
    /// Records the ranges of slots that this node owns now. True if it has lost any.
    pub fn poll(&mut self, owned: &[(u16, u16)], epoch: u64, now: Micros, lease: Micros) -> bool {
        if !self.is_recent(now, lease) && epoch != self.epoch {
            self.reset();
        }
        (self.polled_at, self.epoch) = (now, epoch);
        if self.owned == owned {
            return false;
        }
        let before = std::mem::take(self);
        for slot in owned.iter().flat_map(|&(first, last)| first..=last.min(SLOTS - 1)).map(usize::from) {
            self.owned_since[slot] = before.owned_since[slot].min(now);
        }
        (self.owned, self.polled_at, self.epoch) = (owned.to_vec(), now, epoch);
        before
            .owned_since
            .iter()
            .zip(&self.owned_since)
            .any(|(&was, &is)| was != Micros::MAX && is == Micros::MAX)
    }

    /// After a promotion or a load, every slot counts as just taken.
    pub fn reset(&mut self) {
        if !self.owned.is_empty() {
            *self = Self::default();
        }
    }

    /// Whether all leases on the slot's keys are this node's own.
    pub fn is_steady(&self, slot: u16, now: Micros, lease: Micros) -> bool {
        self.is_recent(now, lease) && self.was_steady(slot, lease)
    }

    /// The same, as of the last poll.
    pub fn was_steady(&self, slot: u16, lease: Micros) -> bool {
        self.owned_since[usize::from(slot)].saturating_add(lease) <= self.polled_at
    }

    pub fn owns(&self, slot: u16) -> bool {
        self.owned_since[usize::from(slot)] != Micros::MAX
    }

    fn is_recent(&self, now: Micros, lease: Micros) -> bool {
        now.saturating_sub(self.polled_at) < lease - lease / 16
    }
}
