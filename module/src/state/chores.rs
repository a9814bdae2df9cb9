//! The queue of work on split keys that no caller waits for.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use hotsplit_core::manifest::Manifest;
use hotsplit_core::{Error, Result};

use crate::ports::Micros;

const MAX_QUEUED: usize = 1_000_000;
const MAX_RUNNING: usize = 64;
const RETRY_AFTER: Micros = 1_000_000;
/// An hour, at one a second.
const MAX_ATTEMPTS: u32 = 3600;

#[derive(Clone)]
pub enum Chore {
    PassOnExpiry,
    /// Deletes the parts of a manifest that is gone.
    Sweep(Arc<Manifest>),
    /// Finishes a change that its author may have left.
    Tend,
}

impl Chore {
    /// In an operator's words.
    pub fn task(&self) -> &'static str {
        match self {
            Self::PassOnExpiry => "pass its expiry on to its parts",
            Self::Sweep(_) => "delete its parts",
            Self::Tend => "finish creating, moving or deleting its parts",
        }
    }
}

/// A chore for one key.
#[derive(Clone)]
pub struct Errand {
    pub db: usize,
    pub key: Bytes,
    pub chore: Chore,
    attempts: u32,
}

type ErrandId = (usize, Bytes, Discriminant<Chore>);

impl Errand {
    fn id(&self) -> ErrandId {
        (self.db, self.key.clone(), discriminant(&self.chore))
    }
}

#[derive(Default)]
pub struct Chores {
    ready: VecDeque<Errand>,
    /// In the order of their times.
    to_retry: VecDeque<(Micros, Errand)>,
    /// The errands that are not queued a second time.
    covered: HashSet<ErrandId>,
    running: usize,
}

impl Chores {
    /// False if the queue is full.
    pub fn add(&mut self, db: usize, key: &[u8], chore: Chore) -> bool {
        if self.count() >= MAX_QUEUED {
            return false;
        }
        let errand = Errand { db, key: Bytes::copy_from_slice(key), chore, attempts: 0 };
        if matches!(errand.chore, Chore::Sweep(_)) || self.covered.insert(errand.id()) {
            self.ready.push_back(errand);
        }
        true
    }

    /// An errand to start. Its outcome must be passed to [`Self::end`].
    pub fn next(&mut self, now: Micros) -> Option<Errand> {
        if self.running >= MAX_RUNNING {
            return None;
        }
        let is_retry_due = self.to_retry.front().is_some_and(|(at, _)| *at <= now);
        let errand = if is_retry_due { self.to_retry.pop_front()?.1 } else { self.ready.pop_front()? };
        // If the expiry changes again, this run may miss that, so another must be queued. But one run of
        // `Tend` finishes all work, also what is added meanwhile.
        if !matches!(errand.chore, Chore::Tend) {
            self.covered.remove(&errand.id());
        }
        self.running += 1;
        Some(errand)
    }

    /// True if it will be tried again.
    pub fn end(&mut self, mut errand: Errand, outcome: &Result<()>, now: Micros) -> bool {
        self.running -= 1;
        errand.attempts += 1;
        let is_passing = !matches!(outcome, Ok(()) | Err(Error::PartLost(_) | Error::Invalid(_)));
        if is_passing && errand.attempts < MAX_ATTEMPTS {
            self.to_retry.push_back((now + RETRY_AFTER, errand));
            return true;
        }
        if matches!(errand.chore, Chore::Tend) {
            self.covered.remove(&errand.id());
        }
        false
    }

    pub fn count(&self) -> usize {
        self.ready.len() + self.to_retry.len() + self.running
    }
}
