//! Which batches may go, and the task that sends one.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tokio::runtime::Handle;

use super::Sender;
use super::line::{Batch, Line, State};

/// For each group of writes to one key.
const MAX_REQUESTS_IN_FLIGHT: usize = 8;

/// Each with the runtime to launch it on, and whether other writes to its key are about.
pub type Flights<S> = SmallVec<[(Flight<S>, Handle, bool); 1]>;

impl<S: Sender> Line<S> {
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
}

/// Sends one batch. The batch leaves its line when it has been answered, or else when this is dropped.
pub struct Flight<S: Sender> {
    sender: Arc<S>,
    key: Arc<[u8]>,
    number: u64,
    /// False if its runtime dropped it.
    is_over: bool,
    lingers: bool,
}

impl<S: Sender> Flight<S> {
    pub fn new(sender: &Arc<S>, key: &Arc<[u8]>, number: u64) -> Self {
        Self { sender: sender.clone(), key: key.clone(), number, is_over: false, lingers: false }
    }

    /// For a batch whose one write is under way already.
    pub async fn finish(mut self, rest: BoxFuture<'static, ()>) {
        rest.await;
        self.is_over = true;
        drop(self);
    }

    pub fn launch((flight, runtime, is_key_busy): (Self, Handle, bool)) {
        runtime.spawn(flight.fly(is_key_busy));
    }

    async fn fly(mut self, is_key_busy: bool) {
        if is_key_busy {
            // The tasks that are ready to run get their chance to join. A lone call is not delayed.
            tokio::task::yield_now().await;
        }
        let Some((writes, count, started)) = self.take_writes() else { return };
        let has_company = count > 1;
        self.sender.send(&self.key, writes, started).await;
        self.is_over = true;
        if has_company {
            // These callers are likely to write again. While the flight lingers, the first of them lets the
            // others join its request, where it would otherwise leave alone.
            self.land(true);
            tokio::task::yield_now().await;
        }
    }

    /// Takes the batch out of the line, and lets the next ones go.
    fn land(&mut self, lingers: bool) {
        let mut table = self.sender.order().table(&self.key);
        let Some(line) = table.lines.get_mut(&self.key) else { return };
        line.lingering = line.lingering + usize::from(lingers) - usize::from(self.lingers);
        self.lingers = lingers;
        let ended = line.index(self.number).and_then(|index| line.remove(index));
        // If this flight's runtime has stopped, its waiting batches go too, all at once. Launching them would
        // drop each within the drop of the one before, and could overflow the stack.
        let stopped = ended.as_ref().filter(|_| !self.is_over).map(|batch| batch.runtime.id());
        let _orphans = stopped.map(|stopped| {
            line.remove_where(|batch| batch.state == State::Waiting && batch.runtime.id() == stopped)
        });
        let flights = line.clear_for_takeoff(&self.sender, None);
        let _idle = (line.batches.is_empty() && line.lingering == 0).then(|| table.lines.remove(&self.key));
        drop(table);
        flights.into_iter().for_each(Self::launch);
    }

    /// `None` if a write that has joined since takeoff must follow another batch. The batch then waits again.
    fn take_writes(&mut self) -> Option<(S::Writes, usize, Instant)> {
        let mut table = self.sender.order().table(&self.key);
        let line = table.lines.get_mut(&self.key)?;
        let index = line.index(self.number)?;
        let must_wait = line.follows_an_open_batch(index);
        let batch = &mut line.batches[index];
        if must_wait {
            (batch.state, self.number) = (State::Waiting, 0);
            return None;
        }
        batch.state = State::Closed;
        Some((batch.writes.take()?, batch.count, batch.started))
    }
}

impl<S: Sender> Drop for Flight<S> {
    fn drop(&mut self) {
        self.land(false);
    }
}
