//! The relay of one database: its network, and the requests that its callers share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hotsplit_core::manifest::Manifest;
use hotsplit_core::merge::Merger;
use hotsplit_core::split::{Job, Run, Sharer, Sharing};
use hotsplit_core::topology::Node;
use hotsplit_core::wire::{Revoke, Takeover};
use hotsplit_core::{Error, ErrorExt, Result};

use crate::ports::{Network, Revoked};

const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// A key to revoke, and what this node says of its slots if it has just taken over that key's.
type ToRevoke = (Option<Bytes>, Option<Arc<Takeover>>);

pub struct Relay {
    pub network: Arc<dyn Network>,
    calls: Sharer,
    revokes: Arc<Merger<ToRevoke, Revoked>>,
}

impl Relay {
    pub fn new(network: Arc<dyn Network>) -> Self {
        Self { network, calls: Sharer::default(), revokes: Arc::default() }
    }

    /// Makes a call, in one request with the concurrent reads or writes that it can share one with.
    /// `known` and `near` are as in [`Job`].
    pub async fn call<C: Run>(
        &self,
        key: Bytes,
        call: C,
        known: Option<Arc<Manifest>>,
        near: Option<u16>,
    ) -> Result<C::Reply> {
        if call.sharing() == Sharing::Alone {
            return Box::pin(call.run(&mut Job::new(&*self.network.net(None), &key, known, near))).await;
        }
        let make_run = || {
            let (network, key) = (self.network.clone(), key.clone());
            move |call: C, known, started| {
                let (net, key) = (network.net(Some(started)), key.clone());
                async move { call.run(&mut Job::new(&*net, &key, known, near)).await }
            }
        };
        let is_write = call.effect().is_write();
        // The task that made the shared request has panicked, at some unknown point.
        let is_cut_short = |error: &Error| is_write && *error == Error::runtime_stopped();
        self.calls
            .submit(&key, call, known, make_run)
            .await
            .map_err(|error| if is_cut_short(&error) { Error::bug() } else { error })
    }

    /// For a write whose reply must wait until that many of this node's replicas have it.
    pub async fn confirm(&self, me: &Node, wanted: u32, patience: Duration) -> Result<()> {
        match self.network.count_replicas(me, wanted, patience).await? {
            count if count >= wanted => Ok(()),
            count => {
                Err(Error::Unknown(format!("only {count} of {wanted} replicas confirmed the write in time")))
            }
        }
    }

    /// Returns when the holder has dropped its copies of `key`. It may never return: the caller stops
    /// waiting when the lease ends.
    pub async fn revoke(&self, holder: &Node, key: Option<Bytes>, takeover: Option<Arc<Takeover>>) {
        let make_run = || {
            let (network, holder) = (self.network.clone(), holder.clone());
            move |all: Vec<ToRevoke>, _| {
                let (count, takeover) = (all.len(), all.last().and_then(|last| last.1.as_deref().cloned()));
                let keys = all.into_iter().filter_map(|(key, _)| key).collect();
                let revoked = network.revoke(&holder, &Revoke { holder: holder.id.clone(), keys, takeover });
                async move { vec![Ok(revoked.await); count] }
            }
        };
        // A former owner can turn down a takeover's revocation for a while, and the others must not wait with it.
        let label = [holder.id.as_bytes(), &[takeover.is_some().into()]].concat();
        loop {
            match self.revokes.submit(&label, (key.clone(), takeover.clone()), Instant::now, make_run).await {
                Ok(Revoked::Yes) => return,
                // The holder is marked as failed, and its process has ended, and its copies with it. If it has
                // started again meanwhile, it has no new ones, since no node grants a failed one a lease.
                Ok(Revoked::NobodyListens) if holder.failed && takeover.is_some() => return,
                _ => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }
}
