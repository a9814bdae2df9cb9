//! The nodes of a cluster and the slots that they own.

use std::fmt;

use redis::Value;

use crate::placement::{self, SLOTS};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `host:port`. A node that does not know its own host leaves it out: `default_host` fills in.
    pub fn parse(text: &str, default_host: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self::new(host, port.parse().ok()?, default_host))
    }

    fn new(host: &str, port: u16, default_host: &str) -> Self {
        Self { host: if matches!(host, "" | "?") { default_host } else { host }.into(), port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub id: String,
    /// Where clients reach it.
    pub address: Address,
    /// Where a node reaches it, in the order to try. Only a node's own view has these.
    pub peer_addresses: Vec<Address>,
    /// The id of the node that this one replicates.
    pub primary: Option<String>,
    pub failed: bool,
}

/// The slots `first..=last`, owned by the node at this index.
pub type SlotRange = (u16, u16, usize);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub nodes: Vec<Node>,
    pub is_cluster: bool,
    ranges: Vec<SlotRange>,
    shards: usize,
}

impl Topology {
    pub fn cluster(nodes: Vec<Node>, mut ranges: Vec<SlotRange>) -> Self {
        ranges.sort_unstable();
        let shards = ranges.iter().map(|range| range.2).collect::<foldhash::HashSet<_>>().len();
        Self { nodes, is_cluster: true, ranges, shards }
    }

    pub fn standalone(address: Address) -> Self {
        let node = Node { peer_addresses: vec![address.clone()], address, ..Node::default() };
        Self { is_cluster: false, ..Self::cluster(vec![node], vec![(0, SLOTS - 1, 0)]) }
    }

    /// Reads the reply to `CLUSTER SLOTS`, which gives the endpoints that clients should use.
    pub fn from_slots(reply: &Value, default_host: &str) -> Option<Self> {
        let (mut nodes, mut ranges) = (Vec::<Node>::new(), Vec::new());
        let number = |value| redis::from_redis_value_ref::<u16>(value).ok();
        let text = |value| redis::from_redis_value_ref::<String>(value).unwrap_or_default();
        for range in reply.as_sequence()? {
            let [first, last, servers @ ..] = range.as_sequence()? else { return None };
            let mut primary = None;
            for server in servers {
                let [host, port, id, ..] = server.as_sequence()? else { return None };
                let (id, address) = (text(id), Address::new(&text(host), number(port)?, default_host));
                let index = nodes.iter().position(|node| node.id == id).unwrap_or_else(|| {
                    nodes.push(Node { id: id.clone(), address, primary: primary.clone(), ..Node::default() });
                    nodes.len() - 1
                });
                if primary.is_none() {
                    ranges.push((number(first)?, number(last)?, index));
                    primary = Some(id);
                }
            }
        }
        Some(Self::cluster(nodes, ranges))
    }

    pub fn ranges(&self) -> &[SlotRange] {
        &self.ranges
    }

    /// The number of nodes that own a slot.
    pub fn shards(&self) -> usize {
        self.shards
    }

    pub fn owner_index(&self, slot: u16) -> Option<usize> {
        let &(first, _, node) = self.ranges.get(self.ranges.partition_point(|range| range.1 < slot))?;
        (first <= slot).then_some(node)
    }

    pub fn owner(&self, slot: u16) -> Option<&Node> {
        self.nodes.get(self.owner_index(slot)?)
    }

    pub fn node(&self, id: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.id == id)
    }

    /// How many of its nodes `other` has too.
    pub fn nodes_in_common(&self, other: &Self) -> usize {
        let theirs: foldhash::HashSet<_> = other.nodes.iter().map(|node| &node.id).collect();
        self.nodes.iter().filter(|node| self.is_cluster && theirs.contains(&node.id)).count()
    }

    /// Whether `other` is surely a map of this cluster. One of several nodes is no proof by itself, since a
    /// node that is reset can keep its id and join another cluster.
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        self.nodes_in_common(other) >= self.nodes.len().clamp(1, 2)
    }

    /// One slot a shard, for at most `parts` shards. The first is the key's own.
    pub fn plan(&self, key: &[u8], parts: usize) -> Vec<u16> {
        self.replan(key, parts, &[])
    }

    /// The plan that differs least from `stored`: a row stays unless an earlier one shares its shard.
    pub fn replan(&self, key: &[u8], parts: usize, stored: &[u16]) -> Vec<u16> {
        let mut used = vec![false; self.nodes.len()];
        let mut claim = |slot| {
            self.owner_index(slot)
                .and_then(|node| used.get_mut(node))
                .is_some_and(|was| !std::mem::replace(was, true))
        };
        let rows = 0..parts.min(self.shards);
        let kept: Vec<_> = rows.map(|row| stored.get(row).copied().filter(|&slot| claim(slot))).collect();
        let mut fresh = placement::walk(key).filter(|slot| !stored.contains(slot) && claim(*slot));
        // A row must keep its place, so the plan ends at one that no free slot is left for.
        kept.into_iter().map_while(|slot| slot.or_else(|| fresh.next())).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn ragged(rng: &mut StdRng, shards: usize) -> Topology {
        let mut cuts = rand::seq::index::sample(rng, 16000, shards * 3).into_vec();
        cuts.extend([16001, 16002, 16384]);
        cuts.sort_unstable();
        // The last shard owns one slot, and the slots before the first cut have no owner.
        let owner = |index: usize, first| if first == 16001 { shards - 1 } else { index % (shards - 1) };
        let ranges =
            cuts.windows(2).enumerate().map(|(i, cut)| (cut[0] as u16, cut[1] as u16 - 1, owner(i, cut[0])));
        Topology::cluster(vec![Node::default(); shards], ranges.collect())
    }

    fn assert_one_row_a_shard(topology: &Topology, plan: &[u16]) {
        let mut owners: Vec<_> = plan.iter().map(|&slot| topology.owner_index(slot).unwrap()).collect();
        owners.sort_unstable();
        assert_eq!(owners, (0..topology.shards()).collect::<Vec<_>>());
    }

    #[test]
    fn plans_use_each_shard_once_on_ragged_maps() {
        let mut rng = StdRng::seed_from_u64(2);
        for shards in 2..40 {
            let (topology, key) = (ragged(&mut rng, shards), rng.random::<[u8; 6]>());
            let plan = topology.plan(&key, usize::MAX);
            assert_one_row_a_shard(&topology, &plan);
            assert_eq!(topology.plan(&key, 2), plan[..2]);
            assert_eq!(topology.replan(&key, usize::MAX, &plan), plan);
        }
    }

    #[test]
    fn a_cluster_is_known_by_its_nodes() {
        let of = |ids: &str| {
            Topology::cluster(
                ids.chars().map(|id| Node { id: id.into(), ..Node::default() }).collect(),
                vec![],
            )
        };
        let is_same = |(ours, theirs)| of(ours).is_same_cluster(&of(theirs));
        assert_eq!([("abc", "bcd"), ("a", "abc"), ("ab", "ab")].map(is_same), [true; 3]);
        assert_eq!([("abc", "xyz"), ("abc", "cyz"), ("abc", "c")].map(is_same), [false; 3]);
    }

    #[test]
    fn a_replan_moves_only_the_rows_that_share_a_shard() {
        let ranges = vec![(0, 99, 0), (100, 199, 1), (200, 299, 2), (300, 16383, 3)];
        let topology = Topology::cluster(vec![Node::default(); 4], ranges);
        let plan = topology.replan(b"k", usize::MAX, &[5, 6, 150]);
        assert_one_row_a_shard(&topology, &plan);
        assert_eq!((plan[0], plan[2]), (5, 150));

        // The only slot of the one shard that is free belongs to a row that retires.
        let topology =
            Topology::cluster(vec![Node::default(); 3], vec![(0, 99, 0), (100, 100, 1), (101, 16383, 2)]);
        assert_eq!(topology.replan(b"k", usize::MAX, &[5, 6, 150, 100]), [5]);
    }
}
