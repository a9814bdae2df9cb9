use std::time::Instant;

use hotsplit_tests::cli::{Wire, words};
use hotsplit_tests::history::History;
use hotsplit_tests::load::{Load, VALUE};
use hotsplit_tests::{Cluster, Server, assert_starts, eventually, in_parallel, ms};
use rand::prelude::*;

use crate::{LONG_LEASE, configured};

#[test]
fn each_name_of_a_key_answers_as_redis_does() {
    let (cluster, standalone) = (Cluster::new(3, 0), Server::standalone(""));
    let script = [
        "GET $",
        "SET $ a",
        "GET $",
        "SET $ b NX",
        "SET $ b xx get",
        "SET $ c EX 100",
        "PERSIST $",
        "PERSIST $",
        "SET $ d PX 100000 GET",
        "SET $ e KEEPTTL",
        "PERSIST $",
        "EXPIRE $ 100",
        "SET $ f EXAT 1",
        "GET $",
        "SET $ g PXAT 99999999999999",
        "SET $ h NX XX",
        "SET $ h EX 0",
        "SET $ h EX x",
        "SET $ h EX 1 PX 1",
        "GET $",
        "EXPIRE $ x",
        "EXPIRE $ -1",
        "EXPIRE $ 5",
        "DEL $",
        "SET $ \"\" XX",
        "SET $ \"\"",
        "GET $",
        "DEL $",
    ];
    let names = cluster.cli().sub_keys("k").into_iter().chain(["k".into()]);
    let places =
        names.map(|name| (cluster[cluster.owner(&name)].port, name)).chain([(standalone.port, "k".into())]);
    for ((port, name), resp3) in places.flat_map(|place| [(place.clone(), false), (place, true)]) {
        let (mut ours, mut plain) = (Wire::open(port, resp3), Wire::open(standalone.port, resp3));
        for line in script {
            let reply = ours.run(&words(&format!("HOTSPLIT.{}", line.replace('$', &name))));
            assert_eq!(reply, plain.run(&words(&line.replace('$', "plain"))), "{line} on {name}");
        }
    }
}

#[test]
fn copies_serve_reads_and_a_write_revokes_them_all() {
    let cluster = configured(LONG_LEASE);
    let mut cli = cluster.cli();
    cli.ok("SET page 0");
    for version in 1..20 {
        let sub_keys = cluster.warm("page");
        assert_eq!(cli.say("HOTSPLIT.INFO page").matches("state leased").count(), 3);
        cli.ok(&format!(
            "HOTSPLIT.SET {} {version}",
            if version % 2 == 0 { "page" } else { &sub_keys[version % 3] }
        ));
        sub_keys
            .iter()
            .for_each(|sub_key| assert_eq!(cli.say(&format!("HOTSPLIT.GET {sub_key}")), version.to_string()));
    }
    assert_eq!((cluster.stat("rounds"), cluster.stat("round_timeouts")), (19, 0));
    assert_eq!(cluster.keys(), ["page"]);
    assert_starts!(cli.say("HOTSPLIT.INFO page"), "[kind value state ready expiry -1");
    assert_eq!(cli.say("HOTSPLIT.INFO nothing"), "nil");
}

#[test]
fn a_copy_in_use_is_renewed_without_its_value() {
    let cluster = Cluster::new(3, 0);
    cluster.client().set("big", vec![7_u8; 1 << 20]).unwrap();
    let (sub_key, home) = (cluster.warm("big").remove(1), &cluster[cluster.owner("big")]);
    let sent = || home.info("stats", "total_net_output_bytes").parse::<u64>().unwrap();
    let (mut cli, leases, before) = (cluster.cli(), home.stat("leases_granted"), sent());
    eventually("the lease is renewed", || {
        cli.query::<Vec<u8>>(&format!("HOTSPLIT.GET {sub_key}")).len() == 1 << 20
            && home.stat("leases_granted") > leases + 3
    });
    assert!(sent() - before < 1 << 20);
}

#[test]
fn no_copy_outlives_the_key_even_with_maxage() {
    let cluster = configured(LONG_LEASE);
    // Without active expiry, no event comes to the rescue.
    cluster.everywhere("DEBUG SET-ACTIVE-EXPIRE 0");
    let mut cli = cluster.cli();
    cli.ok("HOTSPLIT.SET k v PX 900");
    let (expired_by, sub_keys) = (Instant::now() + ms(902), cluster.cli().sub_keys("k"));
    sub_keys.iter().for_each(|sub_key| drop(cli.say(&format!("HOTSPLIT.GET {sub_key}"))));
    std::thread::sleep(expired_by.saturating_duration_since(Instant::now()));
    cli.expect(&format!(
        "HOTSPLIT.GET {} MAXAGE 60000 => nil\n HOTSPLIT.GET {} => nil",
        sub_keys[1], sub_keys[2]
    ));
}

#[test]
fn maxage_accepts_a_revoked_copy_of_that_age_only() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    cli.ok("HOTSPLIT.SET k old");
    let sub_key = cluster.warm("k").remove(1);
    cli.expect(&format!("HOTSPLIT.SET k new => OK\n HOTSPLIT.GET {sub_key} maxage 60000 => old"));
    std::thread::sleep(ms(30));
    cli.expect(&format!("HOTSPLIT.GET {sub_key} MAXAGE 20 => new"));
}

#[test]
fn concurrent_histories_are_linearizable() {
    let cluster = Cluster::new(3, 1);
    let load = Load::start(&cluster, &[VALUE], 1);
    eventually("many rounds have run", || cluster.stat("rounds") > 150);
    load.finish_without_errors();
    assert!(cluster.stat("hits") > 0);
}

/// Two writers and four readers at full speed.
fn race(
    cluster: &Cluster,
    write: impl Fn(&mut hotsplit_tests::Cli, u64) + Sync,
    read: impl Fn(&mut StdRng) -> String + Sync,
) -> History {
    let history = History::default();
    write(&mut cluster.cli(), 0);
    in_parallel(6, |caller| {
        let (mut cli, mut rng) = (cluster.cli(), StdRng::seed_from_u64(caller as u64));
        for step in 1..if caller < 2 { 300 } else { 2000 } {
            let (began, value) = (Instant::now(), step * 2 + caller as u64);
            if caller < 2 {
                write(&mut cli, value);
                history.write(caller, began, value, true);
            } else {
                history.read(caller, began, cli.query(&read(&mut rng)));
            }
        }
    });
    history
}

#[test]
fn the_checker_passes_hotsplit_and_fails_ten_hand_made_copies() {
    let cluster = Cluster::new(3, 0);
    let sub_keys = cluster.cli().sub_keys("k");
    let ours = race(
        &cluster,
        |cli, value| cli.ok(&format!("HOTSPLIT.SET k {value}")),
        |rng| format!("HOTSPLIT.GET {}", sub_keys.choose(rng).unwrap()),
    );
    assert!(ours.is_linearizable());
    let by_hand = race(
        &cluster,
        |cli, value| (1..=10).for_each(|copy| cli.ok(&format!("SET k:{copy} {value}"))),
        |rng| format!("GET k:{}", rng.random_range(1..=10)),
    );
    assert!(!by_hand.is_linearizable());
}

#[test]
fn replicas_answer_fresh_however_far_behind_they_are() {
    let cluster = Cluster::new(3, 1);
    let (mut cli, replica) = (cluster.cli(), cluster.replica_of(cluster.owner("k")));
    cli.ok("HOTSPLIT.SET k old");
    let mut reader = cluster[replica].cli();
    reader.expect("READONLY => OK\n HOTSPLIT.GET k => old");
    cluster.hold_back(replica);
    cli.expect("HOTSPLIT.SET k new => OK");
    reader.expect("HOTSPLIT.GET k => new\n HOTSPLIT.READ k STRLEN => 3");
    assert_ne!(reader.say("GET k"), "new");

    let primary = Server::standalone("");
    let replica = Server::standalone(&format!("replicaof 127.0.0.1 {}\nmasterauth wrong", primary.port));
    primary.cli().expect("SELECT 2 => OK\n HOTSPLIT.SET k v => OK\n HOTSPLIT.INCRBY n 3 => OK");
    replica.cli().expect(
        "HOTSPLIT.GET k => nil\n SELECT 2 => OK\n GET k => nil\n HOTSPLIT.GET k => v\n HOTSPLIT.COUNT n => 3",
    );
}

#[test]
fn a_command_that_might_wait_is_refused_in_multi_and_scripts_of_a_cluster() {
    let (cluster, standalone) = (Cluster::new(3, 0), Server::standalone(""));
    let script = ["EVAL", "return redis.call('HOTSPLIT.SET', KEYS[1], 'v')", "1", "k"];
    let mut home = cluster[cluster.owner("k")].cli();
    home.expect("MULTI => OK\n HOTSPLIT.SET k v => QUEUED\n EXEC => [-ERR this command may have to wait...");
    assert_starts!(hotsplit_tests::cli::show(&home.run(&script)), "-ERR this command may have to wait");
    assert_eq!(home.say("EXISTS k"), "0");

    let mut alone = standalone.cli();
    assert_eq!(alone.run(&script), redis::Value::Okay);
    alone.expect(
        "MULTI => OK
         HOTSPLIT.GET k#hs{a} => QUEUED
         HOTSPLIT.INCRBY n 2 => QUEUED
         HOTSPLIT.COUNT n => QUEUED
         HOTSPLIT.STOCK s 1 => QUEUED
         HOTSPLIT.CLAIM s ada o => QUEUED
         HOTSPLIT.CLAIM s bob o => QUEUED
         HOTSPLIT.ZADD z 1 a => QUEUED
         HOTSPLIT.DEL z => QUEUED
         EXEC => [v OK 2 OK GRANTED SOLDOUT 1 1]",
    );
}
