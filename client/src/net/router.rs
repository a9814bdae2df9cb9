//! Sends a command to the owner of its slot, through redirects and failovers.
//!
//! The cluster client of redis-rs resends any command after an I/O error, which would count an
//! increment twice. This one resends only what cannot have run, or may run again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use redis::{Cmd, Value};

use super::{Dialer, Failure, Gate, Lane, Node};
use crate::topology::{Address, Topology};
use crate::{Error, Result};

/// How long a call keeps trying a node that refuses, before it reports that.
const PATIENCE: Duration = Duration::from_millis(300);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const REFRESH_TIMEOUT: Duration = Duration::from_millis(500);
const SHUN_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Route {
    pub slot: u16,
    pub lane: Lane,
    pub is_write: bool,
    pub may_resend: bool,
}

/// A node that can answer a read, and one slot that it serves.
pub struct Reader {
    pub node: Arc<Node>,
    pub slot: u16,
    pub is_replica: bool,
}

pub struct Map {
    pub topology: Arc<Topology>,
    /// In the order of `topology.nodes`.
    pub nodes: Vec<Arc<Node>>,
    /// Primaries first.
    pub readers: Vec<Reader>,
    read_at: Instant,
}

pub struct Router {
    dialer: Dialer,
    /// Where to ask for the slot map. A relay has none: its server hands it the map.
    seeds: Vec<Address>,
    map: ArcSwap<Map>,
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
    refreshing: Arc<tokio::sync::Mutex<()>>,
    pub(super) gate: Gate,
}

impl Router {
    pub fn new(dialer: Dialer, seeds: Vec<Address>) -> Arc<Self> {
        let map =
            Map { topology: Arc::default(), nodes: Vec::new(), readers: Vec::new(), read_at: Instant::now() };
        let (nodes, refreshing, gate) = Default::default();
        Arc::new(Self { dialer, seeds, map: ArcSwap::from_pointee(map), nodes, refreshing, gate })
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.map.load().topology.clone()
    }

    /// The present map. Starts to read a new one if it is old: a new shard causes no redirect.
    pub fn map(self: &Arc<Self>, now: Instant) -> arc_swap::Guard<Arc<Map>> {
        let map = self.map.load();
        if now.saturating_duration_since(map.read_at) > REFRESH_INTERVAL {
            self.refresh_soon(None);
        }
        map
    }

    pub fn node(&self, address: &Address) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        nodes
            .entry(address.clone())
            .or_insert_with(|| Arc::new(Node::new(&self.dialer, address.clone())))
            .clone()
    }

    pub fn set_topology(&self, topology: Arc<Topology>) {
        let nodes: Vec<_> = topology.nodes.iter().map(|node| self.node(&node.address)).collect();
        self.nodes.lock().retain(|address, _| topology.nodes.iter().any(|node| node.address == *address));
        let mut readers = Vec::new();
        for (info, node) in topology.nodes.iter().zip(&nodes) {
            let primary = info.primary.as_ref().unwrap_or(&info.id);
            if let Some(&(slot, ..)) =
                topology.ranges().iter().find(|range| topology.nodes[range.2].id == *primary)
            {
                readers.push(Reader { node: node.clone(), slot, is_replica: info.primary.is_some() });
            }
        }
        readers.sort_by_key(|reader| reader.is_replica);
        self.map.store(Arc::new(Map { topology, nodes, readers, read_at: Instant::now() }));
    }

    /// Reads the slot map in the background, from `hint` if it answers.
    pub fn refresh_soon(self: &Arc<Self>, hint: Option<Address>) {
        if self.seeds.is_empty() || !self.map.load().topology.is_cluster {
            return;
        }
        let Ok(alone) = self.refreshing.clone().try_lock_owned() else { return };
        let router = self.clone();
        tokio::spawn(async move {
            let _ = router.refresh(hint, REFRESH_TIMEOUT).await;
            tokio::time::sleep(RETRY_PAUSE).await;
            drop(alone);
        });
    }

    /// Reads the slot map from the first node that answers within `timeout`.
    pub async fn refresh(&self, hint: Option<Address>, timeout: Duration) -> Result<()> {
        let mut known = self.map.load().nodes.clone();
        known.shuffle(&mut rand::rng());
        let now = Instant::now();
        known.sort_by_cached_key(|node| node.is_shunned(now));
        let known = known.iter().map(|node| node.address.clone());
        let mut outcome = Err(Error::invalid("no URL was given"));
        for address in hint.into_iter().chain(known).chain(self.seeds.iter().cloned()).collect::<Vec<_>>() {
            outcome = self.read_topology(address, Instant::now() + timeout).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map(|topology| self.set_topology(Arc::new(topology)))
    }

    async fn read_topology(&self, address: Address, deadline: Instant) -> Result<Topology> {
        let node = self.node(&address);
        let mut slots = redis::cmd("CLUSTER");
        match Self::send_to(&node, Lane::Read, slots.arg("SLOTS"), deadline).await {
            Ok(reply) => Topology::from_slots(&reply, &address.host)
                .filter(|topology| topology.shards() > 0)
                .ok_or_else(|| Error::TryAgain(format!("{address} knows of no slots"))),
            Err(Error::Invalid(cause)) if cause.contains("cluster support disabled") => {
                Ok(Topology::standalone(address))
            }
            // A user who may not run CLUSTER SLOTS has no use for it on a standalone server.
            Err(denied @ Error::NoPerm(_)) => {
                let hello = Self::send_to(&node, Lane::Read, &redis::cmd("HELLO"), deadline).await?;
                let hello: HashMap<String, Value> = redis::from_redis_value(hello)?;
                let is_standalone = hello.get("mode") == Some(&Value::BulkString(b"standalone".into()));
                if is_standalone { Ok(Topology::standalone(address)) } else { Err(denied) }
            }
            Err(error) => Err(error),
        }
    }

    /// One attempt, on one node, of a command that changes nothing.
    pub async fn send_to(node: &Node, lane: Lane, command: &Cmd, deadline: Instant) -> Result<Value> {
        match node.send(lane, None, command, deadline).await {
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
        let mut redirect: Option<(Arc<Node>, bool)> = None;
        let (mut may_have_run, mut troubled_since, mut redirects) = (false, None, 0);
        loop {
            let (node, is_asking) = match redirect.take() {
                Some(target) => target,
                None => (self.owner(route.slot)?, false),
            };
            let asking = is_asking.then(|| redis::cmd("ASKING"));
            let (error, ran) = match node.send(route.lane, asking.as_ref(), command, deadline).await {
                Ok(Value::ServerError(error)) => match (error.code(), error.details().unwrap_or_default()) {
                    (code @ ("MOVED" | "ASK"), detail) => {
                        let target =
                            detail.split_once(' ').and_then(|(_, to)| Address::parse(to, &node.address.host));
                        if code == "MOVED" {
                            self.refresh_soon(target.clone());
                        }
                        redirect = target.map(|target| (self.node(&target), code == "ASK"));
                        redirects += 1;
                        if redirects <= 3 {
                            continue;
                        }
                        (
                            Error::TryAgain(format!("the nodes disagree on who owns slot {}", route.slot)),
                            false,
                        )
                    }
                    // Redis sends these two also to a blocked caller whose write stands.
                    (code @ ("CLUSTERDOWN" | "UNBLOCKED"), detail) => {
                        (Error::TryAgain(format!("{} says {code} {detail}", node.address)), true)
                    }
                    (code @ ("LOADING" | "MASTERDOWN" | "READONLY"), detail) => {
                        (Error::TryAgain(format!("{} says {code} {detail}", node.address)), false)
                    }
                    ("UNKNOWN", detail) => (Error::TryAgain(detail.into()), true),
                    _ => match refusal(&node, &error) {
                        error @ Error::TryAgain(_) => (error, false),
                        error if may_have_run => return Err(error.after_write()),
                        error => return Err(error),
                    },
                },
                Ok(reply) => return Ok((reply, may_have_run)),
                Err(Failure::Fatal(error)) => {
                    return Err(if may_have_run { error.after_write() } else { error });
                }
                Err(Failure::NotSent(cause)) => {
                    node.shun(SHUN_AFTER_FAILURE);
                    (Error::TryAgain(cause), false)
                }
                Err(Failure::NoReply(cause)) => {
                    node.shun(SHUN_AFTER_FAILURE);
                    (Error::TryAgain(cause), true)
                }
            };
            self.refresh_soon(None);
            may_have_run |= ran && route.is_write;
            let now = Instant::now();
            let give_up_at = deadline.min(*troubled_since.get_or_insert(now) + PATIENCE);
            if (may_have_run && !route.may_resend) || now + RETRY_PAUSE >= give_up_at {
                return Err(if may_have_run { error.after_write() } else { error });
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn owner(self: &Arc<Self>, slot: u16) -> Result<Arc<Node>> {
        let map = self.map(Instant::now());
        // Any node knows better than this map who has a slot that it shows as free.
        let index = map.topology.owner_index(slot).unwrap_or(0);
        map.nodes.get(index).cloned().ok_or_else(|| Error::TryAgain("no node is known yet".into()))
    }
}

fn refusal(node: &Node, error: &redis::ServerError) -> Error {
    let detail = error.details().unwrap_or_default();
    if error.code() == "ERR" && detail.starts_with("unknown command 'HOTSPLIT.") {
        return Error::ModuleMissing(node.address.to_string());
    }
    Error::from_reply(error.code(), detail)
}
