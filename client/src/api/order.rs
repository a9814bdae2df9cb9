//! Keeps a process's writes to each key in the order in which they began, and merges them into requests.
//!
//! A caller only puts its write in the key's line. Tasks of their own send it, so a caller that is
//! cancelled, or left unpolled, changes nothing for anyone else. A write is sent only once the earlier
//! ones that touch the same data have ended, or else behind them in the same request.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::runtime::{self, Handle};

const LOCKS: usize = 16;
/// For each group.
const MAX_REQUESTS_IN_FLIGHT: usize = 8;

/// What a write can change.
#[derive(Clone, Copy)]
pub enum Touch<'a> {
    /// Anything in the key.
    Whole,
    /// One buyer or member.
    Name(&'a [u8]),
    /// Only a sum, which comes out the same in any order.
    Sum,
}

/// What sends the writes.
pub trait Sender: Sized + Send + Sync + 'static {
    /// Writes of one group can share a request. They all touch the whole key, or none does.
    type Group: Copy + PartialEq + Send;
    type Write: Send;

    fn order(&self) -> &Order<Self>;

    fn max_writes_a_request(group: Self::Group) -> usize;

    /// Makes the writes take effect in their order, and answers each. The oldest began at `started`.
    fn send(
        self: &Arc<Self>,
        key: &[u8],
        group: Self::Group,
        writes: Vec<Self::Write>,
        started: Instant,
    ) -> impl Future<Output = ()> + Send;
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// For earlier batches.
    Waiting,
    /// Its task has been spawned. Writes can still join it.
    Due,
    /// It has been sent, or is about to be.
    Closed,
}

/// The writes of one request.
struct Batch<S: Sender> {
    /// Rises along the line. It is never used again, so a stranded flight cannot take a later batch for its own.
    number: u64,
    group: S::Group,
    writes: Vec<S::Write>,
    is_whole: bool,
    /// Hashes of the names that it touches.
    names: SmallVec<[u64; 2]>,
    /// The earlier batches that touch one of those names.
    follows: SmallVec<[u64; 2]>,
    started: Instant,
    state: State,
    /// That of its first caller.
    runtime: Handle,
}

/// A key's writes that have not ended.
struct Line<S: Sender> {
    key: Arc<[u8]>,
    batches: VecDeque<Batch<S>>,
    /// Flights that have ended, but whose callers are about to write again.
    lingering: usize,
    /// The latest batch that touches each name.
    latest: HashMap<u64, u64>,
    /// `None` once callers of several runtimes have used it.
    runtime: Option<runtime::Id>,
}

type Lines<S> = HashMap<Arc<[u8]>, Line<S>>;

pub struct Order<S: Sender> {
    lines: [Mutex<Lines<S>>; LOCKS],
    hasher: foldhash::fast::RandomState,
    next_number: AtomicU64,
    /// The deadline of a batch, from its oldest write.
    timeout: Duration,
}

impl<S: Sender> Order<S> {
    pub fn new(timeout: Duration) -> Self {
        Self {
            lines: Default::default(),
            hasher: Default::default(),
            next_number: AtomicU64::new(1),
            timeout,
        }
    }

    /// A batch that has waited for long takes no more writes, since they would get too little time.
    fn is_young(&self, batch: &Batch<S>) -> bool {
        batch.started.elapsed() < self.timeout / 16
    }

    fn lines(&self, key: &[u8]) -> MutexGuard<'_, Lines<S>> {
        self.lines[self.hasher.hash_one(key) as usize % LOCKS].lock()
    }

    /// Puts a write in its key's line. False if it may depend on another runtime, which may be standing still.
    pub fn submit(sender: &Arc<S>, key: &[u8], group: S::Group, touch: Touch, write: S::Write) -> bool {
        let (order, runtime) = (sender.order(), Handle::current());
        let name = if let Touch::Name(name) = touch { Some(order.hasher.hash_one(name)) } else { None };
        let mut lines = order.lines(key);
        let line = match lines.get_mut(key) {
            Some(line) => line,
            None => {
                let key = Arc::<[u8]>::from(key);
                let (batches, latest) = (VecDeque::with_capacity(1), HashMap::default());
                let line =
                    Line { key: key.clone(), batches, lingering: 0, latest, runtime: Some(runtime.id()) };
                lines.entry(key).or_insert(line)
            }
        };
        line.runtime.take_if(|id| *id != runtime.id());
        let is_self_reliant = line.runtime.is_some();
        // A batch whose runtime stands still does not end by itself. Past its deadline, it sends nothing more.
        let is_stranded =
            |batch: &Batch<S>| batch.runtime.id() != runtime.id() && batch.started.elapsed() > order.timeout;
        let stranded = if is_self_reliant { Vec::new() } else { line.remove_where(is_stranded) };
        let earlier = name.and_then(|name| line.latest.get(&name).copied());
        let is_whole = matches!(touch, Touch::Whole);
        let joined = line.joinable(group, is_whole, earlier, order);
        let index = joined.unwrap_or_else(|| {
            line.add_batch(order.next_number.fetch_add(1, Relaxed), group, is_whole, runtime)
        });
        let batch = &mut line.batches[index];
        batch.writes.push(write);
        if let Some(name) = name.filter(|_| earlier != Some(batch.number)) {
            batch.names.push(name);
            line.latest.insert(name, batch.number);
            batch.follows.extend(earlier.filter(|earlier| !batch.follows.contains(earlier)));
        }
        let flights = match (joined, stranded.is_empty()) {
            (Some(_), true) => return is_self_reliant,
            (None, true) => line.clear_for_takeoff(sender, Some(index)),
            (_, false) => line.clear_for_takeoff(sender, None),
        };
        drop(lines);
        flights.into_iter().for_each(Flight::launch);
        is_self_reliant
    }
}

type Flights<S> = SmallVec<[(Flight<S>, Handle, bool); 1]>;

impl<S: Sender> Line<S> {
    fn index(&self, number: u64) -> Option<usize> {
        self.batches.binary_search_by_key(&number, |batch| batch.number).ok()
    }

    /// The batch that a write can join without passing `earlier`, or any write to the whole key.
    fn joinable(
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

    fn add_batch(&mut self, number: u64, group: S::Group, is_whole: bool, runtime: Handle) -> usize {
        self.batches.push_back(Batch {
            number,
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

    fn follows_an_open_batch(&self, index: usize) -> bool {
        self.batches[index].follows.iter().any(|&number| self.index(number).is_some())
    }

    /// The batches that need wait no longer, of all or of just the newcomer.
    /// The caller launches them once it has let go of the lock.
    fn clear_for_takeoff(&mut self, sender: &Arc<S>, newcomer: Option<usize>) -> Flights<S> {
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
                let flight = Flight {
                    sender: sender.clone(),
                    key: self.key.clone(),
                    number,
                    is_over: false,
                    lingers: false,
                };
                flights.push((flight, batch.runtime.clone(), others + self.lingering > 0 || has_waited));
            }
        }
        flights
    }

    fn remove(&mut self, index: usize) -> Option<Batch<S>> {
        let batch = self.batches.remove(index)?;
        for name in &batch.names {
            if self.latest.get(name) == Some(&batch.number) {
                self.latest.remove(name);
            }
        }
        Some(batch)
    }

    fn remove_where(&mut self, is_gone: impl Fn(&Batch<S>) -> bool) -> Vec<Batch<S>> {
        let gone: Vec<usize> =
            (0..self.batches.len()).rev().filter(|&index| is_gone(&self.batches[index])).collect();
        gone.into_iter().filter_map(|index| self.remove(index)).collect()
    }
}

/// A batch's task. It lands at the latest when it is dropped.
struct Flight<S: Sender> {
    sender: Arc<S>,
    key: Arc<[u8]>,
    number: u64,
    /// False if its runtime dropped it.
    is_over: bool,
    lingers: bool,
}

impl<S: Sender> Flight<S> {
    fn launch((flight, runtime, is_key_busy): (Self, Handle, bool)) {
        runtime.spawn(flight.fly(is_key_busy));
    }

    async fn fly(mut self, is_key_busy: bool) {
        if is_key_busy {
            // The tasks that are ready to run get their chance to join. A lone call is not delayed.
            tokio::task::yield_now().await;
        }
        let Some((group, writes, started)) = self.take_writes() else { return };
        let has_company = writes.len() > 1;
        self.sender.send(&self.key, group, writes, started).await;
        self.is_over = true;
        if has_company {
            // While the flight lingers, the first of them to call again waits for the others, and saves a request.
            self.land(true);
            tokio::task::yield_now().await;
        }
    }

    /// Takes the batch out of the line, and lets the next ones go.
    fn land(&mut self, lingers: bool) {
        let mut lines = self.sender.order().lines(&self.key);
        let Some(line) = lines.get_mut(&self.key) else { return };
        line.lingering = line.lingering + usize::from(lingers) - usize::from(self.lingers);
        self.lingers = lingers;
        let ended = line.index(self.number).and_then(|index| line.remove(index));
        // Launched one at a time on a runtime that has stopped, each would be dropped within the drop of the last.
        let stopped = ended.as_ref().filter(|_| !self.is_over).map(|batch| batch.runtime.id());
        let _orphans = stopped.map(|stopped| {
            line.remove_where(|batch| batch.state == State::Waiting && batch.runtime.id() == stopped)
        });
        let flights = line.clear_for_takeoff(&self.sender, None);
        let _idle = (line.batches.is_empty() && line.lingering == 0).then(|| lines.remove(&self.key));
        drop(lines);
        flights.into_iter().for_each(Self::launch);
    }

    /// `None` if a write that has joined since takeoff must follow another batch. The batch then waits again.
    fn take_writes(&mut self) -> Option<(S::Group, Vec<S::Write>, Instant)> {
        let mut lines = self.sender.order().lines(&self.key);
        let line = lines.get_mut(&self.key)?;
        let index = line.index(self.number)?;
        let must_wait = line.follows_an_open_batch(index);
        let batch = &mut line.batches[index];
        if must_wait {
            (batch.state, self.number) = (State::Waiting, 0);
            return None;
        }
        batch.state = State::Closed;
        Some((batch.group, std::mem::take(&mut batch.writes), batch.started))
    }
}

impl<S: Sender> Drop for Flight<S> {
    fn drop(&mut self) {
        self.land(false);
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// A write's place among all that were submitted, and what it touches: 0 the whole key, 1 a sum, or else a name.
    type Write = (usize, u8);

    struct Recorder {
        order: Order<Self>,
        rng: Mutex<StdRng>,
        requests: Mutex<Vec<Vec<Write>>>,
    }

    impl Sender for Recorder {
        type Group = u8;
        type Write = Write;

        fn order(&self) -> &Order<Self> {
            &self.order
        }

        fn max_writes_a_request(_: u8) -> usize {
            8
        }

        async fn send(self: &Arc<Self>, _: &[u8], _: u8, writes: Vec<Write>, _: Instant) {
            let delay = self.rng.lock().random_range(0..12);
            for _ in 0..delay {
                tokio::task::yield_now().await;
            }
            self.requests.lock().push(writes);
        }
    }

    #[tokio::test]
    async fn writes_that_touch_the_same_data_land_in_order_however_long_each_takes() {
        for seed in 0..200 {
            let rng = Mutex::new(StdRng::seed_from_u64(seed));
            let sender =
                Arc::new(Recorder { order: Order::new(Duration::MAX), rng, requests: Mutex::default() });
            for place in 0..200 {
                let [subject, group, pause] = [20, 3, 4].map(|most| sender.rng.lock().random_range(0..most));
                let (group, touch) = match subject {
                    0 => (group, Touch::Whole),
                    1 => (3, Touch::Sum),
                    _ => (4 + group, Touch::Name(&[subject])),
                };
                Order::submit(&sender, b"key", group, touch, (place, subject));
                if pause == 0 {
                    tokio::task::yield_now().await;
                }
            }
            while !sender.order.lines(b"key").is_empty() {
                tokio::task::yield_now().await;
            }
            let (requests, landed) = (sender.requests.lock().len(), sender.requests.lock().concat());
            assert!(landed.len() == 200 && requests < 150, "seed {seed}: {requests} requests");
            for (index, &(place, subject)) in landed.iter().enumerate() {
                let clashes = |other| other == 0 || subject == 0 || (other == subject && subject != 1);
                assert!(
                    !landed[..index].iter().any(|other| other.0 > place && clashes(other.1)),
                    "seed {seed}"
                );
            }
        }
    }
}
