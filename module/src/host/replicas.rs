//! Waiting for replicas. A module cannot do that inside its own server, so the relay sends `WAIT`, on
//! a connection that is known to lead to the right node.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redis::Value;

use hotsplit_core::merge::Merger;
use hotsplit_core::placement::sub_key;
use hotsplit_core::split::{self, Net};
use hotsplit_core::transport::{Lane, Payload, Peer, Remote, explain_to_operator, peer_command};
use hotsplit_core::wire::{
    self, Addressee, Basis, Describe, Holding, Message, PartReply, Record, Refusal, Survey, Surveyed,
};
use hotsplit_core::{Error, ErrorExt, Result};

use super::settings;

/// A longer wait is made of several, so that none runs on for long after its caller has gone.
const MAX_WAIT: Duration = Duration::from_millis(16_384);

#[derive(Default)]
pub struct Waits(Arc<Merger<(), u32>>);

impl Waits {
    /// How many of the node's replicas have all that it has written so far: once `wanted` do, or after `patience`.
    /// Callers who share a request get the answer when the first of them has waited that long.
    pub async fn count(&self, node: &Arc<Peer>, wanted: u32, patience: Duration) -> Result<u32> {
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

    /// `HOTSPLIT.WAIT`.
    pub async fn for_key(&self, net: &Remote, key: &[u8], wanted: u32, timeout: Duration) -> Result<u32> {
        let on_node = async |node: &Arc<Peer>| {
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

async fn wait(node: &Peer, wanted: u32, until: Instant) -> Result<u32> {
    let (mut wait, now) = (redis::cmd("WAIT"), Instant::now());
    wait.arg(wanted).arg(until.saturating_duration_since(now).as_millis().max(1) as u64);
    let deadline = until.max(now) + settings::timeout() / 8;
    match node.send(Lane::Own, Payload::Pair(&peer_command("MARK"), &wait), now, deadline).await {
        Ok(Value::Int(count)) => u32::try_from(count).map_err(|_| Error::malformed()),
        Ok(Value::ServerError(error)) => Err(node.refusal(&error)),
        Ok(_) => Err(Error::malformed()),
        Err(failure) => Err(failure.into()),
    }
    .map_err(explain_to_operator)
}

/// The nodes that have the key and its parts. Each is asked, since a slot map can be out of date.
async fn nodes_of(remote: &Remote, key: &[u8]) -> Result<Vec<Arc<Peer>>> {
    let (net, mut attempt): (&dyn Net, _) = (remote, 0);
    loop {
        let (described, home) = remote.exchange(key, &Message::new(&Addressee::Home, &Describe)).await?;
        let holding = described.ok_or_else(Error::malformed)?.decode::<Describe>()?.found.holding;
        let Some(manifest) = holding.manifest().filter(|manifest| manifest.is_usable()) else {
            return Ok(vec![home]);
        };
        let survey = Message::new(&Addressee::Part(Basis::Given(Record(manifest.clone()))), &Survey);
        let names: Vec<_> = manifest.live().iter().map(|part| sub_key(key, part.slot)).collect();
        let asks: Vec<_> = names.iter().map(|name| remote.exchange(name, &survey)).collect();
        let (frames, mut nodes): (Vec<_>, Vec<_>) = try_join_all(asks).await?.into_iter().unzip();
        let replies = frames.into_iter().map(|frame| wire::decode::<PartReply<Surveyed>>(&frame?.0).ok());
        match replies.zip(manifest.live()).find(|(reply, _)| !matches!(reply, Some(Ok(_)))) {
            None => {
                nodes.push(home);
                nodes.sort_by_key(Arc::as_ptr);
                nodes.dedup_by_key(|node| Arc::as_ptr(node));
                return Ok(nodes);
            }
            Some((Some(Err(Refusal::Lost)), part))
                if net.find(key).await?.holding == Holding::Split(manifest.clone()) =>
            {
                return Err(split::lost(part));
            }
            Some(_) => net.back_off(attempt).await?,
        }
        attempt += 1;
    }
}
