//! Merges concurrent calls into one request. It keeps no order among them.
//!
//! A lone call is sent at once. Calls that arrive while another is in flight queue up and leave
//! together as soon as the tasks that are ready to run have run. A call only ever joins a request
//! that is not yet sent: the answer to one in flight might predate a write that the caller has seen.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use crate::{Error, ErrorExt, Result};

const MAX_REQUESTS_IN_FLIGHT: usize = 8;
const MAX_CALLS_A_REQUEST: usize = 1024;

/// Makes one request for these calls, the oldest of which began at that instant, and answers each.
type Run<I, O> = Arc<dyn Fn(Vec<I>, Instant) -> BoxFuture<'static, Vec<Result<O>>> + Send + Sync>;

type Label = Arc<[u8]>;

/// The calls of one request that is not yet sent.
struct Waiting<I, O> {
    calls: Vec<(I, oneshot::Sender<Result<O>>)>,
    started: Instant,
}

struct Queue<I, O> {
    run: Run<I, O>,
    waiting: VecDeque<Waiting<I, O>>,
    in_flight: usize,
    is_flush_due: bool,
}

type Queues<I, O> = HashMap<Label, Queue<I, O>>;

pub struct Merger<I, O> {
    queues: Mutex<Vec<(runtime::Id, Queues<I, O>)>>,
    max_calls_a_request: usize,
}

impl<I, O> Merger<I, O> {
    pub fn new(max_calls_a_request: usize) -> Self {
        Self { queues: Mutex::default(), max_calls_a_request }
    }

    /// Each runtime has its own, since one may stand still while another is in use.
    fn queues(&self, runtime: runtime::Id) -> MappedMutexGuard<'_, Queues<I, O>> {
        MutexGuard::map(self.queues.lock(), |all| {
            let index = all.iter().position(|own| own.0 == runtime).unwrap_or_else(|| {
                all.retain(|(_, queues)| !queues.is_empty());
                all.push((runtime, HashMap::default()));
                all.len() - 1
            });
            &mut all[index].1
        })
    }
}

impl<I, O> Default for Merger<I, O> {
    fn default() -> Self {
        Self::new(MAX_CALLS_A_REQUEST)
    }
}

/// A request in flight. Dropping it, also by cancellation, lets the next one go.
struct InFlight<I: Send + 'static, O: Send + 'static> {
    merger: Arc<Merger<I, O>>,
    runtime: runtime::Id,
    label: Label,
}

impl<I: Send + 'static, O: Send + 'static> Merger<I, O> {
    /// Calls with equal labels are merged. `make_run` is called only by the first of them, and `now` only
    /// by the first of each request: reading the clock is a large share of a merged call's cost.
    pub async fn submit<R, F>(
        self: &Arc<Self>,
        label: &[u8],
        call: I,
        now: impl FnOnce() -> Instant,
        make_run: impl FnOnce() -> R,
    ) -> Result<O>
    where
        R: Fn(Vec<I>, Instant) -> F + Send + Sync + 'static,
        F: Future<Output = Vec<Result<O>>> + Send + 'static,
    {
        let runtime = Handle::current().id();
        let role = {
            let mut queues = self.queues(runtime);
            match queues.get_mut(label) {
                Some(queue) => Err((queue.join(call, now, self.max_calls_a_request), queue.plan_flush())),
                None => {
                    let (label, run): (Label, _) = (label.into(), make_run());
                    let run: Run<I, O> = Arc::new(move |calls, started| Box::pin(run(calls, started)));
                    let queue = Queue {
                        run: run.clone(),
                        waiting: VecDeque::new(),
                        in_flight: 1,
                        is_flush_due: false,
                    };
                    queues.insert(label.clone(), queue);
                    Ok((InFlight { merger: self.clone(), runtime, label }, run, call, now()))
                }
            }
        };
        let answer = match role {
            Ok((_flight, run, call, now)) => run(vec![call], now).await.pop(),
            Err((answer, must_flush)) => {
                if must_flush {
                    InFlight { merger: self.clone(), runtime, label: label.into() }.launch();
                }
                answer.await.ok()
            }
        };
        answer.unwrap_or_else(|| Err(Error::runtime_stopped()))
    }
}

impl<I, O> Queue<I, O> {
    fn join(
        &mut self,
        call: I,
        now: impl FnOnce() -> Instant,
        max_calls: usize,
    ) -> oneshot::Receiver<Result<O>> {
        let (sender, answer) = oneshot::channel();
        match self.waiting.back_mut().filter(|batch| batch.calls.len() < max_calls) {
            Some(batch) => batch.calls.push((call, sender)),
            None => self.waiting.push_back(Waiting { calls: vec![(call, sender)], started: now() }),
        }
        answer
    }

    /// Whether the caller must launch a flight for those who wait.
    fn plan_flush(&mut self) -> bool {
        let must = !self.is_flush_due && !self.waiting.is_empty() && self.in_flight < MAX_REQUESTS_IN_FLIGHT;
        if must {
            self.is_flush_due = true;
            self.in_flight += 1;
        }
        must
    }
}

impl<I: Send + 'static, O: Send + 'static> InFlight<I, O> {
    fn launch(self) {
        match Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn(Unsent(Some(self)).flush())),
            Err(_) => drop(Unsent(Some(self))),
        }
    }

    fn relaunch(&self) {
        Self { merger: self.merger.clone(), runtime: self.runtime, label: self.label.clone() }.launch();
    }
}

/// A flight that has not taken its calls yet. If its runtime drops it, those calls fail.
struct Unsent<I: Send + 'static, O: Send + 'static>(Option<InFlight<I, O>>);

impl<I: Send + 'static, O: Send + 'static> Unsent<I, O> {
    async fn flush(mut self) {
        tokio::task::yield_now().await;
        let Some(flight) = self.0.take() else { return };
        let (batch, run, has_more) = {
            let mut queues = flight.merger.queues(flight.runtime);
            let Some(queue) = queues.get_mut(&flight.label) else { return };
            queue.is_flush_due = false;
            (queue.waiting.pop_front(), queue.run.clone(), queue.plan_flush())
        };
        if has_more {
            flight.relaunch();
        }
        let Some(Waiting { mut calls, started }) = batch else { return };
        calls.retain(|(_, sender)| !sender.is_closed());
        if calls.is_empty() {
            return;
        }
        let (calls, senders): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let has_company = calls.len() > 1;
        for (answer, sender) in run(calls, started).await.into_iter().zip(senders) {
            let _ = sender.send(answer);
        }
        if has_company {
            // These callers are likely to call again. While this request still counts as in flight, the
            // first of them queues up with the others, where it would otherwise leave alone.
            tokio::task::yield_now().await;
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> Drop for Unsent<I, O> {
    fn drop(&mut self) {
        if let Some(flight) = &self.0
            && let Some(queue) = flight.merger.queues(flight.runtime).get_mut(&flight.label)
        {
            queue.is_flush_due = false;
            for (_, sender) in queue.waiting.drain(..).flat_map(|batch| batch.calls) {
                let _ = sender.send(Err(Error::runtime_stopped()));
            }
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> Drop for InFlight<I, O> {
    fn drop(&mut self) {
        let mut queues = self.merger.queues(self.runtime);
        let Some(queue) = queues.get_mut(&self.label) else { return };
        queue.in_flight -= 1;
        if queue.plan_flush() {
            drop(queues);
            self.relaunch();
        } else if queue.in_flight == 0 {
            let idle = queues.remove(&self.label);
            drop(queues);
            drop(idle);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    /// Answers each call with the size of its request. Call 0 never ends.
    async fn submit(merger: &Arc<Merger<u32, usize>>, call: u32) -> usize {
        let run = |calls: Vec<u32>, _| async move {
            if calls.contains(&0) {
                std::future::pending::<()>().await;
            }
            tokio::task::yield_now().await;
            vec![Ok(calls.len()); calls.len()]
        };
        merger.submit(b"name", call, Instant::now, || run).await.unwrap()
    }

    #[tokio::test]
    async fn the_first_call_goes_alone_and_the_rest_together() {
        let merger = Arc::default();
        assert_eq!(join_all((1..=4).map(|call| submit(&merger, call))).await, [1, 3, 3, 3]);
        tokio::task::yield_now().await;
        assert!(merger.queues(Handle::current().id()).is_empty());
    }

    #[tokio::test]
    async fn a_request_takes_no_more_calls_than_its_limit() {
        let merger = Arc::new(Merger::new(2));
        assert_eq!(join_all((1..=6).map(|call| submit(&merger, call))).await, [1, 2, 2, 2, 2, 1]);
    }

    #[tokio::test]
    async fn a_stuck_or_cancelled_call_holds_up_no_other() {
        let merger = Arc::default();
        let mut stuck = Box::pin(submit(&merger, 0));
        assert_eq!((&mut stuck).now_or_never(), None);
        assert_eq!(submit(&merger, 1).await, 1);
        drop(stuck);
        assert!(merger.queues(Handle::current().id()).is_empty());
    }
}
