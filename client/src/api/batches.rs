//! Sends the writes that [`Order`] has put into one request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, Value};
use tokio::sync::oneshot;

use super::Shared;
use super::order::{Lone, Order, Sender, Touch};
use crate::net::{Lane, Route};
use crate::placement::slot;
use crate::wire::{Answer, Call, Creation, Item, ItemOp, Outcome};
use crate::{Error, Result, split};

const MAX_WRITES_A_REQUEST: usize = 1024;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

type Caller<T> = oneshot::Sender<Result<T>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Commands,
    Increments(Creation),
    /// For the part with this id, and of one command, so that they need the same permission.
    Items(Creation, u64, &'static str),
    /// Each goes alone.
    Call {
        is_whole: bool,
    },
    Barriers,
}

pub enum Write {
    Command(Cmd, Effect, Caller<Value>),
    Increment(i64, Caller<()>),
    Item(Item, Caller<Outcome>),
    Call(Box<Call>, Caller<Answer>),
    /// Writes nothing, and ends when the earlier writes have.
    Barrier((), Caller<()>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// A `SET` without options, which the next such one makes needless.
    Replaces,
    /// A delete or a change of expiry.
    ChangesLife,
    Other,
}

/// The writes of one variant, less those whose callers have been cancelled.
macro_rules! wanted {
    ($writes:expr, $variant:ident($($field:ident),+)) => {
        $writes.into_iter().filter_map(|write| match write {
            Write::$variant($($field,)+ caller) if !caller.is_closed() => Some((($($field),+), caller)),
            _ => None,
        })
        .unzip::<_, _, Vec<_>, Vec<_>>()
    };
}

fn answer<T>(callers: Vec<Caller<T>>, results: impl IntoIterator<Item = Result<T>>) {
    callers.into_iter().zip(results).for_each(|(caller, result)| _ = caller.send(result));
}

fn unanswered<T>() -> Result<T> {
    Err(Error::Unknown("the write was not answered: a runtime has stopped".into()))
}

impl Sender for Shared {
    type Group = Group;
    type Write = Write;
    type Reply = Result<Value>;

    fn order(&self) -> &Order<Self> {
        &self.writes
    }

    fn abandon(&self, key: &[u8], runtime: tokio::runtime::Id) {
        self.router.abandon_runtime(slot(key), runtime);
    }

    fn max_writes_a_request(group: Group) -> usize {
        if matches!(group, Group::Call { .. }) { 1 } else { MAX_WRITES_A_REQUEST }
    }

    async fn send(self: &Arc<Self>, key: &[u8], group: Group, writes: Vec<Write>, started: Instant) {
        match group {
            Group::Commands => {
                let (commands, callers) = wanted!(writes, Command(command, effect));
                answer(callers, self.commands(key, commands, started).await);
            }
            Group::Increments(creation) => {
                let (amounts, callers) = wanted!(writes, Increment(by));
                if !callers.is_empty() {
                    let near = self.holder(key, None, amounts.len(), started).map(|(_, slot, _)| slot);
                    let call = Call::Incr { by: amounts.iter().sum(), creation };
                    answer(
                        callers,
                        std::iter::repeat(Box::pin(self.run(key, &call, near, started)).await.map(drop)),
                    );
                }
            }
            Group::Items(creation, ..) => {
                let (items, callers) = wanted!(writes, Item(item));
                Box::pin(self.insist(key, creation, items, callers, started)).await;
            }
            Group::Barriers => answer(wanted!(writes, Barrier(nothing)).1, std::iter::repeat(Ok(()))),
            Group::Call { .. } => {
                let (calls, callers) = wanted!(writes, Call(call));
                for (call, caller) in calls.into_iter().zip(callers) {
                    let _ = caller.send(Box::pin(self.call(key, *call, started)).await);
                }
            }
        }
    }
}

impl Shared {
    /// Puts a write in its key's line, at the first poll, and waits for its result.
    pub(super) async fn write<T>(
        self: &Arc<Self>,
        key: &[u8],
        group: Group,
        touch: Touch<'_>,
        write: impl FnOnce(Caller<T>) -> Write,
    ) -> Result<T> {
        let (caller, result) = oneshot::channel();
        // Each batch ahead began earlier and has a deadline, so this one is answered by its own.
        let result = match Order::submit(self, key, group, touch, write(caller)) {
            true => result.await.ok(),
            false => Box::pin(tokio::time::timeout(self.timeout, result)).await.ok().and_then(Result::ok),
        };
        result.unwrap_or_else(unanswered)
    }

    /// As [`Self::write`], for a command on the key itself.
    pub(super) async fn command(
        self: &Arc<Self>,
        key: &[u8],
        mut command: Cmd,
        effect: Effect,
    ) -> Result<Value> {
        let send = |key: Arc<[u8]>, started| {
            let (shared, command) = (self.clone(), command.take());
            async move {
                let _writing = shared.heat.of(&key).writing();
                shared.send_home(shared.route(&key, effect == Effect::ChangesLife), &command, started).await
            }
        };
        match Lone::start(self, key, Group::Commands, send) {
            Some(lone) => lone.reply().await.unwrap_or_else(unanswered),
            None => {
                self.write(key, Group::Commands, Touch::Whole, |caller| {
                    Write::Command(command, effect, caller)
                })
                .await
            }
        }
    }

    fn route(&self, key: &[u8], changes_life: bool) -> Route {
        let lane = match changes_life {
            false => Lane::Write,
            true if self.manifests.contains_key(key) => Lane::wait_on(key),
            true => Lane::Life,
        };
        let slot = slot(key);
        Route { slot, lane, writes: Some(slot), may_resend: false }
    }

    async fn call(&self, key: &[u8], call: Call, started: Instant) -> Result<Answer> {
        let _writing = self.heat.of(key).writing();
        split::delegate(&self.net(started), key, call, None).await
    }

    async fn commands(
        &self,
        key: &[u8],
        mut commands: Vec<(Cmd, Effect)>,
        started: Instant,
    ) -> Vec<Result<Value>> {
        let _writing = self.heat.of(key).writing();
        let route = self.route(key, commands.iter().any(|(_, effect)| *effect == Effect::ChangesLife));
        // The last of a run of plain sets answers the callers of them all.
        let runs = commands.chunk_by_mut(|first, second| [first.1, second.1] == [Effect::Replaces; 2]);
        let (commands, shares): (Vec<Cmd>, Vec<usize>) =
            runs.map(|run| (run[run.len() - 1].0.take(), run.len())).unzip();
        let mut results = Box::pin(self.router.send_together(route, &commands, started + self.timeout)).await;
        let sent_together = results.len();
        for command in &commands[sent_together..] {
            results.push(match results[sent_together..].last() {
                // Each would wait just as long for the same trouble.
                Some(Err(error @ (Error::TryAgain(_) | Error::Unknown(_)))) => {
                    Err(error.clone().before_write())
                }
                _ => Box::pin(self.send_home(route, command, started)).await,
            });
        }
        results
            .into_iter()
            .zip(shares)
            .flat_map(|(result, callers)| std::iter::repeat_n(result, callers))
            .collect()
    }

    /// Repeats claims and confirmations, which their order ids make safe, so that they ride out a failover.
    async fn insist(
        &self,
        key: &[u8],
        creation: Creation,
        mut items: Vec<Item>,
        callers: Vec<Caller<Outcome>>,
        started: Instant,
    ) {
        let may_repeat =
            items.iter().all(|item| matches!(item.op, ItemOp::Claim { .. } | ItemOp::Confirm { .. }));
        // With each caller, whether an earlier attempt may have run.
        let mut callers: Vec<_> = callers.into_iter().map(|caller| (caller, false)).collect();
        while !items.is_empty() {
            let call = Call::Items { items, creation };
            let results = self.items(key, &call, callers.len(), started).await;
            let Call::Items { items: sent, .. } = call else { return };
            let has_time = || started.elapsed() + 2 * RETRY_PAUSE < self.timeout;
            let mut again = Vec::new();
            for ((item, (caller, may_have_run)), result) in sent.into_iter().zip(callers).zip(results) {
                match result {
                    Err(error @ (Error::TryAgain(_) | Error::Unknown(_))) if may_repeat && has_time() => {
                        again.push((item, (caller, may_have_run || matches!(error, Error::Unknown(_)))));
                    }
                    result => _ = caller.send(result.map_err(|error| error.after_write_if(may_have_run))),
                }
            }
            if !again.is_empty() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            (items, callers) = again.into_iter().filter(|(_, (caller, _))| !caller.is_closed()).unzip();
        }
    }
}
