//! Nodes find each other, and know whom they have found, however the addresses are set up or change.

use hotsplit::placement::slot;
use hotsplit_tests::server::free_port;
use hotsplit_tests::{Cluster, Server, Spec, assert_starts, eventually};

use crate::{LONG_LEASE, configured};

/// These keys are at home on shards 0, 1 and 2.
const KEYS: [&str; 3] = ["b", "c", "a"];

/// Waits until every node has every other at its present address. It meets nobody, as that would
/// correct a node's own idea of its address.
fn await_new_addresses(cluster: &Cluster) {
    let has_all = |node: &Server| {
        let nodes = node.cli().text("CLUSTER NODES");
        let has = |other: &Server| nodes.contains(&format!("{} {}:", other.id(), other.host));
        cluster.running().all(|other| other.host == node.host || has(other))
            && node.cli().text("CLUSTER INFO").contains("cluster_state:ok")
            && node.info("replication", "master_link_status") != "down"
    };
    eventually("the cluster has found its nodes again", || cluster.running().all(has_all));
}

#[test]
fn a_grant_waits_for_its_own_shards_replica_after_another_primary_took_its_ip() {
    let mut cluster = Spec { replicas: 1, has_own_hosts: true, ..Spec::default() }.start();
    for (node, host) in [(0, "127.0.0.9".into()), (1, cluster[0].host.clone())] {
        cluster[node].host = host;
        cluster[node].restart();
        await_new_addresses(&cluster);
    }
    eventually("the stock exists", || {
        cluster[0].say("HOTSPLIT.STOCK b 1 PARTS 1");
        cluster[0].say("HOTSPLIT.COUNT b") == "1"
    });
    cluster[3].freeze();
    assert_starts!(cluster[0].say("HOTSPLIT.CLAIM b ada o"), "-UNKNOWN");
    cluster[3].thaw();
    eventually("the replica has the grant", || cluster[0].say("HOTSPLIT.CLAIM b ada o") == "GRANTED");

    let wrong = format!("it gives {}:{} as its address", cluster[1].host, cluster[1].port);
    for node in [0, 2] {
        let report = cluster[node].say("HOTSPLIT.CHECK");
        assert!(report.contains(&wrong) && report.contains("set cluster-announce-ip"), "{report}");
    }
    (0..2)
        .for_each(|node| cluster[node].ok(&format!("CONFIG SET cluster-announce-ip {}", cluster[node].host)));
    eventually("all is well", || cluster[0].say("HOTSPLIT.CHECK").matches("error nil").count() == 6);
}

#[test]
fn a_node_on_a_new_ip_still_serves_its_split_keys() {
    let mut cluster = Spec { has_own_hosts: true, ..Spec::default() }.start();
    cluster[0].cli().expect("HOTSPLIT.INCRBY b 5 => OK\n SAVE => OK");
    cluster[0].host = "127.0.0.9".into();
    cluster[0].restart();
    await_new_addresses(&cluster);
    eventually("it has the total", || cluster[0].say("HOTSPLIT.COUNT b") == "5");
}

#[test]
fn a_stranger_at_a_holders_address_confirms_no_revocation() {
    let alone = |has_module| Server::start(Spec { shards: 0, has_module, ..Spec::default() }, free_port());
    let (cluster, strangers) = (configured(LONG_LEASE), [alone(false), alone(true)]);
    let (home, holder) = (&cluster[0], &cluster[1]);
    for port in [strangers[0].port, strangers[1].port, cluster[2].port] {
        holder.ok(&format!("CONFIG SET cluster-announce-port {port}"));
        let row = format!("{} address 127.0.0.1:{port}", holder.id());
        eventually("home has the wrong address", || home.say("HOTSPLIT.CHECK").contains(&row));
        home.ok("HOTSPLIT.SET b old");
        holder.cli().expect("HOTSPLIT.ANY GET b => old");
        home.ok("HOTSPLIT.SET b new");
        holder.cli().expect("HOTSPLIT.ANY GET b => new");
        let report = home.say("HOTSPLIT.CHECK");
        assert!(report.contains(&format!("127.0.0.1:{port} is not node {}", holder.id())), "{report}");
    }
}

/// Each node reads and writes keys of all shards, also one whose slot is half migrated.
fn relays_work(cluster: &Cluster) {
    cluster[2].ok("SET {a}staying 1");
    cluster.begin_migration(slot(b"a"), 2, 1);
    for (node, count) in cluster.running().zip(1..) {
        for key in KEYS {
            node.cli().expect(&format!(
                "HOTSPLIT.ANY WRITE {key} INCR => {count}
                 HOTSPLIT.ANY GET {key} => {count}
                 HOTSPLIT.ANY GET {{a}}staying => 1"
            ));
        }
        node.cli().expect(&format!("HOTSPLIT.ANY INCRBY n 1 => OK\n HOTSPLIT.ANY COUNT n => {count}"));
    }
}

#[test]
fn relays_use_no_address_that_is_meant_for_clients() {
    // Nothing listens there, and the name is one that no resolver is asked about.
    let mut settings = vec!["cluster-announce-hostname 127.0.0.99\ncluster-preferred-endpoint-type hostname"];
    if Server::standalone("").is_valkey() {
        settings.push("cluster-announce-client-ipv4 127.0.0.99");
    }
    for config in settings {
        let cluster = configured(config);
        eventually("clients get that address", || {
            cluster[0].say("HOTSPLIT.PLAN b").matches("127.0.0.99:").count() == 3
        });
        relays_work(&cluster);
    }
}

#[test]
fn relays_follow_redirects_that_name_no_host() {
    let config = "cluster-preferred-endpoint-type unknown-endpoint".into();
    relays_work(&Spec { config, has_own_hosts: true, ..Spec::default() }.start());
}

#[test]
fn a_replica_of_a_replica_reaches_the_primary() {
    let follow = |server: &Server| Server::standalone(&format!("replicaof 127.0.0.1 {}", server.port));
    let first = Server::standalone("");
    let second = follow(&first);
    let third = follow(&second);
    third.cli().expect("HOTSPLIT.ANY SET k v => OK\n HOTSPLIT.GET k => v\n HOTSPLIT.ANY INCRBY n 2 => OK\n HOTSPLIT.COUNT n => 2");

    // The chain grows at its head, while the third has its connections open.
    let newest = Server::standalone("");
    first.ok(&format!("REPLICAOF 127.0.0.1 {}", newest.port));
    newest.ok("SET k newest");
    third.cli().expect("HOTSPLIT.GET k => newest\n HOTSPLIT.ANY SET k w => OK");
    newest.cli().expect("GET k => w");
}

#[test]
fn what_fits_in_a_command_at_home_fits_through_any_node() {
    let cluster = configured("proto-max-bulk-len 1mb");
    let (mut cli, large) = (cluster.cli(), "x".repeat(600_000));
    for sub_key in cli.sub_keys("h") {
        cli.expect(&format!(
            "HOTSPLIT.WRITE {sub_key} HSET a {large} b {large} => 2
             HOTSPLIT.READ {sub_key} HMGET {large} {large} => [nil nil]
             HOTSPLIT.WRITE {sub_key} HDEL a b => 2"
        ));
    }
    cli.expect(&format!(
        "HOTSPLIT.ZADD z PARTS 1 1 a{large} 2 b{large} => 2\n HOTSPLIT.SPLIT z => OK\n HOTSPLIT.ZCARD z => 2"
    ));
}

#[test]
fn a_full_server_is_reported_as_full() {
    let cluster = configured("");
    let mut home = cluster[0].cli();
    home.ok("CONFIG SET maxclients 1");
    let from_client = hotsplit::blocking::Client::connect([cluster[0].url()]).err().unwrap().to_string();
    for refusal in [cluster[1].say("HOTSPLIT.ANY GET b"), cluster[1].say("HOTSPLIT.CHECK"), from_client] {
        assert!(refusal.contains("max number of clients"), "{refusal}");
    }
}
