//! What a split key is made of. The module stores it under the key's own name, in a form of its own.

use serde::{Deserialize, Serialize};

use crate::placement::row_of_member;

/// The most parts that one key can have.
pub const MAX_PARTS: usize = 1024;

/// A manifest's generation and revision, which name one state of one key.
pub type Version = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Part {
    pub slot: u16,
    /// Drawn when the part is created, and 0 until then. A part that is created late, or again, has an
    /// id that no manifest lists, so it can never stand in for the one that was lost.
    pub id: u64,
}

impl Part {
    pub fn unborn(slot: u16) -> Self {
        Self { slot, id: 0 }
    }
}

/// Every unfinished change shows in these fields, so whoever reads them can finish it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Manifest {
    /// The name of its kind, such as `counter`.
    pub kind: String,
    /// Random. Tells this key from earlier keys of the same name.
    pub generation: u64,
    /// Counts the changes to this manifest.
    pub revision: u64,
    /// Counts the changes to which part holds what. A part refuses callers of an earlier epoch.
    pub epoch: u64,
    pub parts: Vec<Part>,
    /// The parts that the data is moving to. Empty unless a move is planned or under way.
    pub next: Vec<Part>,
    /// Whether data may have begun to move.
    pub moving: bool,
    /// Emptied by a move, and still to be deleted.
    pub retired: Vec<Part>,
    /// When the move ends, the one part left becomes the plain key.
    pub merging: bool,
    pub deleting: bool,
    /// Units to deal out evenly to the first parts. 0 once those exist.
    pub seed_units: u64,
    /// The most units that one buyer may hold, for a kind that has buyers.
    pub limit: u64,
    /// The replicas that a change waits for, if it waits. `None` means one, where the shard has one.
    pub replicas: Option<u32>,
}

impl Manifest {
    pub fn new(kind: &str, generation: u64, parts: Vec<Part>) -> Self {
        Self {
            kind: kind.into(),
            generation,
            revision: 1,
            epoch: 1,
            parts,
            next: Vec::new(),
            moving: false,
            retired: Vec::new(),
            merging: false,
            deleting: false,
            seed_units: 0,
            limit: 0,
            replicas: None,
        }
    }

    /// Whether the rest of the code may rely on it. Anyone who can write the key can write anything.
    pub fn is_sound(&self) -> bool {
        let lists = [&self.parts, &self.next, &self.retired];
        !self.parts.is_empty()
            && !self.targets().is_empty()
            && self.revision.max(self.epoch) < u64::MAX / 2
            && lists.iter().all(|list| list.len() <= MAX_PARTS)
            && lists.into_iter().flatten().all(|part| part.slot < crate::placement::SLOTS)
    }

    pub fn version(&self) -> Version {
        (self.generation, self.revision)
    }

    pub fn is_usable(&self) -> bool {
        !self.deleting && self.parts.iter().chain(self.targets()).all(|part| part.id != 0)
    }

    pub fn has_work(&self) -> bool {
        !self.is_usable() || !self.next.is_empty() || !self.retired.is_empty() || self.merging
    }

    /// The parts that new data goes to.
    pub fn targets(&self) -> &[Part] {
        if self.moving { &self.next } else { &self.parts }
    }

    /// Every part that may hold data. During a move, each comes before the parts that it gives to.
    pub fn live(&self) -> Vec<Part> {
        if !self.moving {
            return self.parts.clone();
        }
        let (kept, leaving): (Vec<Part>, Vec<Part>) =
            self.parts.iter().partition(|part| self.next.contains(part));
        let joining = self.next.iter().filter(|part| !self.parts.contains(part)).copied();
        leaving.into_iter().chain(kept).chain(joining).collect()
    }

    /// Every part that the manifest names, created or not.
    pub fn all(&self) -> Vec<Part> {
        let joining = self.next.iter().filter(|part| !self.parts.contains(part));
        self.parts.iter().chain(joining).chain(&self.retired).copied().collect()
    }

    /// The part that is asked first about a buyer or member.
    pub fn source(&self, name: &[u8]) -> Part {
        self.parts[row_of_member(name, self.parts.len())]
    }

    /// The part that holds a buyer or member once any move has ended.
    pub fn target(&self, name: &[u8]) -> Part {
        let targets = self.targets();
        targets[row_of_member(name, targets.len())]
    }

    pub fn slots(&self) -> Vec<u16> {
        self.parts.iter().map(|part| part.slot).collect()
    }

    pub fn state(&self) -> &'static str {
        match self {
            Self { deleting: true, .. } => "deleting",
            _ if !self.is_usable() => "creating",
            Self { merging: true, .. } => "merging",
            _ if self.has_work() => "moving",
            _ => "ready",
        }
    }
}
