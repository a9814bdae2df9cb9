//! Keeps a process's writes to each key in the order in which they began, and merges them into requests.
//!
//! A caller only puts its write in the key's line. Tasks of their own send it, so a caller that is
//! cancelled, or left unpolled, changes nothing for anyone else. A write is sent only once the earlier
//! ones that touch the same data have ended, or else behind them in the same request.
//!
//! A task costs as much as the rest of a write, so the only write to a key starts without one: see [`Lone`].

mod flight;
mod line;
mod lone;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

use self::flight::Flight;
use self::line::{Batch, Line};
pub use self::lone::Lone;

const LOCKS: usize = 16;

/// What a write can change.
#[derive(Clone, Copy)]
pub enum Touch {
    /// Anything in the key.
    Whole,
    /// One buyer or member, from [`Sequencer::name`].
    Name(u64),
    /// Only a sum, which comes out the same in any order.
    Sum,
}

/// What sends the writes.
pub trait Sender: Sized + Send + Sync + 'static {
    /// Writes of one group can share a request. They all touch the whole key, or none does.
    type Group: Copy + PartialEq + Send;
    /// The writes of one request.
    type Writes: Send;
    /// What a [`Lone`] write returns.
    type Reply: Send;

    fn order(&self) -> &Sequencer<Self>;

    /// A write to the key is given up, since its runtime stands still. It must not land after the next.
    fn abandon(&self, key: &[u8], runtime: tokio::runtime::Id);

    fn max_writes_a_request(group: Self::Group) -> usize;

    /// Makes the writes take effect in their order, and answers each. The oldest began at `started`.
    fn send(
        self: &Arc<Self>,
        key: &[u8],
        writes: Self::Writes,
        started: Instant,
    ) -> impl Future<Output = ()> + Send;
}

/// The keys under one lock. A key has a line or a lone write, never both.
struct Bucket<S: Sender> {
    lines: HashMap<Arc<[u8]>, Line<S>>,
    lone: HashMap<Arc<[u8]>, lone::Started<S>>,
}

pub struct Sequencer<S: Sender> {
    tables: [Mutex<Bucket<S>>; LOCKS],
    hasher: foldhash::fast::RandomState,
    next_number: AtomicU64,
    /// The deadline of a batch, from its oldest write.
    timeout: Duration,
}

impl<S: Sender> Sequencer<S> {
    pub fn new(timeout: Duration) -> Self {
        Self {
            tables: std::array::from_fn(|_| {
                Mutex::new(Bucket { lines: HashMap::default(), lone: HashMap::default() })
            }),
            hasher: Default::default(),
            next_number: AtomicU64::new(1),
            timeout,
        }
    }

    /// A batch that has waited for long takes no more writes, since they would get too little time.
    fn is_young(&self, batch: &Batch<S>) -> bool {
        batch.started.elapsed() < self.timeout / 16
    }

    fn table(&self, key: &[u8]) -> MutexGuard<'_, Bucket<S>> {
        self.tables[self.hasher.hash_one(key) as usize % LOCKS].lock()
    }

    /// Two names with one hash are merely kept in order too.
    pub fn name(&self, name: &[u8]) -> Touch {
        Touch::Name(self.hasher.hash_one(name))
    }

    /// Puts a write in its key's line. `add` must add it to the writes of its batch, or start those. Returns false if
    /// it may have to wait for another runtime, which nobody may be driving.
    pub fn submit(
        sender: &Arc<S>,
        key: &[u8],
        group: S::Group,
        touch: Touch,
        add: impl FnOnce(&mut Option<S::Writes>),
    ) -> bool {
        let (order, runtime) = (sender.order(), Handle::current());
        let name = if let Touch::Name(name) = touch { Some(name) } else { None };
        let mut table = order.table(key);
        while let Some(adopted) = lone::adopt(sender, &mut table, key) {
            drop(table);
            adopted.launch();
            table = order.table(key);
        }
        let line = match table.lines.get_mut(key) {
            Some(line) => line,
            None => {
                let key = Arc::<[u8]>::from(key);
                table.lines.entry(key.clone()).or_insert(Line::new(key, &runtime))
            }
        };
        line.runtime.take_if(|id| *id != runtime.id());
        let is_self_reliant = line.runtime.is_some();
        // A batch whose runtime stands still does not end by itself.
        let is_stranded =
            |batch: &Batch<S>| batch.runtime.id() != runtime.id() && batch.started.elapsed() > order.timeout;
        let stranded = if is_self_reliant { Vec::new() } else { line.remove_where(is_stranded) };
        stranded.iter().for_each(|batch| sender.abandon(key, batch.runtime.id()));
        let earlier = name.and_then(|name| line.latest.get(&name).copied());
        let is_whole = matches!(touch, Touch::Whole);
        let joined = line.joinable(group, is_whole, earlier, order);
        let index = joined.unwrap_or_else(|| line.add_batch(order, group, is_whole, runtime));
        let batch = &mut line.batches[index];
        add(&mut batch.writes);
        batch.count += 1;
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
        drop(table);
        flights.into_iter().for_each(Flight::launch);
        is_self_reliant
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use rand::prelude::*;

    use super::*;

    /// A write's place among all that were submitted, and what it touches: 0 the whole key, 1 a sum, or else a name.
    type Write = (usize, u8);

    struct Recorder {
        order: Sequencer<Self>,
        rng: Mutex<StdRng>,
        requests: Mutex<Vec<Vec<Write>>>,
    }

    impl Sender for Recorder {
        type Group = u8;
        type Writes = Vec<Write>;
        type Reply = ();

        fn order(&self) -> &Sequencer<Self> {
            &self.order
        }

        fn abandon(&self, _: &[u8], _: tokio::runtime::Id) {
            unreachable!("there is one runtime");
        }

        fn max_writes_a_request(_: u8) -> usize {
            8
        }

        async fn send(self: &Arc<Self>, _: &[u8], writes: Vec<Write>, _: Instant) {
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
                Arc::new(Recorder { order: Sequencer::new(Duration::MAX), rng, requests: Mutex::default() });
            let mut unpolled = Vec::new();
            for place in 0..200 {
                let [subject, group, pause] = [20, 3, 4].map(|most| sender.rng.lock().random_range(0..most));
                // The line is empty at the start, so a write to the whole key can go without one.
                let subject = if place == 0 { 0 } else { subject };
                let (group, touch) = match subject {
                    0 => (group, Touch::Whole),
                    1 => (3, Touch::Sum),
                    _ => (4 + group, sender.order.name(&[subject])),
                };
                let write = (place, subject);
                let send = |key: Arc<[u8]>, started| {
                    let sender = sender.clone();
                    async move { sender.send(&key, vec![write], started).await }
                };
                match (subject == 0).then(|| Lone::start(&sender, b"key", group, send)).flatten() {
                    // Its caller is cancelled, or stops polling it.
                    Some(lone) if pause % 2 == 0 => _ = lone.reply().now_or_never(),
                    Some(lone) => unpolled.push(lone),
                    None => {
                        _ = Sequencer::submit(&sender, b"key", group, touch, |all| {
                            all.get_or_insert_default().push(write)
                        })
                    }
                }
                if pause == 0 {
                    tokio::task::yield_now().await;
                }
            }
            drop(unpolled);
            while !sender.order.table(b"key").lines.is_empty() {
                tokio::task::yield_now().await;
            }
            let requests = std::mem::take(&mut *sender.requests.lock());
            let (requests, landed) = (requests.len(), requests.concat());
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
