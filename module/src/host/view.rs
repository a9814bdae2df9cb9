//! Reading this node's view of its cluster, or of its primary and replicas.

use std::sync::Arc;

use hotsplit_core::topology::{Address, Node, Topology};
use hotsplit_core::wire::Reply;

use super::api::{Context, now};
use super::sign_in::{self, Own};
use crate::ports::View;

fn text(context: &Context, words: &[&[u8]]) -> String {
    if let Reply::Bulk(text) = context.read(words, false) {
        String::from_utf8_lossy(&text).into()
    } else {
        String::new()
    }
}

/// Where this node reaches itself, in the order to try.
///
/// The address that it listens on comes first, since the announced one can be an IP that it had before a
/// restart. But if the announced port differs, an operator has set it, as behind a proxy, and that comes first.
fn own_addresses(listening: &Address, announced: Option<Address>) -> Vec<Address> {
    let is_mapped = announced.as_ref().is_some_and(|announced| announced.port != listening.port);
    let mut addresses: Vec<_> = [Some(listening.clone()), announced].into_iter().flatten().collect();
    addresses.retain(|address| address.port != 0 && !address.host.is_empty());
    addresses.dedup();
    if is_mapped {
        addresses.reverse();
    }
    addresses
}

/// Reads the text of `CLUSTER NODES`, whose addresses are those for clients.
fn parse_nodes(text: &str, own: &Own, peer_address: impl Fn(&str) -> Option<Address>) -> View {
    let (mut nodes, mut epochs, mut ranges, mut me) = (Vec::new(), Vec::new(), Vec::new(), "");
    let mut lines: Vec<Vec<&str>> = text.lines().map(|line| line.split(' ').collect()).collect();
    lines.sort_unstable();
    for line in &lines {
        let [id, endpoints, flags, primary, _, _, epoch, _, slots @ ..] = &line[..] else { continue };
        let has = |flag| flags.split(',').any(|set| set == flag);
        let Some(mut address) =
            endpoints.split('@').next().and_then(|address| Address::parse(address, &own.address.host))
        else {
            continue;
        };
        if has("handshake") || has("noaddr") {
            continue;
        }
        if let Some(hostname) =
            endpoints.split(',').nth(1).filter(|name| own.prefers_hostnames && !name.is_empty())
        {
            address.host = hostname.into();
        }
        let peer_addresses = if has("myself") {
            me = id;
            own_addresses(&own.address, peer_address(id))
        } else {
            peer_address(id).into_iter().collect()
        };
        // The marks of a migration, in brackets, are no numbers and drop out.
        ranges.extend(slots.iter().filter_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some((first.parse().ok()?, last.parse().ok()?, nodes.len()))
        }));
        epochs.push(epoch.parse().unwrap_or(0));
        nodes.push(Node {
            id: (*id).into(),
            address,
            peer_addresses,
            primary: (*primary != "-").then(|| (*primary).into()),
            failed: has("fail"),
        });
    }
    let replicas =
        nodes.iter().filter(|node| node.primary.as_deref() == Some(me) && !node.failed).count() as u32;
    View {
        topology: Arc::new(Topology::cluster(nodes, ranges)),
        me: me.into(),
        replicas,
        epochs,
        node_timeout: own.node_timeout_ms.saturating_mul(1000),
        hides_hosts: own.hides_hosts,
        read_at: now(),
    }
}

pub fn read(context: &Context) -> View {
    let own = sign_in::own(context);
    if context.flags().is_cluster() {
        return parse_nodes(&text(context, &[b"CLUSTER", b"NODES"]), &own, |id| context.peer_address(id));
    }
    let info = text(context, &[b"INFO", b"replication"]);
    let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name));
    let primary = field("master_host:")
        .and_then(|host| Some(Address { host: host.into(), port: field("master_port:")?.parse().ok()? }));
    View {
        topology: Arc::new(Topology::standalone(primary.unwrap_or(own.address.clone()))),
        replicas: field("connected_slaves:").and_then(|count| count.parse().ok()).unwrap_or(0),
        read_at: now(),
        ..View::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_cluster_nodes_with_its_oddities() {
        let at = |host: &str| Address { host: host.into(), port: 7000 };
        let view = parse_nodes(
            "a :7000@17000 myself,master - 0 0 1 connected 0-9 12 [13-<-b] [5->-b]\n\
             b ::1:7001@17001,two.example,shard-id=x master - 0 0 2 connected 10-11 13-16383\n\
             c 10.0.0.3:7002@17002 slave,fail? a 0 0 1 disconnected\n\
             d 10.0.0.4:7003@17003 slave,fail a 0 0 1 disconnected\n\
             e :0@0 master,noaddr - 0 0 0 disconnected\n",
            &Own { address: at("127.0.0.1"), prefers_hostnames: true, ..Own::default() },
            |id| Some(at(id)),
        );
        let owner = |slot| view.topology.owner(slot).unwrap();
        assert_eq!(
            [12, 13].map(|slot| owner(slot).address.to_string()),
            ["127.0.0.1:7000", "two.example:7001"]
        );
        assert_eq!(owner(12).peer_addresses, [at("127.0.0.1"), at("a")]);
        assert_eq!(owner(13).peer_addresses, [at("b")]);
        assert_eq!((&*view.me, view.replicas, view.topology.nodes.len()), ("a", 1, 4));
        assert_eq!(
            (view.epoch_of("a"), view.latest_epoch(), view.own_slots()),
            (1, 2, vec![(0, 9), (12, 12)])
        );
    }
}
