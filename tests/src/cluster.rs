//! A local cluster.

use std::ops::{Index, IndexMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use hotsplit::placement::{SLOTS, slot};
use hotsplit_core::topology::Topology;
use redis::{ClientTlsConfig, IntoConnectionInfo, TlsCertificates};

use crate::proxy::Tap;
use crate::server::free_port;
use crate::{Cli, Server, eventually};

#[derive(Clone)]
pub struct Spec {
    /// 0 for a standalone server.
    pub shards: usize,
    /// For each shard.
    pub replicas: usize,
    /// More lines for every server's configuration.
    pub config: String,
    pub has_module: bool,
    /// Another build than [`module`](crate::server::module). A restart takes up a change.
    pub module: Option<PathBuf>,
    pub node_timeout_ms: u64,
    pub password: Option<String>,
    /// A folder with `ca.crt`, `node.crt` and `node.key`.
    pub tls: Option<PathBuf>,
    /// Puts a proxy before each node.
    pub tap: Option<Arc<Tap>>,
    /// Consecutive ports from this one, in place of free ones.
    pub first_port: Option<u16>,
    /// Puts a proxy before each node's end of the cluster bus.
    pub has_bus_proxies: bool,
    /// Gives all nodes the same ports, each on a loopback address of its own, as containers have. The
    /// methods that tell nodes apart by their ports are then of no use.
    pub has_own_hosts: bool,
}

impl Default for Spec {
    fn default() -> Self {
        let (password, tls, tap, first_port) = Default::default();
        Self {
            shards: 3,
            replicas: 0,
            config: String::new(),
            has_module: true,
            module: None,
            node_timeout_ms: 30_000,
            password,
            tls,
            tap,
            first_port,
            has_bus_proxies: false,
            has_own_hosts: false,
        }
    }
}

impl Spec {
    pub fn start(self) -> Cluster {
        Cluster::start(self)
    }

    pub fn certificates(&self) -> Option<TlsCertificates> {
        let read = |name| std::fs::read(self.tls.as_ref()?.join(name)).ok();
        let identity = ClientTlsConfig { client_cert: read("node.crt")?, client_key: read("node.key")? };
        Some(TlsCertificates { client_tls: Some(identity), root_cert: read("ca.crt") })
    }

    pub fn client_options(&self) -> hotsplit::Options {
        self.certificates().into_iter().fold(hotsplit::Options::default(), hotsplit::Options::tls)
    }
}

/// At the start, node `i` is the primary of shard `i`, and node `shards + i` its first replica.
pub struct Cluster {
    pub nodes: Vec<Server>,
    pub spec: Spec,
}

fn greet<'a>(node: &Server, others: impl Iterator<Item = &'a Server>) {
    let others = others.filter(|other| other.url() != node.url());
    node.cli().pipeline(others.map(|other| {
        format!("CLUSTER MEET {} {} {}", other.host, other.announced_port(), other.announced_bus_port())
    }));
}

impl Cluster {
    pub fn new(shards: usize, replicas: usize) -> Self {
        Spec { shards, replicas, ..Spec::default() }.start()
    }

    fn start(spec: Spec) -> Self {
        let (shards, count) = (spec.shards, spec.shards * (1 + spec.replicas));
        let port = |index| spec.first_port.map_or_else(free_port, |first| first + index as u16);
        let shared_ports = spec.has_own_hosts.then(|| (free_port(), free_port()));
        let start = |index| {
            let mut node = Server::prepare(spec.clone(), port(index));
            if let Some((port, bus_port)) = shared_ports {
                (node.host, node.port, node.bus_port) = (format!("127.0.0.{}", 10 + index), port, bus_port);
            }
            node.restart();
            node
        };
        let nodes: Vec<_> = (0..count).map(start).collect();
        let cluster = Self { nodes, spec };
        for shard in 0..shards {
            let edge = |shard| shard * usize::from(SLOTS) / shards;
            cluster[shard].ok(&format!("CLUSTER SET-CONFIG-EPOCH {}", shard + 1));
            cluster[shard].ok(&format!("CLUSTER ADDSLOTSRANGE {} {}", edge(shard), edge(shard + 1) - 1));
        }
        (0..count).for_each(|index| cluster.introduce(index));
        (shards..count).for_each(|index| cluster.replicate(index, index % shards));
        cluster.settle();
        cluster
    }

    /// Has the node meet all before it, which is quicker than gossip.
    pub(crate) fn introduce(&self, index: usize) {
        greet(&self[index], self.nodes[..index].iter().filter(|other| !other.is_killed()));
    }

    pub(crate) fn replicate(&self, replica: usize, primary: usize) {
        let command = format!("CLUSTER REPLICATE {}", self[primary].id());
        eventually("the replica knows its primary", || self[replica].say(&command) == "OK");
    }

    pub fn running(&self) -> impl Iterator<Item = &Server> + Clone {
        self.nodes.iter().filter(|node| !node.is_killed())
    }

    /// Waits until all nodes agree on the slots and roles, replicas are in sync, and leases are granted everywhere.
    pub fn settle(&self) {
        let roles = |node: &Server| {
            let text = node.cli().text("CLUSTER NODES").replace("myself,", "");
            let line = |line: &str| {
                let fields: Vec<_> = line.split(' ').collect();
                [&[fields[0], fields[2], fields[3]], &fields[8..]].concat().join(" ")
            };
            let lines =
                text.lines().filter(|line| !line.contains("fail") || line.contains("fail?")).map(line);
            lines.collect::<std::collections::BTreeSet<_>>()
        };
        let mut greeted_at = Instant::now();
        eventually("the nodes agree", || {
            let views: Vec<_> = self.running().map(roles).collect();
            // Gossip carries no slots, and can keep two nodes from pinging each other for minutes.
            if greeted_at.elapsed() > crate::ms(2000) && views.iter().any(|view| *view != views[0]) {
                self.running().for_each(|node| greet(node, self.running()));
                greeted_at = Instant::now();
            }
            let is_ready = |node: &Server| {
                node.cli().text("CLUSTER INFO").contains("cluster_state:ok")
                    && node.info("replication", "master_link_status") != "down"
            };
            views.iter().all(|view| *view == views[0] && view.len() == views.len())
                && self.running().all(is_ready)
        });
        for node in self.running().filter(|node| node.spec.has_module) {
            let polls = node.calls("cluster|nodes");
            eventually("the module has seen the slot map", || {
                node.calls("cluster|nodes") > polls && node.stat("unsteady_slots") == 0
            });
        }
    }

    /// A connection that follows redirects.
    pub fn cli(&self) -> Cli {
        let first = self.running().next().unwrap();
        Cli::new(
            self.running().map(|node| node.port).collect(),
            first.url().into_connection_info().unwrap(),
            self.spec.certificates(),
            true,
        )
    }

    pub fn urls(&self) -> Vec<String> {
        self.running().map(Server::url).collect()
    }

    pub fn client(&self) -> hotsplit::blocking::Client {
        hotsplit::blocking::Client::connect_with(self.urls(), self.spec.client_options()).unwrap()
    }

    pub async fn async_client(&self) -> hotsplit::Client {
        hotsplit::Client::connect_with(self.urls(), self.spec.client_options()).await.unwrap()
    }

    pub fn topology(&self) -> Topology {
        Topology::from_slots(&self.cli().run(&["CLUSTER", "SLOTS"]), "127.0.0.1").unwrap()
    }

    /// The index of the node that owns a slot.
    pub fn owner_of_slot(&self, slot: u16) -> usize {
        let port = self.topology().owner(slot).unwrap().address.port;
        self.nodes.iter().position(|node| node.announced_port() == port).unwrap()
    }

    /// The index of the node that holds a key or sub-key.
    pub fn owner(&self, name: &str) -> usize {
        self.owner_of_slot(slot(name.as_bytes()))
    }

    pub fn primaries(&self) -> Vec<usize> {
        let topology = self.topology();
        let owns = |node: &Server| {
            topology
                .ranges()
                .iter()
                .any(|range| topology.nodes[range.2].address.port == node.announced_port())
        };
        (0..self.nodes.len()).filter(|&index| owns(&self[index])).collect()
    }

    pub fn replica_of(&self, primary: usize) -> usize {
        let port = self[primary].announced_port().to_string();
        self.nodes
            .iter()
            .position(|node| !node.is_killed() && node.info("replication", "master_port") == port)
            .expect("it has a replica")
    }

    /// Reads the key through each of its sub-keys until every shard has a copy. Returns the sub-keys.
    pub fn warm(&self, key: &str) -> Vec<String> {
        let (mut cli, sub_keys) = (self.cli(), self.cli().sub_keys(key));
        for sub_key in &sub_keys {
            let node = &self[self.owner(sub_key)];
            let hits = node.stat("hits");
            eventually("a copy serves the read", || {
                !cli.say(&format!("HOTSPLIT.GET {sub_key}")).is_empty() && node.stat("hits") > hits
            });
        }
        sub_keys.iter().for_each(|sub_key| drop(cli.say(&format!("HOTSPLIT.GET {sub_key}"))));
        sub_keys
    }

    /// The sum over all nodes of a counter of `INFO hotsplit`.
    pub fn stat(&self, name: &str) -> u64 {
        self.running().filter(|node| node.spec.has_module).map(|node| node.stat(name)).sum()
    }

    /// Every key on every primary.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self
            .primaries()
            .iter()
            .flat_map(|&node| self[node].cli().query::<Vec<String>>("KEYS *"))
            .collect();
        keys.sort();
        keys
    }

    pub fn everywhere(&self, line: &str) {
        self.running().for_each(|node| node.ok(line));
    }
}

impl Index<usize> for Cluster {
    type Output = Server;

    fn index(&self, index: usize) -> &Server {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Server {
        &mut self.nodes[index]
    }
}
