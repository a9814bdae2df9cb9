//! Sends a command to the owner of its slot, through redirects and failovers.
//!
//! The cluster client of redis-rs resends any command after an I/O error, which would count an
//! increment twice. This one resends only what cannot have run, or may run again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use super::{Failure, Lane, Payload, Peer, Router};
use crate::topology::Address;
use crate::{Error, ErrorExt, Result};

/// How long a call keeps trying a node that refuses, before it reports that.
const PATIENCE: Duration = Duration::from_millis(300);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// After this many redirects, a call pauses before it follows the next.
const MAX_PROMPT_REDIRECTS: u32 = 3;
const SHUN_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Destination {
    pub slot: u16,
    pub lane: Lane,
    /// For a write, the slot of the key itself, even if the write goes to a part in another slot.
    pub writes: Option<u16>,
    pub may_resend: bool,
}

pub struct Answered {
    pub reply: Value,
    pub node: Arc<Peer>,
    /// Whether an earlier attempt of this write may have run too.
    pub was_resent: bool,
}

impl Router {
    /// One attempt, on one node, of a command that changes nothing.
    pub async fn send_to(node: &Peer, lane: Lane, command: &Cmd, deadline: Instant) -> Result<Value> {
        match node.send(lane, Payload::One(command), Instant::now(), deadline).await {
            Ok(Value::ServerError(error)) => Err(node.refusal(&error)),
            Ok(reply) => Ok(reply),
            Err(Failure::Fatal(error)) => Err(error),
            Err(failure) => {
                node.shun(SHUN_AFTER_FAILURE);
                Err(failure.into())
            }
        }
    }

    async fn attempt(
        &self,
        node: &Arc<Peer>,
        destination: Destination,
        payload: Payload<'_>,
        mut now: Instant,
        deadline: Instant,
    ) -> Result<Value, Failure> {
        if let Some(home) = destination.writes.filter(|_| self.abandoned.has_any()) {
            Box::pin(self.abandoned.settle(home, node, deadline)).await?;
            now = Instant::now();
        }
        let on_loss = destination
            .writes
            .map(|home| move |connection: &Arc<_>| self.abandoned.add(home, node, connection));
        node.exchange(destination.lane, payload, now, deadline, on_loss.as_ref().map(|on_loss| on_loss as _))
            .await
    }

    /// For a write to a key of this slot that was begun on a runtime which has stood still since. It may be
    /// queued on one of that runtime's connections, and would go out when the runtime does.
    pub fn abandon_runtime(&self, home: u16, runtime: tokio::runtime::Id) {
        for node in &self.map.load().nodes {
            node.busy_connections(runtime).for_each(|connection| self.abandoned.add(home, node, &connection));
        }
    }

    pub async fn send(
        self: &Arc<Self>,
        destination: Destination,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<Answered> {
        let now = Instant::now();
        let node = self.owner(destination.slot, now)?;
        match self.attempt(&node, destination, Payload::One(command), now, deadline).await {
            Ok(reply) if !matches!(reply, Value::ServerError(_)) => {
                Ok(Answered { reply, node, was_resent: false })
            }
            outcome => Box::pin(self.recover(destination, command, deadline, node, outcome)).await,
        }
    }

    /// One attempt at writes to one key that must keep their order. Returns the results of the first so many.
    /// The rest have not run, and need [`Self::send`].
    pub async fn send_together(
        self: &Arc<Self>,
        destination: Destination,
        commands: &[Cmd],
        deadline: Instant,
    ) -> Vec<Result<Value>> {
        let (mut all, now) = (redis::Pipeline::with_capacity(commands.len()), Instant::now());
        let (Ok(node), 2..) = (self.owner(destination.slot, now), commands.len()) else { return Vec::new() };
        commands.iter().for_each(|command| _ = all.add_command(command.clone()));
        let outcomes = match self.attempt(&node, destination, Payload::Many(&all), now, deadline).await {
            Ok(Value::Array(replies)) => replies.into_iter().map(Ok).collect(),
            other => vec![other; commands.len()],
        };
        let mut verdicts: Vec<_> = outcomes.into_iter().map(|outcome| judge(&node, outcome)).collect();
        let is_worth_resending = |verdict: &mut Verdict| match verdict {
            Verdict::Redirected { .. } | Verdict::Refused(Error::ModuleMissing(_)) => true,
            Verdict::Troubled { has_maybe_run, .. } => !*has_maybe_run,
            Verdict::Reply(_) | Verdict::Refused(_) => false,
        };
        // Only the failures at the end are sent again. An earlier one would land after a later write that has run.
        while verdicts.pop_if(is_worth_resending).is_some() {}
        let result = |verdict| match verdict {
            Verdict::Reply(reply) => Ok(reply),
            Verdict::Refused(error) => Err(error),
            Verdict::Redirected { .. } => {
                Err(Error::TryAgain(format!("slot {} was moving", destination.slot)))
            }
            Verdict::Troubled { cause, has_maybe_run } => {
                self.refresh_soon(None);
                Err(Error::TryAgain(cause).after_write_if(has_maybe_run))
            }
        };
        verdicts.into_iter().map(result).collect()
    }

    /// Goes on from the `outcome` of a first attempt on `node`.
    async fn recover(
        self: &Arc<Self>,
        destination: Destination,
        command: &Cmd,
        deadline: Instant,
        mut node: Arc<Peer>,
        mut outcome: Result<Value, Failure>,
    ) -> Result<Answered> {
        let (mut may_have_run, mut troubled_since, mut redirects) = (false, None, 0);
        // The nodes that the last redirect may have meant, and that are still to be tried, from the end.
        let (mut meant, mut asking) = (Vec::new(), None);
        loop {
            let trouble = match judge(&node, outcome) {
                Verdict::Reply(reply) => return Ok(Answered { reply, node, was_resent: may_have_run }),
                Verdict::Refused(error) => return Err(error.after_write_if(may_have_run)),
                Verdict::Redirected { is_for_good: true, .. } if !meant.is_empty() => None,
                Verdict::Redirected { to, is_for_good } => {
                    (meant, redirects) = (self.meant_by(to, &node), redirects + 1);
                    asking = (!is_for_good && !meant.is_empty()).then(|| redis::cmd("ASKING"));
                    if is_for_good {
                        self.refresh_soon(meant.last().cloned());
                    }
                    (redirects > MAX_PROMPT_REDIRECTS || meant.is_empty())
                        .then(|| format!("the nodes disagree on who owns slot {}", destination.slot))
                }
                Verdict::Troubled { cause, has_maybe_run } => {
                    may_have_run |= has_maybe_run && destination.writes.is_some();
                    (meant, asking) = (Vec::new(), None);
                    Some(cause)
                }
            };
            if let Some(cause) = trouble {
                self.refresh_soon(None);
                let now = Instant::now();
                let give_up_at = deadline.min(*troubled_since.get_or_insert(now) + PATIENCE);
                if (may_have_run && !destination.may_resend) || now + RETRY_PAUSE >= give_up_at {
                    return Err(Error::TryAgain(cause).after_write_if(may_have_run));
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            let now = Instant::now();
            node = meant
                .pop()
                .map_or_else(|| self.owner(destination.slot, now), Ok)
                .map_err(|error| error.after_write_if(may_have_run))?;
            let payload =
                asking.as_ref().map_or(Payload::One(command), |asking| Payload::Pair(asking, command));
            outcome = self.attempt(&node, destination, payload, now, deadline).await;
        }
    }

    fn owner(self: &Arc<Self>, slot: u16, now: Instant) -> Result<Arc<Peer>> {
        let map = self.map(now);
        // If this map shows the slot as free, ask any node: it will redirect to the owner.
        let index = map.topology.owner_index(slot).unwrap_or(0);
        map.nodes.get(index).cloned().ok_or_else(|| Error::TryAgain("no node is known yet".into()))
    }
}

/// What one attempt calls for.
enum Verdict {
    Reply(Value),
    Refused(Error),
    Redirected {
        /// Its host is empty if the cluster does not tell clients one.
        to: Address,
        is_for_good: bool,
    },
    /// Trying again may help.
    Troubled {
        cause: String,
        has_maybe_run: bool,
    },
}

/// Also shuns a node that cannot be reached.
fn judge(node: &Peer, outcome: Result<Value, Failure>) -> Verdict {
    let unreachable = |cause, has_maybe_run| {
        node.shun(SHUN_AFTER_FAILURE);
        Verdict::Troubled { cause, has_maybe_run }
    };
    let error = match outcome {
        Ok(Value::ServerError(error)) => error,
        Ok(reply) => return Verdict::Reply(reply),
        Err(Failure::Fatal(error)) => return Verdict::Refused(error),
        Err(Failure::NotSent(cause) | Failure::NobodyListens(cause)) => return unreachable(cause, false),
        Err(Failure::NoReply(cause)) => return unreachable(cause, true),
    };
    let (code, detail) = (error.code(), error.details().unwrap_or_default());
    let says = |has_maybe_run| Verdict::Troubled {
        cause: format!("{} says {code} {detail}", node.address),
        has_maybe_run,
    };
    match code {
        "MOVED" | "ASK" => {
            let to = detail.split_once(' ').and_then(|(_, to)| Address::parse(to, ""));
            to.map_or_else(|| says(false), |to| Verdict::Redirected { to, is_for_good: code == "MOVED" })
        }
        // Redis sends these two also to a blocked caller whose write stands.
        "CLUSTERDOWN" | "UNBLOCKED" => says(true),
        "LOADING" | "MASTERDOWN" | "READONLY" => says(false),
        "TRYAGAIN" | "UNKNOWN" => {
            Verdict::Troubled { cause: detail.into(), has_maybe_run: code == "UNKNOWN" }
        }
        _ => Verdict::Refused(node.refusal(&error)),
    }
}
