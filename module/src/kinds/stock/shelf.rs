//! A stock's part while it is open, with the fields that a stock adds to the header.

use hotsplit_core::Result;
use hotsplit_core::kinds::stock::{Transfers, net};
use serde::{Deserialize, Serialize};

use super::holds::Holds;
use crate::stored::{Flow, Header, OpenPart, decode};

/// The order and types of the fields are the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Books {
    pub units: u64,
    pub buyers: u64,
    /// Counts the releases and restocks.
    pub raises: u64,
    pub holds: Holds,
}

impl Books {
    pub fn has_due_holds(&self, now_ms: i64) -> bool {
        self.holds.next_deadline.is_some_and(|deadline| deadline <= now_ms)
    }

    pub fn put_back(&mut self, units: u64) {
        self.units = self.units.saturating_add(units);
        self.raises += 1;
    }

    pub fn save_in(&self, header: &mut Header) {
        header.own.clear();
        // Writing to memory cannot fail.
        let _ = postcard::to_io(self, &mut header.own);
    }
}

pub struct Shelf<'a, 'part> {
    pub part: &'a mut OpenPart<'part>,
    pub books: Books,
}

/// Runs `work`, and saves what it has changed in the books, also if it fails.
#[inline]
pub fn with_shelf<T>(part: &mut OpenPart, work: impl FnOnce(&mut Shelf) -> Result<T>) -> Result<T> {
    let before = decode(&part.header.own)?;
    let mut shelf = Shelf { part, books: before };
    let outcome = work(&mut shelf);
    if shelf.books != before {
        shelf.books.save_in(shelf.part.header_mut());
    }
    outcome
}

impl Shelf<'_, '_> {
    pub fn transfers(&self) -> impl Iterator<Item = Transfers> {
        let transfers = |flow: &Flow| Transfers {
            peer: flow.peer,
            given: flow.units_given,
            received: flow.units_received,
        };
        self.part.header.flows.iter().map(transfers)
    }

    pub fn net(&self) -> i128 {
        net(self.books.units, self.transfers(), &self.part.manifest.parts)
    }
}
