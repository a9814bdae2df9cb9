//! The relay's real connections, for one database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hotsplit_core::loading::{Loading, Waiters};
use hotsplit_core::split::Net;
use hotsplit_core::topology::{Node, Topology};
use hotsplit_core::transport::{
    Failure, Lane, Payload, Remote, Router, explain_to_operator, peer_command, peer_message,
};
use hotsplit_core::wire::Revoke;
use hotsplit_core::{Error, Result};
use redis::Value;

use super::api::Context;
use super::replicas::Waits;
use super::shortcut::ToOwnNode;
use super::{settings, sign_in};
use crate::ports::{Identity, Network, Revoked};

const GREETING_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Connections {
    router: Arc<Router>,
    waits: Waits,
    load_waiters: Arc<Waiters>,
}

impl Connections {
    pub fn new(context: &Context, db: usize) -> Result<Self> {
        let shortcut = context.node_id().map(|id| Box::new(ToOwnNode(id)) as _);
        let router = Router::new(sign_in::dialer(context, db)?, None, shortcut);
        Ok(Self {
            load_waiters: Waiters::new(router.clone(), settings::timeout()),
            router,
            waits: Waits::default(),
        })
    }

    fn remote(&self, started: Option<Instant>) -> Remote {
        Remote::new(self.router.clone(), started.unwrap_or_else(Instant::now), settings::timeout())
    }
}

impl Network for Connections {
    fn set_topology(&self, topology: Arc<Topology>) {
        self.router.set_topology(topology);
    }

    fn net(&self, started: Option<Instant>) -> Box<dyn Net> {
        Box::new(self.remote(started))
    }

    fn revoke(&self, holder: &Node, message: &Revoke) -> BoxFuture<'static, Revoked> {
        let (peer, command) = (self.router.node(holder), peer_message(peer_command("REVOKE"), message));
        Box::pin(async move {
            let now = Instant::now();
            match peer
                .send(Lane::Read, Payload::One(&command), now, now + Duration::from_micros(settings::lease()))
                .await
            {
                Ok(Value::Okay) => Revoked::Yes,
                // The connection has shown that this is the node that was meant, and without the module it holds no copy.
                Ok(Value::ServerError(error)) if matches!(peer.refusal(&error), Error::ModuleMissing(_)) => {
                    Revoked::Yes
                }
                Err(Failure::NobodyListens(_)) => Revoked::NobodyListens,
                _ => Revoked::NotYet,
            }
        })
    }

    fn count_replicas<'a>(
        &'a self,
        node: &Node,
        wanted: u32,
        patience: Duration,
    ) -> BoxFuture<'a, Result<u32>> {
        let peer = self.router.node(node);
        async move { self.waits.count(&peer, wanted, patience).await }.boxed()
    }

    fn wait<'a>(&'a self, key: &'a [u8], wanted: u32, timeout: Duration) -> BoxFuture<'a, Result<u32>> {
        async move { self.waits.for_key(&self.remote(None), key, wanted, timeout).await }.boxed()
    }

    fn await_load<'a>(
        &'a self,
        key: &'a [u8],
        turn: Duration,
        patience: Duration,
    ) -> BoxFuture<'a, Result<Option<Loading>>> {
        self.load_waiters.wait(key, turn, Instant::now() + patience).boxed()
    }

    fn greet(&self, node: &Node) -> BoxFuture<'static, Result<Identity>> {
        let (peer, deadline) = (self.router.node(node), Instant::now() + GREETING_TIMEOUT);
        Box::pin(async move {
            let hello = Router::send_to(&peer, Lane::Read, &peer_command("HELLO"), deadline).await;
            Ok(redis::from_redis_value(hello.map_err(explain_to_operator)?)?)
        })
    }
}
