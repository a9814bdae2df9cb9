//! One key's writes that have not ended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashMap;
use smallvec::SmallVec;
use tokio::runtime::{self, Handle};

use super::{Sender, Sequencer};

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// It waits for earlier batches to end.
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
    /// `None` until the first has come, and once they have been taken to be sent.
    pub writes: Option<S::Writes>,
    pub count: usize,
    pub is_whole: bool,
    /// Hashes of the names that it touches.
    pub names: SmallVec<[u64; 2]>,
    /// The earlier batches that touch one of those names.
    pub follows: SmallVec<[u64; 2]>,
    pub started: Instant,
    pub state: State,
    /// The runtime of its first caller, on which it is sent.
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
        order: &Sequencer<S>,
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
        (is_open && batch.group == group && batch.count < S::max_writes_a_request(group)).then_some(index)
    }

    pub fn add_batch(
        &mut self,
        order: &Sequencer<S>,
        group: S::Group,
        is_whole: bool,
        runtime: Handle,
    ) -> usize {
        self.batches.push_back(Batch {
            number: order.next_number.fetch_add(1, Relaxed),
            group,
            writes: None,
            count: 0,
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
