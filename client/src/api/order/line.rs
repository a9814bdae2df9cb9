//! One key's writes that have not ended, and which of them may go.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashMap;
use smallvec::SmallVec;
use tokio::runtime::{self, Handle};

use super::flight::{Flight, Flights};
use super::{Order, Sender};

/// For each group.
const MAX_REQUESTS_IN_FLIGHT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// For earlier batches.
    Waiting,
    /// Its task has been spawned. Writes can still join it.
    Due,
    /// It has been sent, or is about to be.
    Closed,
}

/// The writes of one request.
pub struct Batch<S: Sender> {
    /// Rises along the line. It is never used again, so a stranded flight cannot take a later batch for its own.
    pub number: u64,
    pub group: S::Group,
    pub writes: Vec<S::Write>,
    pub is_whole: bool,
    /// Hashes of the names that it touches.
    pub names: SmallVec<[u64; 2]>,
    /// The earlier batches that touch one of those names.
    pub follows: SmallVec<[u64; 2]>,
    pub started: Instant,
    pub state: State,
    /// That of its first caller.
    pub runtime: Handle,
}

/// A key's writes that have not ended.
pub struct Line<S: Sender> {
    pub key: Arc<[u8]>,
    pub batches: VecDeque<Batch<S>>,
    /// Flights that have ended, but whose callers are about to write again.
    pub lingering: usize,
    /// The latest batch that touches each name.
    pub latest: HashMap<u64, u64>,
    /// `None` once callers of several runtimes have used it.
    pub runtime: Option<runtime::Id>,
}

impl<S: Sender> Line<S> {
    pub fn new(key: Arc<[u8]>, runtime: &Handle) -> Self {
        let (batches, latest) = (VecDeque::with_capacity(1), HashMap::default());
        Self { key, batches, lingering: 0, latest, runtime: Some(runtime.id()) }
    }

    pub fn index(&self, number: u64) -> Option<usize> {
        self.batches.binary_search_by_key(&number, |batch| batch.number).ok()
    }

    /// The batch that a write can join without passing `earlier`, or any write to the whole key.
    pub fn joinable(
        &self,
        group: S::Group,
        is_whole: bool,
        earlier: Option<u64>,
        order: &Order<S>,
    ) -> Option<usize> {
        let ends_search = |batch: &Batch<S>| {
            batch.group == group || is_whole || batch.is_whole || earlier == Some(batch.number)
        };
        let index = self.batches.iter().rposition(ends_search)?;
        let batch = &self.batches[index];
        let is_open = match batch.state {
            State::Waiting => order.is_young(batch),
            State::Due => true,
            State::Closed => false,
        };
        (is_open && batch.group == group && batch.writes.len() < S::max_writes_a_request(group))
            .then_some(index)
    }

    pub fn add_batch(&mut self, order: &Order<S>, group: S::Group, is_whole: bool, runtime: Handle) -> usize {
        self.batches.push_back(Batch {
            number: order.next_number.fetch_add(1, Relaxed),
            group,
            writes: Vec::with_capacity(1),
            is_whole,
            names: SmallVec::new(),
            follows: SmallVec::new(),
            started: Instant::now(),
            state: State::Waiting,
            runtime,
        });
        self.batches.len() - 1
    }

    pub fn follows_an_open_batch(&self, index: usize) -> bool {
        self.batches[index].follows.iter().any(|&number| self.index(number).is_some())
    }

    /// The batches that need wait no longer, of all or of just the newcomer.
    /// The caller launches them once it has let go of the lock.
    pub fn clear_for_takeoff(&mut self, sender: &Arc<S>, newcomer: Option<usize>) -> Flights<S> {
        let (first, has_waited) = (newcomer.unwrap_or(0), newcomer.is_none());
        // A write to the whole key goes alone, and nothing behind it goes before it.
        let end =
            self.batches.iter().position(|batch| batch.is_whole).map_or(self.batches.len(), |at| at.max(1));
        let flying = self.batches.range(..end).filter(|batch| batch.state != State::Waiting);
        let mut flying: SmallVec<[S::Group; 8]> = flying.map(|batch| batch.group).collect();
        let mut flights = Flights::new();
        for index in first..end {
            let Batch { group, state: State::Waiting, number, .. } = self.batches[index] else { continue };
            let others = flying.iter().filter(|other| **other == group).count();
            if others < MAX_REQUESTS_IN_FLIGHT && !self.follows_an_open_batch(index) {
                flying.push(group);
                let batch = &mut self.batches[index];
                batch.state =
                    if has_waited && !sender.order().is_young(batch) { State::Closed } else { State::Due };
                let flight = Flight::new(sender, &self.key, number);
                flights.push((flight, batch.runtime.clone(), others + self.lingering > 0 || has_waited));
            }
        }
        flights
    }

    pub fn remove(&mut self, index: usize) -> Option<Batch<S>> {
        let batch = self.batches.remove(index)?;
        for name in &batch.names {
            if self.latest.get(name) == Some(&batch.number) {
                self.latest.remove(name);
            }
        }
        Some(batch)
    }

    pub fn remove_where(&mut self, is_gone: impl Fn(&Batch<S>) -> bool) -> Vec<Batch<S>> {
        let gone: Vec<usize> =
            (0..self.batches.len()).rev().filter(|&index| is_gone(&self.batches[index])).collect();
        gone.into_iter().filter_map(|index| self.remove(index)).collect()
    }
}
