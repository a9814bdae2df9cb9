//! The relay's connections for one database, and the requests that its callers share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hotsplit::Result;
use hotsplit::loading::Waiters;
use hotsplit::manifest::Manifest;
use hotsplit::net::{Failure, Lane, Merger, Payload, Remote, Router, peer, peer_message};
use hotsplit::split::{self, Gatherer};
use hotsplit::wire::{Answer, Call, Revoke, Takeover};
use hotsplit::{Error, topology};
use parking_lot::Mutex;
use redis::Value;

use super::replicas::Waits;
use super::settings;

const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// A key to revoke, and what this node says of its slots if it has just taken over that key's.
type Revocation = (Option<Bytes>, Option<Arc<Takeover>>);

/// What came of one attempt to revoke.
#[derive(Clone, Copy, PartialEq)]
enum Revoked {
    Yes,
    NotYet,
    NobodyListens,
}

pub struct Link {
    pub router: Arc<Router>,
    pub waits: Waits,
    pub load_waiters: Arc<Waiters>,
    gatherer: Gatherer,
    revokes: Arc<Merger<Revocation, Revoked>>,
}

fn net(router: &Arc<Router>, started: Instant) -> Remote {
    Remote::new(router.clone(), true, started, settings::timeout())
}

impl Link {
    pub fn new(router: Arc<Router>) -> Self {
        let (waits, gatherer, revokes) = Default::default();
        Self {
            load_waiters: Waiters::new(router.clone(), true, settings::timeout()),
            router,
            waits,
            gatherer,
            revokes,
        }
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
    pub async fn revoke(&self, holder: &topology::Node, key: Option<Bytes>, takeover: Option<Arc<Takeover>>) {
        let make_run = || {
            let (node, holder) = (self.router.node(holder), holder.id.clone());
            move |revocations: Vec<Revocation>, _| {
                let (node, count) = (node.clone(), revocations.len());
                let (keys, mut takeovers): (Vec<_>, Vec<_>) = revocations.into_iter().unzip();
                let revoke = Revoke { holder: holder.clone(), keys: keys.into_iter().flatten().collect() };
                let command = match takeovers.pop().flatten() {
                    Some(takeover) => peer_message(peer("REVOKE"), &(revoke, takeover)),
                    None => peer_message(peer("REVOKE"), &revoke),
                };
                async move { vec![Ok(send_revocation(&node, &command).await); count] }
            }
        };
        // A former owner can turn down a takeover's revocation for a while, and the others must not wait with it.
        let queue = [holder.id.as_bytes(), &[takeover.is_some().into()]].concat();
        loop {
            match self.revokes.submit(&queue, (key.clone(), takeover.clone()), Instant::now, make_run).await {
                Ok(Revoked::Yes) => return,
                // Its process has ended, and its copies with it. Had it come back, it would get no new ones.
                Ok(Revoked::NobodyListens) if holder.failed && takeover.is_some() => return,
                _ => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }
}

async fn send_revocation(node: &hotsplit::net::Node, command: &redis::Cmd) -> Revoked {
    let now = Instant::now();
    match node
        .send(Lane::Read, Payload::One(command), now, now + Duration::from_micros(settings::lease()))
        .await
    {
        Ok(Value::Okay) => Revoked::Yes,
        // The connection has shown that this is the node that was meant, and without the module it holds no copy.
        Ok(Value::ServerError(error)) if matches!(node.refusal(&error), Error::ModuleMissing(_)) => {
            Revoked::Yes
        }
        Err(Failure::NobodyListens(_)) => Revoked::NobodyListens,
        _ => Revoked::NotYet,
    }
}
