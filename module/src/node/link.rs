//! The relay's connections for one database, and the requests that its callers share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hotsplit::manifest::Manifest;
use hotsplit::net::{Lane, Merger, Remote, Router, explain_to_operator, peer};
use hotsplit::split::{self, Gatherer};
use hotsplit::topology::Address;
use hotsplit::wire::{self, Answer, Call, Revoke};
use hotsplit::{Error, Result};
use parking_lot::Mutex;
use redis::Value;

use super::settings;
use crate::lease::NodeId;

const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub struct Link {
    pub router: Arc<Router>,
    gatherer: Gatherer,
    revokes: Arc<Merger<Bytes, ()>>,
    waits: Arc<Merger<(), ()>>,
}

fn net(router: &Arc<Router>, started: Instant) -> Remote {
    Remote::new(router.clone(), true, started, settings::timeout())
}

impl Link {
    pub fn new(router: Arc<Router>) -> Self {
        Self { router, gatherer: Gatherer::default(), revokes: Arc::default(), waits: Arc::default() }
    }

    pub fn net(&self) -> Remote {
        net(&self.router, Instant::now())
    }

    /// Makes a call that [is a gather](Call::is_gather). `known` was read during that call.
    pub async fn gather(&self, key: Bytes, call: Call, known: Option<Arc<Manifest>>) -> Result<Answer> {
        let make_run = || {
            // The manifest is for this caller's own request: it may predate those who come later. That
            // request is the first to be made, as the relay is one thread.
            let (router, key, known) = (self.router.clone(), key.clone(), Mutex::new(known));
            move |call, started| {
                let net = net(&router, started);
                let (key, mut known) = (key.clone(), known.lock().take());
                async move { split::run(&net, &key, &mut known, &call, None).await }
            }
        };
        self.gatherer.read(&key, call, make_run).await.map(Arc::unwrap_or_clone)
    }

    /// Returns when the holder has dropped its copies of `key`. It may never return: the caller stops
    /// waiting when the lease ends.
    pub async fn revoke(&self, holder: &NodeId, address: &Address, key: Bytes) {
        let make_run = || {
            let (node, holder) = (self.router.node(address), holder.clone());
            move |keys: Vec<Bytes>, _| {
                let (node, count) = (node.clone(), keys.len());
                let mut command = peer("REVOKE");
                command.arg(wire::encode(&Revoke { holder: holder.to_string(), keys }));
                let deadline = Instant::now() + Duration::from_micros(settings::lease());
                async move { vec![Router::send_to(&node, Lane::Read, &command, deadline).await.map(drop); count] }
            }
        };
        // A node without the module holds no copy.
        while !matches!(
            self.revokes.submit(holder.as_bytes(), key.clone(), Instant::now, make_run).await,
            Ok(()) | Err(Error::ModuleMissing(_))
        ) {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns when that many replicas of the node at `address` have all that it has written so far.
    pub async fn await_replicas(&self, address: &Address, replicas: u32) -> Result<()> {
        let make_run = || {
            let node = self.router.node(address);
            move |callers: Vec<()>, started: Instant| {
                let (node, deadline) = (node.clone(), started + settings::timeout() * 3 / 4);
                async move {
                    let mut wait = redis::cmd("WAIT");
                    wait.arg(replicas)
                        .arg(deadline.saturating_duration_since(Instant::now()).as_millis().max(1) as u64);
                    let outcome = match node
                        .send(
                            Lane::Wait,
                            Some(&peer("MARK")),
                            &wait,
                            Instant::now(),
                            deadline + settings::timeout() / 8,
                        )
                        .await
                    {
                        Ok(Value::Int(count)) if count >= replicas.into() => Ok(()),
                        Ok(Value::Int(count)) => Err(Error::Unknown(format!(
                            "only {count} of {replicas} replicas confirmed the write in time"
                        ))),
                        Ok(Value::ServerError(error)) => {
                            Err(Error::from_reply(error.code(), error.details().unwrap_or_default()))
                        }
                        Err(hotsplit::net::Failure::Fatal(error)) => Err(error),
                        _ => Err(Error::Unknown("the replicas did not confirm the write".into())),
                    };
                    vec![outcome.map_err(|error| explain_to_operator(error).after_write()); callers.len()]
                }
            }
        };
        self.waits.submit(&replicas.to_le_bytes(), (), Instant::now, make_run).await
    }
}
