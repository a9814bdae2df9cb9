//! This node's view of its cluster, or of its primary and replicas.

use std::sync::Arc;

use hotsplit::placement::slot;
use hotsplit::topology::{Address, Node, Topology};
use hotsplit::wire::Reply;

use super::{relay, rounds, settings, sign_in, watch};
use crate::lease::{Micros, NodeId, Strangers, Tenure};
use crate::server::{Ctx, Locked, now};

const MAX_STANDALONE_VIEW_AGE: Micros = 100_000;

#[derive(Default)]
pub struct View {
    pub topology: Arc<Topology>,
    pub me: NodeId,
    /// This node's replicas that have not failed, connected or not.
    pub replicas: u32,
    read_at: Micros,
}

#[derive(Default)]
struct Cluster {
    view: Arc<View>,
    tenure: Tenure,
    is_enabled: bool,
}

static CLUSTER: Locked<Cluster> = Locked::new();

fn text(ctx: &Ctx, words: &[&[u8]]) -> String {
    if let Reply::Bulk(text) = ctx.read(words, false) {
        String::from_utf8_lossy(&text).into()
    } else {
        String::new()
    }
}

/// Reads the text of `CLUSTER NODES`.
fn parse_nodes(text: &str, own_host: &str, prefers_hostnames: bool) -> View {
    let (mut nodes, mut ranges, mut me) = (Vec::new(), Vec::new(), "");
    let mut lines: Vec<Vec<&str>> = text.lines().map(|line| line.split(' ').collect()).collect();
    lines.sort_unstable();
    for line in &lines {
        let [id, endpoints, flags, primary, _, _, _, _, slots @ ..] = &line[..] else { continue };
        let has = |flag| flags.split(',').any(|set| set == flag);
        let Some(mut address) =
            endpoints.split('@').next().and_then(|address| Address::parse(address, own_host))
        else {
            continue;
        };
        if has("handshake") || has("noaddr") {
            continue;
        }
        if let Some(hostname) =
            endpoints.split(',').nth(1).filter(|name| prefers_hostnames && !name.is_empty())
        {
            address.host = hostname.into();
        }
        if has("myself") {
            me = id;
        }
        // The marks of a migration, in brackets, are no numbers and drop out.
        ranges.extend(slots.iter().filter_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some((first.parse().ok()?, last.parse().ok()?, nodes.len()))
        }));
        nodes.push(Node {
            id: (*id).into(),
            address,
            primary: (*primary != "-").then(|| (*primary).into()),
            failed: has("fail"),
        });
    }
    let replicas =
        nodes.iter().filter(|node| node.primary.as_deref() == Some(me) && !node.failed).count() as u32;
    View { topology: Arc::new(Topology::cluster(nodes, ranges)), me: me.into(), replicas, read_at: now() }
}

/// The view as of now. In a caller's context its ports are those for that caller's transport.
pub fn read(ctx: &Ctx) -> View {
    let own = sign_in::own(ctx);
    if ctx.flags().is_cluster() {
        return parse_nodes(&text(ctx, &[b"CLUSTER", b"NODES"]), &own.address.host, own.prefers_hostnames);
    }
    let info = text(ctx, &[b"INFO", b"replication"]);
    let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name));
    let primary = field("master_host:")
        .and_then(|host| Some(Address { host: host.into(), port: field("master_port:")?.parse().ok()? }));
    let replicas = field("connected_slaves:").and_then(|count| count.parse().ok()).unwrap_or(0);
    View {
        topology: Arc::new(Topology::standalone(primary.unwrap_or(own.address.clone()))),
        me: "".into(),
        replicas,
        read_at: now(),
    }
}

/// Reads the view, unless it is younger than `max_age`. In a cluster, not for a caller's context.
pub fn refresh(ctx: &Ctx, max_age: Micros) {
    let old = CLUSTER.borrow(ctx).view.clone();
    if old.read_at != 0 && now() - old.read_at < max_age {
        return;
    }
    let view = Arc::new(read(ctx));
    let mine = view.topology.ranges().iter().filter(|range| *view.topology.nodes[range.2].id == *view.me);
    let owned: Vec<_> = mine.map(|&(first, last, _)| (first, last)).collect();
    let has_lost_slots = {
        let mut cluster = CLUSTER.borrow(ctx);
        (cluster.view, cluster.is_enabled) = (view.clone(), view.topology.is_cluster);
        cluster.tenure.poll(&owned, view.read_at, settings::lease())
    };
    if view.topology != old.topology {
        relay::set_topology(ctx, &view.topology);
    }
    if has_lost_slots && view.topology.is_cluster && !ctx.flags().is_replica() {
        // The new owner hears of no plain write's holders, so they are sent there now.
        let is_gone = |key: &[u8]| !CLUSTER.borrow(ctx).tenure.owns(slot(key));
        rounds::revoke_where(ctx, is_gone);
        watch::forget_where(ctx, is_gone);
    }
}

pub fn view(ctx: &Ctx) -> Arc<View> {
    if !CLUSTER.borrow(ctx).is_enabled {
        refresh(ctx, MAX_STANDALONE_VIEW_AGE);
    }
    CLUSTER.borrow(ctx).view.clone()
}

/// Counts every slot as just taken.
pub fn start_afresh(ctx: &Ctx) {
    let mut cluster = CLUSTER.borrow(ctx);
    cluster.tenure.reset();
    if !cluster.is_enabled {
        cluster.view = Arc::default();
    }
}

/// If the key's slot has only just become this node's: everyone who may hold an earlier owner's lease.
///
/// A node that the cluster has marked as failed is left out. It is dead, or has been cut off for the
/// whole node timeout and so has no lease left.
#[inline]
pub fn strangers(ctx: &Ctx, key: &[u8]) -> Option<Strangers> {
    let (now, lease) = (now(), settings::lease());
    if CLUSTER.borrow(ctx).tenure.is_steady(slot(key), now, lease) || !ctx.flags().is_cluster() {
        return None;
    }
    let nodes = view(ctx)
        .topology
        .nodes
        .iter()
        .filter(|node| !node.failed)
        .map(|node| node.id.as_str().into())
        .collect();
    Some(Strangers { nodes, until: now + lease })
}

pub fn unsteady_slots(ctx: &Ctx) -> usize {
    let (cluster, now, lease) = (CLUSTER.borrow(ctx), now(), settings::lease());
    let View { topology, me, .. } = &*cluster.view;
    let mine =
        topology.ranges().iter().filter(|range| topology.is_cluster && *topology.nodes[range.2].id == **me);
    mine.flat_map(|range| range.0..=range.1)
        .filter(|&slot| !cluster.tenure.is_steady(slot, now, lease))
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_cluster_nodes_with_its_oddities() {
        let view = parse_nodes(
            "a :7000@17000 myself,master - 0 0 1 connected 0-9 12 [13-<-b] [5->-b]\n\
             b ::1:7001@17001,two.example,shard-id=x master - 0 0 2 connected 10-11 13-16383\n\
             c 10.0.0.3:7002@17002 slave,fail? a 0 0 1 disconnected\n\
             d 10.0.0.4:7003@17003 slave,fail a 0 0 1 disconnected\n\
             e :0@0 master,noaddr - 0 0 0 disconnected\n",
            "127.0.0.1",
            true,
        );
        let owner = |slot| view.topology.owner(slot).unwrap().address.to_string();
        assert_eq!((owner(12), owner(13)), ("127.0.0.1:7000".into(), "two.example:7001".into()));
        assert_eq!((&*view.me, view.replicas, view.topology.nodes.len()), ("a", 1, 4));
    }
}
