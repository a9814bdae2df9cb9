//! The slot map, and the nodes that it names.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use redis::Value;

use super::{Dialer, Gate, Lane, Node};
use crate::topology::{Address, Topology};
use crate::{Error, Result};

const REFRESH_PAUSE: Duration = Duration::from_millis(20);
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const REFRESH_TIMEOUT: Duration = Duration::from_millis(500);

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
            tokio::time::sleep(REFRESH_PAUSE).await;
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
}
