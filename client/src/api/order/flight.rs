//! The task that sends one batch.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tokio::runtime::Handle;

use super::Sender;
use super::line::State;

/// Each with the runtime to launch it on, and whether other writes to its key are about.
pub type Flights<S> = SmallVec<[(Flight<S>, Handle, bool); 1]>;

/// It lands at the latest when it is dropped.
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
        let mut table = self.sender.order().table(&self.key);
        let Some(line) = table.lines.get_mut(&self.key) else { return };
        line.lingering = line.lingering + usize::from(lingers) - usize::from(self.lingers);
        self.lingers = lingers;
        let ended = line.index(self.number).and_then(|index| line.remove(index));
        // Launched one at a time on a runtime that has stopped, each would be dropped within the drop of the last.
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
    fn take_writes(&mut self) -> Option<(S::Group, Vec<S::Write>, Instant)> {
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
        Some((batch.group, std::mem::take(&mut batch.writes), batch.started))
    }
}

impl<S: Sender> Drop for Flight<S> {
    fn drop(&mut self) {
        self.land(false);
    }
}
