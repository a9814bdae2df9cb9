//! The slot map, and the nodes that it names.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::abandoned::Abandoned;
use super::greeting::Proof;
use super::{Dialer, Failure, Peer, Seeds};
use crate::gate::Gate;
use crate::topology::{self, Address, Node, Topology};
use crate::wire::Reply;

/// A way from a relay to its own node that needs no connection.
pub trait Shortcut: Send + Sync {
    fn leads_to(&self, node: &Node) -> bool;

    /// Has the node run `command`. If it is [`Failure::NotSent`], it must go over a connection, where Redis
    /// redirects it, makes it wait or refuses it by its own rules.
    fn run(&self, command: redis::Cmd) -> BoxFuture<'static, Result<Reply, Failure>>;
}

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// A node that can answer a read, and one slot that it serves.
pub struct Reader {
    pub node: Arc<Peer>,
    pub slot: u16,
    pub is_replica: bool,
}

pub struct Map {
    pub topology: Arc<Topology>,
    /// In the order of `topology.nodes`.
    pub nodes: Vec<Arc<Peer>>,
    /// Primaries first.
    pub readers: Vec<Reader>,
    read_at: Instant,
}

/// A relay knows a node by its id and addresses, and a client by its address alone.
type NodeName = (String, Vec<Address>);

pub struct Router {
    pub(super) dialer: Arc<Dialer>,
    /// Where a client asks for the slot map. A relay has none: its server hands it the map.
    pub(super) seeds: Option<Seeds>,
    pub(super) map: ArcSwap<Map>,
    /// The map's topology, which new connections are checked against.
    cluster: Arc<ArcSwap<Topology>>,
    nodes: Mutex<HashMap<NodeName, Arc<Peer>>>,
    /// How a relay reaches its own node.
    pub(super) shortcut: Option<Box<dyn Shortcut>>,
    pub(super) gate: Gate,
    pub(super) abandoned: Abandoned,
}

impl Router {
    pub fn new(dialer: Dialer, seeds: Option<Seeds>, shortcut: Option<Box<dyn Shortcut>>) -> Arc<Self> {
        let map =
            Map { topology: Arc::default(), nodes: Vec::new(), readers: Vec::new(), read_at: Instant::now() };
        let (cluster, nodes, gate, abandoned) = Default::default();
        Arc::new(Self {
            dialer: Arc::new(dialer),
            seeds,
            shortcut,
            map: ArcSwap::from_pointee(map),
            cluster,
            nodes,
            gate,
            abandoned,
        })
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

    fn name(&self, node: &topology::Node) -> NodeName {
        match self.seeds {
            Some(_) => (String::new(), vec![node.address.clone()]),
            None => (node.id.clone(), node.peer_addresses.clone()),
        }
    }

    /// The connections to a node.
    pub fn node(&self, node: &topology::Node) -> Arc<Peer> {
        let open = |(id, addresses): &NodeName| {
            let proof = match self.seeds {
                Some(_) if self.cluster.load().is_cluster => Proof::MemberOf(self.cluster.clone()),
                Some(_) => Proof::Seed,
                None => Proof::Id(id.clone()),
            };
            Arc::new(Peer::new(&self.dialer, addresses.clone(), proof))
        };
        self.nodes.lock().entry(self.name(node)).or_insert_with_key(open).clone()
    }

    /// The nodes that a redirect from `from` may mean, with the likeliest last.
    ///
    /// A redirect gives the address for clients, which a relay may not be able to reach, and which may not
    /// even tell the nodes apart. So a relay looks it up, and tries each node that fits. A wrong one does
    /// nothing but redirect again.
    pub(super) fn meant_by(&self, mut to: Address, from: &Arc<Peer>) -> Vec<Arc<Peer>> {
        let map = self.map.load();
        if !map.topology.is_cluster {
            return Vec::new();
        }
        if self.seeds.is_some() {
            if to.host.is_empty() {
                to.host.clone_from(&from.address.host);
            }
            return vec![self.node(&topology::Node { address: to, ..Default::default() })];
        }
        let fits =
            |address: &Address| address.port == to.port && (to.host.is_empty() || address.host == to.host);
        let others = map.topology.nodes.iter().zip(&map.nodes).filter(|(_, node)| !Arc::ptr_eq(node, from));
        let mut meant: Vec<_> = others
            .clone()
            .filter(|(info, _)| fits(&info.address) || info.peer_addresses.iter().any(fits))
            .collect();
        if meant.is_empty() {
            meant.extend(others.filter(|(info, _)| info.primary.is_none() && !info.failed));
        }
        let now = Instant::now();
        meant
            .sort_by_cached_key(|(info, node)| (!info.failed, !node.is_shunned(now), info.primary.is_none()));
        meant.into_iter().map(|(_, node)| node.clone()).collect()
    }

    pub fn set_topology(&self, topology: Arc<Topology>) {
        let old = self.cluster.swap(topology.clone());
        let is_same = old.is_same_cluster(&topology) || (!old.is_cluster && !topology.is_cluster);
        let names: foldhash::HashSet<_> = topology.nodes.iter().map(|node| self.name(node)).collect();
        self.nodes.lock().retain(|name, _| is_same && names.contains(name));
        let nodes: Vec<_> = topology.nodes.iter().map(|node| self.node(node)).collect();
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
}
