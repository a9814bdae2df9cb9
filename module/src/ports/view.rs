//! What one node believes of its cluster, or of its primary and replicas.

use std::sync::Arc;

use hotsplit_core::topology::Topology;
use hotsplit_core::wire::Takeover;

use super::{Micros, NodeId};

#[derive(Default)]
pub struct View {
    pub topology: Arc<Topology>,
    pub me: NodeId,
    /// This node's replicas that have not failed, connected or not.
    pub replicas: u32,
    /// Each node's config epoch, in the order of `topology.nodes`.
    pub epochs: Vec<u64>,
    /// The setting `cluster-node-timeout`.
    pub node_timeout: Micros,
    /// Whether the server's redirects leave out the host.
    pub hides_hosts: bool,
    pub read_at: Micros,
}

impl View {
    /// 0 for a node that it does not know.
    pub fn epoch_of(&self, id: &str) -> u64 {
        self.topology
            .nodes
            .iter()
            .zip(&self.epochs)
            .find(|(node, _)| node.id == id)
            .map_or(0, |(_, epoch)| *epoch)
    }

    /// Rises whenever a slot goes to a node that does not have the highest already.
    pub fn latest_epoch(&self) -> u64 {
        self.epochs.iter().copied().max().unwrap_or(0)
    }

    /// First and last of each range, in order.
    pub fn own_slots(&self) -> Vec<(u16, u16)> {
        let mine = self.topology.ranges().iter().filter(|range| *self.topology.nodes[range.2].id == *self.me);
        mine.map(|&(first, last, _)| (first, last)).collect()
    }

    /// One of this node's slots, or of its primary's.
    pub fn slot_of_own_shard(&self) -> Option<u16> {
        let shard = self.topology.node(&self.me).map(|me| me.primary.as_ref().unwrap_or(&me.id))?;
        self.topology
            .ranges()
            .iter()
            .find(|range| self.topology.nodes[range.2].id == *shard)
            .map(|range| range.0)
    }

    /// What this node tells the former owners of its slots.
    pub fn takeover(&self) -> Arc<Takeover> {
        Arc::new(Takeover {
            owner: self.me.to_string(),
            epoch: self.epoch_of(&self.me),
            slots: self.own_slots(),
        })
    }
}
