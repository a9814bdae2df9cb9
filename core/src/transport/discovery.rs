//! How a client reads the slot map, and which servers it believes.
//!
//! It keeps to the cluster that it first met, for as long as any node of that answers. Only then does it
//! go by what its seeds now name, as a client that had just started would.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::join_all;
use rand::seq::SliceRandom;
use redis::Value;

use super::greeting::Proof;
use super::seeds::{REFRESH_TIMEOUT, Seeds};
use super::{Failure, Lane, Payload, Peer, Router, runtime_tag};
use crate::topology::{Address, Topology};
use crate::{Error, ErrorExt, Result};

const REFRESH_PAUSE: Duration = Duration::from_millis(20);
/// In a cluster this small, a failover or a new replica can leave only one node that the client knows.
const FEW_NODES: usize = 3;

/// Marks a runtime as reading the map, until it is dropped.
struct Reading(Arc<Router>, u64);

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.seeds.iter().for_each(|seeds| seeds.readers.lock().retain(|runtime| *runtime != self.1));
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

impl Sighting {
    fn serving(&self) -> Option<&Topology> {
        if let Self::Serving(topology) = self { Some(topology) } else { None }
    }
}

async fn ask(node: &Peer, command: &redis::Cmd, deadline: Instant) -> Result<Value, Failure> {
    match node.send(Lane::Read, Payload::One(command), Instant::now(), deadline).await? {
        Value::ServerError(error) => Err(Failure::Fatal(node.refusal(&error))),
        reply => Ok(reply),
    }
}

fn slot_map(node: &Peer, reply: &Value) -> Option<Topology> {
    Topology::from_slots(reply, &node.address.host).filter(|topology| topology.shards() > 0)
}

fn slots() -> redis::Cmd {
    redis::cmd("CLUSTER").arg("SLOTS").take()
}

async fn look_at(node: &Peer, deadline: Instant) -> Sighting {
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
    /// A connection to whichever server is at this address, with no check of its cluster.
    fn unproven(&self, address: &Address) -> Peer {
        Peer::new(&self.dialer, vec![address.clone()], Proof::Seed)
    }

    async fn glance_at(&self, address: &Address) -> Sighting {
        look_at(&self.unproven(address), Instant::now() + REFRESH_TIMEOUT).await
    }

    /// Reads the first map: from the first seed that is a cluster's node or a primary, or else from a replica.
    pub async fn meet(&self, deadline: Instant) -> Result<()> {
        let seeds = self.seeds.as_ref().map_or(&[][..], |seeds| &seeds.addresses);
        let (mut best, mut errors) = (None, Vec::new());
        for (index, seed) in seeds.iter().enumerate() {
            // The seeds after this one get their share of the time, and so does the caller, if it can go on.
            let shares = (seeds.len() - index) as u32 + u32::from(best.is_some());
            let now = Instant::now();
            match look_at(&self.unproven(seed), now + deadline.saturating_duration_since(now) / shares).await
            {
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
    pub fn refresh_soon(self: &Arc<Self>, hint: Option<Arc<Peer>>) {
        let (Some(seeds), runtime) = (&self.seeds, runtime_tag()) else { return };
        let mut readers = seeds.readers.lock();
        if readers.contains(&runtime) {
            return;
        }
        readers.push(runtime);
        drop(readers);
        let reading = Reading(self.clone(), runtime);
        tokio::spawn(async move {
            reading.0.refresh(hint).await;
            tokio::time::sleep(REFRESH_PAUSE).await;
            drop(reading);
        });
    }

    async fn refresh(&self, hint: Option<Arc<Peer>>) {
        let (Some(seeds), ours) = (&self.seeds, self.topology()) else { return };
        let found = match ours.is_cluster {
            true => self.find_cluster(seeds, &ours, hint).await,
            false => self.find_primary(seeds).await,
        };
        seeds.lost.lock().take_if(|_| found.is_some());
        // If this runtime has stood still meanwhile, another may have read a newer map.
        if Arc::ptr_eq(&ours, &self.topology()) {
            self.set_topology(found.map_or(ours, Arc::new));
        }
    }

    async fn find_cluster(
        &self,
        seeds: &Seeds,
        ours: &Topology,
        hint: Option<Arc<Peer>>,
    ) -> Option<Topology> {
        let (mut known, now) = (self.map.load().nodes.clone(), Instant::now());
        known.shuffle(&mut rand::rng());
        known.sort_by_cached_key(|node| node.is_shunned(now));
        for node in hint.iter().chain(&known) {
            let Ok(reply) = Self::send_to(node, Lane::Read, &slots(), Instant::now() + REFRESH_TIMEOUT).await
            else {
                continue;
            };
            match slot_map(node, &reply).filter(|theirs| ours.is_same_cluster(theirs)) {
                Some(theirs) => return Some(theirs),
                None => node.disconnect(),
            }
        }
        let has_lost = seeds.has_lost(&known);
        let addresses = seeds.addresses.iter().chain(known.iter().map(|node| &node.address));
        let glances: Vec<_> = addresses.map(|address| self.glance_at(address)).collect();
        let seen = join_all(glances).await;
        let (at_seeds, at_known) = seen.split_at(seeds.addresses.len());
        let is_in_doubt = |seen: &Sighting| matches!(seen, Sighting::Failed(failure) if !matches!(failure, Failure::NobodyListens(_)));
        let is_one_enough = has_lost || (known.len() <= FEW_NODES && !at_known.iter().any(is_in_doubt));
        let (all, at_seeds) =
            (seen.iter().filter_map(Sighting::serving), at_seeds.iter().filter_map(Sighting::serving));
        // A node that was removed and reused is a replica or has no slots, so one that has slots is the better witness.
        let shares_an_owner = |theirs: &&Topology| {
            ours.ranges().iter().any(|range| theirs.node(&ours.nodes[range.2].id).is_some())
        };
        let likely_ours = all
            .clone()
            .filter(|theirs| is_one_enough && ours.nodes_in_common(theirs) > 0)
            .max_by_key(shares_an_owner);
        // Half of the seeds can name another cluster, but it takes most of them to name a standalone server.
        let is_named = |one: &&Topology| {
            let votes = at_seeds.clone().filter(|other| other == one || other.is_same_cluster(one)).count();
            has_lost && votes * 2 + usize::from(one.is_cluster) > seeds.addresses.len()
        };
        let surely_ours = all.clone().find(|theirs| ours.is_same_cluster(theirs));
        surely_ours.or(likely_ours).or(at_seeds.clone().find(is_named)).cloned()
    }

    /// For standalone servers: the one in use while it is a primary, and then the first seed that is.
    async fn find_primary(&self, seeds: &Seeds) -> Option<Topology> {
        let in_use = self.map.load().nodes.clone();
        match look_at(in_use.first()?, Instant::now() + REFRESH_TIMEOUT).await {
            Sighting::Serving(topology) => return Some(topology),
            Sighting::Replica(_) | Sighting::Failed(Failure::NobodyListens(_)) => {}
            Sighting::Failed(_) if seeds.has_lost(&in_use) => {}
            Sighting::Failed(_) => return None,
        }
        for seed in &seeds.addresses {
            if let Sighting::Serving(topology) = self.glance_at(seed).await {
                return Some(topology);
            }
        }
        None
    }
}
