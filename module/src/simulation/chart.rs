//! The cluster's layout. Servers `2n` and `2n + 1` are shard `n`: one is its primary, and one its replica.

use std::collections::BTreeMap;
use std::sync::Arc;

use hotsplit_core::placement::{SLOTS, slot};
use hotsplit_core::topology::{Address, Node, Topology};
use rand::prelude::*;

use super::world::KEY;

pub const SHARDS: usize = 4;
pub const SERVERS: usize = 2 * SHARDS;

#[derive(Clone, Debug, Default)]
pub struct Chart {
    /// Each slot's shard.
    pub owners: BTreeMap<u16, usize>,
    pub primaries: [usize; SHARDS],
    pub epochs: [u64; SHARDS],
    pub failed: Option<usize>,
}

/// The only slots that have an owner, which keeps a run quick. A plan tries them first, from the key's own.
pub fn slots() -> [u16; 3 * SHARDS] {
    std::array::from_fn(|step| slot(KEY).wrapping_add((step as u16).wrapping_mul(10125)) % SLOTS)
}

impl Chart {
    pub fn new(rng: &mut impl Rng) -> Self {
        let mut shards: Vec<usize> = (0..slots().len()).map(|index| index % SHARDS).collect();
        shards[..2 * SHARDS].shuffle(rng);
        Self {
            owners: slots().into_iter().zip(shards).collect(),
            primaries: std::array::from_fn(|shard| 2 * shard),
            epochs: std::array::from_fn(|shard| 1 + shard as u64),
            failed: None,
        }
    }

    pub fn owner(&self, slot: u16) -> usize {
        self.primaries[self.owners[&slot]]
    }

    pub fn raise_epoch(&mut self, shard: usize) {
        self.epochs[shard] = self.epochs.iter().max().unwrap() + 1;
    }

    /// A server's number is its index, its id and its port.
    pub fn topology(&self) -> Arc<Topology> {
        let node = |id: usize| Node {
            id: id.to_string(),
            address: Address { host: String::new(), port: id as u16 },
            peer_addresses: Vec::new(),
            primary: (self.primaries[id / 2] != id).then(|| (id ^ 1).to_string()),
            failed: self.failed == Some(id),
        };
        let ranges = self.owners.iter().map(|(&slot, &shard)| (slot, slot, self.primaries[shard]));
        Arc::new(Topology::cluster((0..SERVERS).map(node).collect(), ranges.collect()))
    }
}
