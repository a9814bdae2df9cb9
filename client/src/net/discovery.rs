//! How a client reads the slot map, and which servers it believes.
//!
//! It keeps to the cluster that it first met, for as long as any node of that answers. Only then does it
//! go by what its seeds now name, as a client that had just started would.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rand::seq::SliceRandom;
use redis::Value;

use super::greeting::Proof;
use super::{Failure, Lane, Node, Payload, Router};
use crate::topology::{Address, Topology};
use crate::{Error, Result};

const REFRESH_PAUSE: Duration = Duration::from_millis(20);
const REFRESH_TIMEOUT: Duration = Duration::from_millis(500);

/// The addresses that the user gave.
pub struct Seeds {
    addresses: Vec<Address>,
    /// How long the servers in use may be silent before others can take their place.
    patience: Duration,
    /// Held while the map is read. It has the time since when the cluster has not been heard from.
    refreshing: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl Seeds {
    pub fn new(addresses: Vec<Address>, patience: Duration) -> Self {
        Self { addresses, patience, refreshing: Arc::default() }
    }
}

/// What is at an address.
enum Sighting {
    /// A node of a cluster, or a standalone primary.
    Serving(Topology),
    /// A standalone replica.
    Replica(Topology),
    Failed(Failure),
}

async fn ask(node: &Node, command: &redis::Cmd, deadline: Instant) -> Result<Value, Failure> {
    match node.send(Lane::Read, Payload::One(command), Instant::now(), deadline).await? {
        Value::ServerError(error) => Err(Failure::Fatal(node.refusal(&error))),
        reply => Ok(reply),
    }
}

fn slot_map(node: &Node, reply: &Value) -> Option<Topology> {
    Topology::from_slots(reply, &node.address.host).filter(|topology| topology.shards() > 0)
}

fn slots() -> redis::Cmd {
    redis::cmd("CLUSTER").arg("SLOTS").take()
}

async fn look_at(node: &Node, deadline: Instant) -> Sighting {
    let look = async {
        let hello = ask(node, &redis::cmd("HELLO"), deadline).await?;
        let hello: HashMap<String, Value> = redis::from_redis_value(hello).unwrap_or_default();
        let says = |field, text: &str| hello.get(field) == Some(&Value::BulkString(text.into()));
        if !says("mode", "cluster") {
            let alone = Topology::standalone(node.address.clone());
            return Ok(if says("role", "replica") {
                Sighting::Replica(alone)
            } else {
                Sighting::Serving(alone)
            });
        }
        let topology = slot_map(node, &ask(node, &slots(), deadline).await?);
        topology
            .map(Sighting::Serving)
            .ok_or_else(|| Failure::NotSent(format!("{} knows of no slots", node.address)))
    };
    look.await.unwrap_or_else(Sighting::Failed)
}

impl Router {
    fn seed_nodes(&self) -> Vec<Node> {
        let addresses = self.seeds.iter().flat_map(|seeds| &seeds.addresses);
        addresses.map(|address| Node::new(&self.dialer, vec![address.clone()], Proof::Seed)).collect()
    }

    /// Reads the first map: from the first seed that is a cluster's node or a primary, or else from a replica.
    pub async fn meet(&self, deadline: Instant) -> Result<()> {
        let (seeds, mut best, mut errors) = (self.seed_nodes(), None, Vec::new());
        for (index, seed) in seeds.iter().enumerate() {
            // The seeds after this one get their share of the time, and so does the caller, if it can go on.
            let shares = (seeds.len() - index) as u32 + u32::from(best.is_some());
            let now = Instant::now();
            match look_at(seed, now + deadline.saturating_duration_since(now) / shares).await {
                Sighting::Serving(topology) => {
                    best = Some(topology);
                    break;
                }
                Sighting::Replica(topology) => best = best.or(Some(topology)),
                Sighting::Failed(failure) => errors.push(Error::from(failure)),
            }
        }
        // A refusal that the user can mend says more than a seed that is down.
        let error = errors.into_iter().min_by_key(|error| matches!(error, Error::TryAgain(_)));
        let topology = best.ok_or_else(|| error.unwrap_or_else(|| Error::invalid("no URL was given")))?;
        self.set_topology(Arc::new(topology));
        Ok(())
    }

    /// Reads the slot map in the background, from `hint` if it answers.
    pub fn refresh_soon(self: &Arc<Self>, hint: Option<Arc<Node>>) {
        let Some(seeds) = &self.seeds else { return };
        let Ok(mut lost_since) = seeds.refreshing.clone().try_lock_owned() else { return };
        let (router, patience) = (self.clone(), seeds.patience);
        tokio::spawn(async move {
            let topology = match router.topology().is_cluster {
                true => router.find_cluster(hint, &mut lost_since, patience).await,
                false => router.find_primary(patience).await,
            };
            lost_since.take_if(|_| topology.is_some());
            router.set_topology(topology.map_or_else(|| router.topology(), Arc::new));
            tokio::time::sleep(REFRESH_PAUSE).await;
        });
    }

    async fn find_cluster(
        &self,
        hint: Option<Arc<Node>>,
        lost_since: &mut Option<Instant>,
        patience: Duration,
    ) -> Option<Topology> {
        let (ours, mut known, now) = (self.topology(), self.map.load().nodes.clone(), Instant::now());
        known.shuffle(&mut rand::rng());
        known.sort_by_cached_key(|node| node.is_shunned(now));
        known.iter().for_each(|node| node.has_answered.store(false, Relaxed));
        let mut is_any_silent = false;
        for node in hint.iter().chain(&known) {
            let deadline = Instant::now() + REFRESH_TIMEOUT;
            let reply = Self::send_to(node, Lane::Read, &slots(), deadline).await;
            is_any_silent |= Instant::now() >= deadline;
            let theirs = reply.ok().and_then(|reply| slot_map(node, &reply));
            if let Some(theirs) = theirs.filter(|theirs| ours.is_same_cluster(theirs)) {
                return Some(theirs);
            }
        }
        let (seeds, mut others, mut may_be_ours) = (self.seed_nodes(), Vec::new(), false);
        for seed in &seeds {
            match look_at(seed, Instant::now() + REFRESH_TIMEOUT).await {
                Sighting::Serving(theirs) if ours.is_same_cluster(&theirs) => return Some(theirs),
                Sighting::Serving(theirs) => others.push(theirs),
                Sighting::Replica(_) | Sighting::Failed(Failure::NobodyListens(_)) => {}
                Sighting::Failed(_) => may_be_ours = true,
            }
        }
        // A stranger on one seed's port must not win because the cluster is slow, frozen or restarting.
        if is_any_silent && known.iter().any(|node| node.has_answered.load(Relaxed)) {
            *lost_since = None;
            return None;
        }
        if is_any_silent && lost_since.get_or_insert(now).elapsed() < patience {
            return None;
        }
        let has_majority = |one: &Topology| {
            others.iter().filter(|other| *other == one || other.is_same_cluster(one)).count() * 2
                > seeds.len()
        };
        let is_only_cluster_left = |one: &&Topology| one.is_cluster && !may_be_ours;
        others.iter().find(|one| has_majority(one)).or(others.iter().find(is_only_cluster_left)).cloned()
    }

    /// For standalone servers: the one in use while it is a primary, and then the first seed that is.
    async fn find_primary(&self, patience: Duration) -> Option<Topology> {
        let in_use = self.map.load().nodes.first()?.clone();
        if let Sighting::Serving(topology) = look_at(&in_use, Instant::now() + patience).await {
            return Some(topology);
        }
        for seed in self.seed_nodes() {
            if let Sighting::Serving(topology) = look_at(&seed, Instant::now() + REFRESH_TIMEOUT).await {
                return Some(topology);
            }
        }
        None
    }
}
