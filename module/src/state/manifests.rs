//! The manifests that this node is home to. The event for a deletion comes when the manifest can no longer
//! be read, so only this table then tells which parts to delete.

use std::sync::Arc;

use hotsplit_core::manifest::Manifest;

use super::by_key::ByKey;
use crate::ports::Micros;

/// A change that takes longer than this may have lost its author.
const USUAL_CHANGE: Micros = 500_000;

#[derive(Default)]
pub struct Manifests {
    known: ByKey<Arc<Manifest>>,
    /// Those with work left, and since when.
    unfinished: ByKey<Micros>,
    pub was_last_event_set: bool,
}

impl Manifests {
    /// Records what was just read from, or written to, `key`.
    pub fn saw(
        &mut self,
        db: usize,
        key: &[u8],
        manifest: Option<&Arc<Manifest>>,
        now: impl FnOnce() -> Micros,
    ) {
        if let Some(manifest) = manifest.filter(|&manifest| self.known.db(db).get(key) != Some(manifest)) {
            self.known.db(db).insert(key.to_vec(), manifest.clone());
        }
        if manifest.is_some_and(|manifest| manifest.has_work()) {
            self.unfinished.db(db).entry(key.to_vec()).or_insert_with(now);
        } else {
            self.unfinished.take(db, key);
        }
    }

    pub fn has(&mut self, db: usize, key: &[u8]) -> bool {
        self.known.db(db).contains_key(key)
    }

    #[inline]
    pub fn forget(&mut self, db: usize, key: &[u8]) -> Option<Arc<Manifest>> {
        self.known.take(db, key)
    }

    pub fn forget_where(&mut self, is_gone: impl Fn(&[u8]) -> bool) {
        self.known.retain(|_, key, _| !is_gone(key));
    }

    /// The databases and keys of the changes that have been unfinished for too long. Each is given once.
    pub fn take_overdue(&mut self, now: Micros) -> Vec<(usize, Vec<u8>)> {
        let mut overdue = Vec::new();
        self.unfinished.retain(|db, key, since| {
            let is_overdue = now - *since > USUAL_CHANGE;
            overdue.extend(is_overdue.then(|| (db, key.to_vec())));
            !is_overdue
        });
        overdue
    }

    pub fn flush(&mut self, is_flushed: impl Fn(usize) -> bool) {
        self.known.retain(|db, _, _| !is_flushed(db));
        self.unfinished.retain(|db, _, _| !is_flushed(db));
    }

    pub fn swap(&mut self, first: usize, second: usize) {
        self.known.swap(first, second);
        self.unfinished.swap(first, second);
    }

    pub fn count(&self) -> usize {
        self.known.count()
    }
}
