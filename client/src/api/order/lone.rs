//! The only write to a key runs in its caller's own future, with no line and no task. If the caller is
//! dropped, or another write comes, it is adopted: it becomes the head of a line, and a task finishes it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::flight::Flight;
use super::line::{Line, State};
use super::{Bucket, Sender};

enum Progress<T> {
    /// With the caller's waker, once it has had to wait.
    Own(BoxFuture<'static, T>, Option<Waker>),
    Adopted(oneshot::Receiver<T>),
    Over,
}

pub struct Started<S: Sender> {
    progress: Arc<Mutex<Progress<S::Reply>>>,
    group: S::Group,
    started: Instant,
    runtime: Handle,
}

/// A write to a whole key, in its caller's hands.
pub struct Lone<'a, S: Sender> {
    sender: &'a Arc<S>,
    key: &'a [u8],
    progress: Arc<Mutex<Progress<S::Reply>>>,
}

impl<'a, S: Sender> Lone<'a, S> {
    /// `None` if other writes to the key are under way. Only otherwise is `send` called.
    pub fn start<F: Future<Output = S::Reply> + Send + 'static>(
        sender: &'a Arc<S>,
        key: &'a [u8],
        group: S::Group,
        send: impl FnOnce(Arc<[u8]>, Instant) -> F,
    ) -> Option<Self> {
        let mut table = sender.order().table(key);
        if table.lines.contains_key(key) || table.lone.contains_key(key) {
            return None;
        }
        let (name, started) = (Arc::<[u8]>::from(key), Instant::now());
        let progress = Arc::new(Mutex::new(Progress::Own(send(name.clone(), started).boxed(), None)));
        table
            .lone
            .insert(name, Started { progress: progress.clone(), group, started, runtime: Handle::current() });
        Some(Self { sender, key, progress })
    }

    /// `None` if the runtime stopped first.
    pub async fn reply(&self) -> Option<S::Reply> {
        poll_fn(|task| {
            let mut progress = self.progress.lock();
            let reply = match &mut *progress {
                Progress::Own(write, caller) => {
                    let poll = write.poll_unpin(task);
                    if poll.is_pending()
                        && !caller.as_ref().is_some_and(|known| known.will_wake(task.waker()))
                    {
                        *caller = Some(task.waker().clone());
                    }
                    Some(ready!(poll))
                }
                Progress::Adopted(reply) => ready!(reply.poll_unpin(task)).ok(),
                Progress::Over => None,
            };
            *progress = Progress::Over;
            Poll::Ready(reply)
        })
        .await
    }
}

impl<S: Sender> Drop for Lone<'_, S> {
    fn drop(&mut self) {
        // If this write has been adopted into a line, the key's entry may by now belong to a later lone write.
        let mut table = self.sender.order().table(self.key);
        let is_own =
            table.lone.get(self.key).is_some_and(|entry| Arc::ptr_eq(&entry.progress, &self.progress));
        let adopted = is_own.then(|| adopt(self.sender, &mut table, self.key)).flatten();
        drop(table);
        adopted.into_iter().for_each(Adopted::launch);
    }
}

/// To launch once the table's lock is let go.
pub struct Adopted<S: Sender> {
    flight: Flight<S>,
    rest: BoxFuture<'static, ()>,
    runtime: Handle,
    caller: Option<Waker>,
}

impl<S: Sender> Adopted<S> {
    pub fn launch(self) {
        self.runtime.spawn(self.flight.finish(self.rest));
        self.caller.into_iter().for_each(Waker::wake);
    }
}

/// Takes the key's lone write out of the table. Unless it is over, it heads a new line.
pub(super) fn adopt<S: Sender>(sender: &Arc<S>, table: &mut Bucket<S>, key: &[u8]) -> Option<Adopted<S>> {
    let (key, Started { progress, group, started, runtime }) = table.lone.remove_entry(key)?;
    let mut progress = progress.lock();
    let Progress::Own(write, caller) = std::mem::replace(&mut *progress, Progress::Over) else { return None };
    let (answer, reply) = oneshot::channel();
    *progress = Progress::Adopted(reply);
    let mut line = Line::new(key.clone(), &runtime);
    let index = line.add_batch(sender.order(), group, true, runtime.clone());
    let batch = &mut line.batches[index];
    (batch.state, batch.started) = (State::Closed, started);
    let flight = Flight::new(sender, &key, batch.number);
    table.lines.insert(key, line);
    Some(Adopted { flight, rest: write.map(|reply| _ = answer.send(reply)).boxed(), runtime, caller })
}
