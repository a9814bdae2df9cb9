//! Slots that another node says it has taken over, while the cluster bus has not said so yet.

use hotsplit_core::wire::Takeover;

use crate::ports::{Micros, View};

struct Fence {
    takeover: Takeover,
    heard_at: Micros,
    /// If the bus has not confirmed the takeover by then, the new owner has died with it.
    until: Micros,
}

fn overlaps(slots: &[(u16, u16)], first: u16, last: u16) -> bool {
    slots.get(slots.partition_point(|range| range.1 < first)).is_some_and(|range| range.0 <= last)
}

pub fn has_slot(slots: &[(u16, u16)], slot: u16) -> bool {
    overlaps(slots, slot, slot)
}

/// Whether it is the owner's latest word, and one that this node must give way to when the bus brings it.
/// A node that already has the highest epoch takes further slots under that same one.
fn outranks(view: &View, takeover: &Takeover) -> bool {
    let is_other = takeover.owner != *view.me && view.topology.node(&takeover.owner).is_some();
    is_other && takeover.epoch > view.epoch_of(&view.me) && takeover.epoch >= view.epoch_of(&takeover.owner)
}

#[derive(Default)]
pub struct Fences(Vec<Fence>);

impl Fences {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_news(&self, view: &View, takeover: &Takeover) -> bool {
        self.0.iter().all(|fence| fence.takeover != *takeover) && outranks(view, takeover)
    }

    pub fn raise(&mut self, view: &View, takeover: Takeover, now: Micros) {
        self.0
            .retain(|fence| fence.takeover.owner != takeover.owner || fence.takeover.epoch > takeover.epoch);
        self.0.push(Fence {
            takeover,
            heard_at: now,
            until: now.saturating_add(view.node_timeout.saturating_mul(2)),
        });
    }

    /// For a new view. A fence has done its job when the view no longer gives this node any of its slots.
    pub fn lift(&mut self, view: &View) {
        let is_contested = |theirs: &[(u16, u16)]| {
            view.own_slots().iter().any(|&(first, last)| overlaps(theirs, first, last))
        };
        self.0.retain(|Fence { takeover, until, .. }| {
            view.read_at < *until && outranks(view, takeover) && is_contested(&takeover.slots)
        });
    }

    /// The node that claims this slot, and when that was heard.
    pub fn claimant(&self, slot: u16) -> Option<(String, Micros)> {
        let fence = self.0.iter().find(|fence| has_slot(&fence.takeover.slots, slot))?;
        Some((fence.takeover.owner.clone(), fence.heard_at))
    }
}
