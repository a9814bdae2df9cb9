//! Sends the writes that [`Sequencer`] has put into one request.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hotsplit_core::placement::slot;
use hotsplit_core::split::{self, Net, Run, Sharing};
use hotsplit_core::transport::{Destination, Lane};
use hotsplit_core::{Error, ErrorExt, Result};
use redis::{Cmd, Value};
use tokio::sync::oneshot;

use super::Shared;
use super::order::{Lone, Sender, Sequencer, Touch};

const MAX_COMMANDS_A_REQUEST: usize = 1024;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

type Answer<W> = oneshot::Sender<Result<<W as Queued>::Reply>>;

/// What writes must have in common to share a request.
#[derive(Clone, Copy, PartialEq)]
pub struct Likeness {
    of: TypeId,
    group: split::Group,
    max_writes: usize,
}

impl Likeness {
    fn of<W: Queued>(group: split::Group, max_writes: usize) -> Self {
        Self { of: TypeId::of::<W>(), group, max_writes }
    }
}

/// A write that waits in its key's line.
pub trait Queued: Sized + Send + 'static {
    type Reply: Send + 'static;

    /// Makes writes that are alike take effect in their order, and answers each. There is at least one.
    fn send(
        shared: &Shared,
        key: &[u8],
        writes: Vec<Self>,
        answers: Vec<Answer<Self>>,
        started: Instant,
    ) -> impl Future<Output = ()> + Send;
}

/// The writes of one request, which are all of one type.
pub trait Writes: Any + Send {
    fn send<'a>(self: Box<Self>, shared: &'a Shared, key: &'a [u8], started: Instant) -> BoxFuture<'a, ()>;
}

impl<W: Queued> Writes for Vec<(W, Answer<W>)> {
    fn send<'a>(self: Box<Self>, shared: &'a Shared, key: &'a [u8], started: Instant) -> BoxFuture<'a, ()> {
        let (writes, answers): (Vec<_>, _) =
            self.into_iter().filter(|(_, answer)| !answer.is_closed()).unzip();
        if writes.is_empty() {
            async {}.boxed()
        } else {
            W::send(shared, key, writes, answers, started).boxed()
        }
    }
}

/// What a command on the key itself does, as far as that bears on how it is sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    /// A `SET` without options, which the next such one makes needless.
    Replaces,
    /// A delete or a change of expiry.
    ChangesLife,
    Other,
}

struct KeyCommand(Cmd, Aim);

impl Queued for KeyCommand {
    type Reply = Value;

    async fn send(
        shared: &Shared,
        key: &[u8],
        commands: Vec<Self>,
        answers: Vec<Answer<Self>>,
        started: Instant,
    ) {
        let results = shared.commands(key, commands, started).await;
        answers.into_iter().zip(results).for_each(|(answer, result)| _ = answer.send(result));
    }
}

/// Writes nothing, and ends when the earlier writes have.
struct Barrier;

impl Queued for Barrier {
    type Reply = ();

    async fn send(_: &Shared, _: &[u8], _: Vec<Self>, answers: Vec<Answer<Self>>, _: Instant) {
        answers.into_iter().for_each(|answer| _ = answer.send(Ok(())));
    }
}

impl<C: Run> Queued for C {
    type Reply = C::Reply;

    /// Joined calls go straight to the parts. Those that may be resent, such as claims, are repeated until the
    /// deadline, so that they ride out a failover. A call that goes alone is made by home.
    async fn send(
        shared: &Shared,
        key: &[u8],
        mut calls: Vec<C>,
        mut answers: Vec<Answer<C>>,
        started: Instant,
    ) {
        let (sharing, may_repeat) = (calls[0].sharing(), calls[0].effect().may_resend());
        if sharing == Sharing::Alone {
            let writing = shared.heat.of(key).writing();
            let result = <dyn Net>::delegate(&shared.net(started), key, &calls[0], None).await;
            // The caller's next read must not come from the cache.
            drop(writing);
            return drop(answers.remove(0).send(result));
        }
        let near =
            (sharing == Sharing::Joined).then(|| shared.holder(key, None, calls.len(), started)).flatten();
        let near = near.map(|(_, slot, _)| slot);
        // For each call that is being repeated, whether an earlier attempt may have run.
        let mut may_have_run = Vec::new();
        while !calls.is_empty() {
            let results =
                split::together(&calls, |call| async move { shared.run(key, &call, near, started).await })
                    .await;
            let has_time = || started.elapsed() + 2 * RETRY_PAUSE < shared.timeout;
            let (mut again, mut earlier) = (Vec::new(), may_have_run.into_iter());
            for ((call, answer), result) in calls.into_iter().zip(answers).zip(results) {
                let may_have_run = earlier.next() == Some(true);
                match result {
                    Err(error @ (Error::TryAgain(_) | Error::Unknown(_))) if may_repeat && has_time() => {
                        again.push((call, answer, may_have_run || matches!(error, Error::Unknown(_))));
                    }
                    result => _ = answer.send(result.map_err(|error| error.after_write_if(may_have_run))),
                }
            }
            if !again.is_empty() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            (calls, answers, may_have_run) =
                again.into_iter().filter(|(_, answer, _)| !answer.is_closed()).collect();
        }
    }
}

fn unanswered<T>() -> Result<T> {
    Err(Error::Unknown("the write was not answered: a runtime has stopped".into()))
}

impl Sender for Shared {
    type Group = Likeness;
    type Writes = Box<dyn Writes>;
    type Reply = Result<Value>;

    fn order(&self) -> &Sequencer<Self> {
        &self.writes
    }

    fn abandon(&self, key: &[u8], runtime: tokio::runtime::Id) {
        self.router.abandon_runtime(slot(key), runtime);
    }

    fn max_writes_a_request(likeness: Likeness) -> usize {
        likeness.max_writes
    }

    async fn send(self: &Arc<Self>, key: &[u8], writes: Box<dyn Writes>, started: Instant) {
        writes.send(self, key, started).await;
    }
}

impl Shared {
    /// Puts a write in its key's line, and returns a future of its result.
    fn enqueue<W: Queued>(
        self: &Arc<Self>,
        key: &[u8],
        likeness: Likeness,
        touch: Touch,
        write: W,
    ) -> impl Future<Output = Result<W::Reply>> + use<W> {
        let (answer, result) = oneshot::channel();
        let add = |writes: &mut Option<Box<dyn Writes>>| {
            let writes: &mut dyn Any =
                &mut **writes.get_or_insert_with(|| Box::new(Vec::<(W, Answer<W>)>::with_capacity(1)));
            writes
                .downcast_mut::<Vec<(W, Answer<W>)>>()
                .expect("alike writes have one type")
                .push((write, answer));
        };
        // Each batch ahead began earlier and has a deadline, so this one is answered by its own. That does not
        // hold for a batch on another runtime, which may stand still.
        let timeout = (!Sequencer::submit(self, key, likeness, touch, add)).then_some(self.timeout);
        async move {
            let result = match timeout {
                None => result.await.ok(),
                Some(timeout) => {
                    Box::pin(tokio::time::timeout(timeout, result)).await.ok().and_then(Result::ok)
                }
            };
            result.unwrap_or_else(unanswered)
        }
    }

    /// Puts a call on a split key in that key's line.
    #[inline]
    pub(super) fn write<C: Run>(
        self: &Arc<Self>,
        key: &[u8],
        call: C,
    ) -> impl Future<Output = Result<C::Reply>> + use<C> {
        let (touch, max_writes) = match call.sharing() {
            Sharing::Alone | Sharing::Equal => (Touch::Whole, 1),
            Sharing::Joined => (Touch::Sum, C::MAX_JOINED),
            Sharing::JoinedFor(name) => (self.writes.name(name), C::MAX_JOINED),
        };
        self.enqueue(
            key,
            Likeness::of::<C>(split::Group::of(&call, || self.manifests.get(key)), max_writes),
            touch,
            call,
        )
    }

    /// Returns when the writes that were begun before have ended.
    pub(super) async fn await_writes(self: &Arc<Self>, key: &[u8]) -> Result<()> {
        self.enqueue(key, Likeness::of::<Barrier>(Default::default(), usize::MAX), Touch::Whole, Barrier)
            .await
    }

    /// Puts a command on the key itself in that key's line.
    pub(super) async fn command(self: &Arc<Self>, key: &[u8], mut command: Cmd, aim: Aim) -> Result<Value> {
        let send = |key: Arc<[u8]>, started| {
            let (shared, command) = (self.clone(), command.take());
            async move {
                let _writing = shared.heat.of(&key).writing();
                shared.send_home(shared.destination(&key, aim == Aim::ChangesLife), &command, started).await
            }
        };
        let likeness = Likeness::of::<KeyCommand>(Default::default(), MAX_COMMANDS_A_REQUEST);
        match Lone::start(self, key, likeness, send) {
            Some(lone) => lone.reply().await.unwrap_or_else(unanswered),
            None => self.enqueue(key, likeness, Touch::Whole, KeyCommand(command, aim)).await,
        }
    }

    fn destination(&self, key: &[u8], changes_life: bool) -> Destination {
        let lane = match changes_life {
            false => Lane::Write,
            true if self.manifests.contains_key(key) => Lane::wait_on(key),
            true => Lane::Life,
        };
        let slot = slot(key);
        Destination { slot, lane, writes: Some(slot), may_resend: false }
    }

    async fn commands(
        &self,
        key: &[u8],
        mut commands: Vec<KeyCommand>,
        started: Instant,
    ) -> Vec<Result<Value>> {
        let _writing = self.heat.of(key).writing();
        let destination = self.destination(key, commands.iter().any(|command| command.1 == Aim::ChangesLife));
        // The last of a run of plain sets answers the callers of them all.
        let runs = commands.chunk_by_mut(|first, second| [first.1, second.1] == [Aim::Replaces; 2]);
        let (commands, shares): (Vec<Cmd>, Vec<usize>) =
            runs.map(|run| (run[run.len() - 1].0.take(), run.len())).unzip();
        let mut results =
            Box::pin(self.router.send_together(destination, &commands, started + self.timeout)).await;
        let sent_together = results.len();
        for command in &commands[sent_together..] {
            results.push(match results[sent_together..].last() {
                // The command before could not reach home, and this one would only wait as long again. It is not
                // sent.
                Some(Err(error @ (Error::TryAgain(_) | Error::Unknown(_)))) => {
                    Err(error.clone().before_write())
                }
                _ => Box::pin(self.send_home(destination, command, started)).await,
            });
        }
        results
            .into_iter()
            .zip(shares)
            .flat_map(|(result, callers)| std::iter::repeat_n(result, callers))
            .collect()
    }
}
