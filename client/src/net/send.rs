//! Sends a command to the owner of its slot, through redirects and failovers.
//!
//! The cluster client of redis-rs resends any command after an I/O error, which would count an
//! increment twice. This one resends only what cannot have run, or may run again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, Value};

use super::{Failure, Lane, Node, Router};
use crate::topology::Address;
use crate::{Error, Result};

/// How long a call keeps trying a node that refuses, before it reports that.
const PATIENCE: Duration = Duration::from_millis(300);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// After this many redirects, a call pauses before it follows the next.
const MAX_PROMPT_REDIRECTS: u32 = 3;
const SHUN_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Route {
    pub slot: u16,
    pub lane: Lane,
    pub is_write: bool,
    pub may_resend: bool,
}

impl Router {
    /// One attempt, on one node, of a command that changes nothing.
    pub async fn send_to(node: &Node, lane: Lane, command: &Cmd, deadline: Instant) -> Result<Value> {
        match node.send(lane, None, command, Instant::now(), deadline).await {
            Ok(Value::ServerError(error)) => Err(refusal(node, &error)),
            Ok(reply) => Ok(reply),
            Err(Failure::NotSent(cause) | Failure::NoReply(cause)) => {
                node.shun(SHUN_AFTER_FAILURE);
                Err(Error::TryAgain(cause))
            }
            Err(Failure::Fatal(error)) => Err(error),
        }
    }

    /// The reply, and whether an earlier attempt of this write may have run.
    pub async fn send(
        self: &Arc<Self>,
        route: Route,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<(Value, bool)> {
        let now = Instant::now();
        let node = self.owner(route.slot, now)?;
        match node.send(route.lane, None, command, now, deadline).await {
            Ok(reply) if !matches!(reply, Value::ServerError(_)) => Ok((reply, false)),
            outcome => Box::pin(self.recover(route, command, deadline, node, outcome)).await,
        }
    }

    /// Goes on from the `outcome` of a first attempt on `node`.
    async fn recover(
        self: &Arc<Self>,
        route: Route,
        command: &Cmd,
        deadline: Instant,
        mut node: Arc<Node>,
        mut outcome: Result<Value, Failure>,
    ) -> Result<(Value, bool)> {
        let (mut may_have_run, mut troubled_since, mut redirects) = (false, None, 0);
        loop {
            let (mut redirect, mut asking) = (None, None);
            let trouble = match judge(&node, outcome) {
                Verdict::Reply(reply) => return Ok((reply, may_have_run)),
                Verdict::Refused(error) => return Err(error.after_write_if(may_have_run)),
                Verdict::Redirected { to, is_for_good } => {
                    if is_for_good {
                        self.refresh_soon(Some(to.clone()));
                    } else {
                        asking = Some(redis::cmd("ASKING"));
                    }
                    (redirect, redirects) = (Some(self.node(&to)), redirects + 1);
                    (redirects > MAX_PROMPT_REDIRECTS)
                        .then(|| format!("the nodes disagree on who owns slot {}", route.slot))
                }
                Verdict::Troubled { cause, has_maybe_run } => {
                    may_have_run |= has_maybe_run && route.is_write;
                    Some(cause)
                }
            };
            if let Some(cause) = trouble {
                self.refresh_soon(None);
                let now = Instant::now();
                let give_up_at = deadline.min(*troubled_since.get_or_insert(now) + PATIENCE);
                if (may_have_run && !route.may_resend) || now + RETRY_PAUSE >= give_up_at {
                    return Err(Error::TryAgain(cause).after_write_if(may_have_run));
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            let now = Instant::now();
            node = redirect
                .map_or_else(|| self.owner(route.slot, now), Ok)
                .map_err(|error| error.after_write_if(may_have_run))?;
            outcome = node.send(route.lane, asking.as_ref(), command, now, deadline).await;
        }
    }

    fn owner(self: &Arc<Self>, slot: u16, now: Instant) -> Result<Arc<Node>> {
        let map = self.map(now);
        // Any node knows better than this map who has a slot that it shows as free.
        let index = map.topology.owner_index(slot).unwrap_or(0);
        map.nodes.get(index).cloned().ok_or_else(|| Error::TryAgain("no node is known yet".into()))
    }
}

/// What one attempt calls for.
enum Verdict {
    Reply(Value),
    Refused(Error),
    Redirected {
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
fn judge(node: &Node, outcome: Result<Value, Failure>) -> Verdict {
    let unreachable = |cause, has_maybe_run| {
        node.shun(SHUN_AFTER_FAILURE);
        Verdict::Troubled { cause, has_maybe_run }
    };
    let error = match outcome {
        Ok(Value::ServerError(error)) => error,
        Ok(reply) => return Verdict::Reply(reply),
        Err(Failure::Fatal(error)) => return Verdict::Refused(error),
        Err(Failure::NotSent(cause)) => return unreachable(cause, false),
        Err(Failure::NoReply(cause)) => return unreachable(cause, true),
    };
    let (code, detail) = (error.code(), error.details().unwrap_or_default());
    let says = |has_maybe_run| Verdict::Troubled {
        cause: format!("{} says {code} {detail}", node.address),
        has_maybe_run,
    };
    match code {
        "MOVED" | "ASK" => {
            let to = detail.split_once(' ').and_then(|(_, to)| Address::parse(to, &node.address.host));
            to.map_or_else(|| says(false), |to| Verdict::Redirected { to, is_for_good: code == "MOVED" })
        }
        // Redis sends these two also to a blocked caller whose write stands.
        "CLUSTERDOWN" | "UNBLOCKED" => says(true),
        "LOADING" | "MASTERDOWN" | "READONLY" => says(false),
        "TRYAGAIN" | "UNKNOWN" => {
            Verdict::Troubled { cause: detail.into(), has_maybe_run: code == "UNKNOWN" }
        }
        _ => Verdict::Refused(refusal(node, &error)),
    }
}

fn refusal(node: &Node, error: &redis::ServerError) -> Error {
    let detail = error.details().unwrap_or_default();
    if error.code() == "ERR" && detail.starts_with("unknown command 'HOTSPLIT.") {
        return Error::ModuleMissing(node.address.to_string());
    }
    Error::from_reply(error.code(), detail)
}
