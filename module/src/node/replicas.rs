//! Waiting for replicas. A module cannot do that inside its own server, so the relay sends `WAIT`, on
//! a connection that is known to lead to the right node.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use hotsplit::net::{Lane, Merger, Net, Node, Payload, Remote, explain_to_operator, peer};
use hotsplit::placement::sub_key;
use hotsplit::split;
use hotsplit::wire::{Found, Holding, PartOp, Request, Response, View};
use hotsplit::{Error, Result};
use redis::Value;

use super::settings;

/// A longer wait is made of several, so that none runs on for long after its caller has gone.
const MAX_WAIT: Duration = Duration::from_millis(16_384);

#[derive(Default)]
pub struct Waits(Arc<Merger<(), u32>>);

impl Waits {
    /// How many of the node's replicas have all that it has written so far: once `wanted` do, or after `patience`.
    /// Callers who share a request get the answer when the first of them has waited that long.
    async fn count(&self, node: &Arc<Node>, wanted: u32, patience: Duration) -> Result<u32> {
        let make_run = || {
            let node = node.clone();
            move |callers: Vec<()>, started: Instant| {
                let node = node.clone();
                async move { vec![wait(&node, wanted, started + patience).await; callers.len()] }
            }
        };
        let name = [Arc::as_ptr(node).addr() as u64, wanted.into(), patience.as_millis() as u64];
        self.0.submit(name.map(u64::to_le_bytes).as_flattened(), (), Instant::now, make_run).await
    }

    /// For a write whose reply must wait until that many replicas have it.
    pub async fn confirm(&self, node: &Arc<Node>, wanted: u32) -> Result<()> {
        match self.count(node, wanted, settings::timeout() * 3 / 4).await? {
            count if count >= wanted => Ok(()),
            count => {
                Err(Error::Unknown(format!("only {count} of {wanted} replicas confirmed the write in time")))
            }
        }
    }

    /// `HOTSPLIT.WAIT`.
    pub async fn for_key(&self, net: &Remote, key: &[u8], wanted: u32, timeout: Duration) -> Result<u32> {
        let on_node = async |node: &Arc<Node>| {
            let (mut most, mut patience) = (0, timeout.min(MAX_WAIT));
            loop {
                most = self.count(node, wanted, patience).await?.max(most);
                let left = timeout.saturating_sub(net.clock()).min(MAX_WAIT).as_millis();
                if most >= wanted || left == 0 {
                    return Ok::<_, Error>(most);
                }
                // Few different lengths, so that callers can share requests.
                patience = Duration::from_millis(1 << left.ilog2());
            }
        };
        let nodes = nodes_of(net, key).await?;
        let waits: Vec<_> = nodes.iter().map(on_node).collect();
        Ok(try_join_all(waits).await?.into_iter().min().unwrap_or(0))
    }
}

async fn wait(node: &Node, wanted: u32, until: Instant) -> Result<u32> {
    let (mut wait, now) = (redis::cmd("WAIT"), Instant::now());
    wait.arg(wanted).arg(until.saturating_duration_since(now).as_millis().max(1) as u64);
    let deadline = until.max(now) + settings::timeout() / 8;
    match node.send(Lane::Own, Payload::Pair(&peer("MARK"), &wait), now, deadline).await {
        Ok(Value::Int(count)) => u32::try_from(count).map_err(|_| Error::unexpected()),
        Ok(Value::ServerError(error)) => Err(node.refusal(&error)),
        Ok(_) => Err(Error::unexpected()),
        Err(failure) => Err(failure.into()),
    }
    .map_err(explain_to_operator)
}

/// The nodes that have the key and its parts. Each is asked, since a slot map can be out of date.
async fn nodes_of(net: &Remote, key: &[u8]) -> Result<Vec<Arc<Node>>> {
    let mut attempt = 0;
    loop {
        let (found, home) = net.exchange(key, &Request::Describe).await?;
        let Response::Described { found: Found { holding, .. }, .. } = found else {
            return Err(Error::unexpected());
        };
        let Holding::Split(manifest) = holding else { return Ok(vec![home]) };
        if !manifest.is_usable() {
            return Ok(vec![home]);
        }
        let request = Request::Part(View::Given(manifest.clone()), PartOp::Survey);
        let names: Vec<_> = manifest.live().iter().map(|part| sub_key(key, part.slot)).collect();
        let asks: Vec<_> = names.iter().map(|name| net.exchange(name, &request)).collect();
        let (responses, mut nodes): (Vec<_>, Vec<_>) = try_join_all(asks).await?.into_iter().unzip();
        let refusal = responses
            .iter()
            .zip(manifest.live())
            .find(|(response, _)| !matches!(response, Response::Part(..)));
        match refusal {
            None => {
                nodes.push(home);
                nodes.sort_by_key(Arc::as_ptr);
                nodes.dedup_by_key(|node| Arc::as_ptr(node));
                return Ok(nodes);
            }
            Some((Response::Lost, part))
                if split::find(net, key).await?.holding == Holding::Split(manifest) =>
            {
                return Err(split::lost(part));
            }
            Some(_) => net.back_off(attempt).await?,
        }
        attempt += 1;
    }
}
