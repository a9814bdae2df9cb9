//! Values, when nodes die, freeze or are cut off.

use std::time::Instant;

use hotsplit_tests::cli::Wire;
use hotsplit_tests::load::{ALL_KEYS, Load, VALUE};
use hotsplit_tests::{Cluster, Spec, assert_starts, eventually, ms};

use crate::{LONG_LEASE, configured, proxied, quick_to_fail_over};

#[test]
fn a_frozen_or_killed_holder_delays_one_write_until_its_lease_ends() {
    let mut cluster = configured(LONG_LEASE);
    let (mut cli, home) = (cluster.cli(), cluster.owner("k"));
    for (round, is_killed) in [(1, false), (2, true)] {
        cli.ok("HOTSPLIT.SET k old");
        let sub_key = cluster.warm("k").remove(1);
        let holder = cluster.owner(&sub_key);
        if is_killed {
            cluster[holder].kill()
        } else {
            cluster[holder].freeze()
        }
        let began = Instant::now();
        cluster[home].cli().expect("HOTSPLIT.SET k new => OK\n HOTSPLIT.SET k newer => OK");
        assert!(began.elapsed() < ms(5900), "it took more than one lease");
        assert_eq!(cluster[home].stat("round_timeouts"), round);
        if !is_killed {
            cluster[holder].thaw();
            assert_eq!(cli.say(&format!("HOTSPLIT.GET {sub_key}")), "newer");
        }
    }
}

#[test]
fn a_killed_home_gives_errors_until_its_replica_is_promoted() {
    let mut cluster = quick_to_fail_over().start();
    let (mut cli, client, home) = (cluster.cli(), cluster.client(), cluster.owner("k"));
    cli.expect("SET k old => OK\n HOTSPLIT.SET k v => OK\n WAIT 1 20000 => ...");
    let (sub_key, replica) = (cluster.warm("k").remove(1), cluster.replica_of(home));
    eventually("the replica has it", || cluster[replica].cli().pipeline(["READONLY", "GET k"])[1] == "v");
    cluster[home].kill();
    let (read, mut errors) = (format!("HOTSPLIT.GET {sub_key}"), 0);
    let mut cli = cluster.cli();
    eventually("service resumes", || {
        let is_whole = cluster.running().all(|node| node.cli().text("CLUSTER INFO").contains("state:ok"))
            && cluster[replica].is_primary();
        let (reply, ours) = (cli.say(&read), client.get::<String>("k"));
        assert!(
            reply == "v" || reply.starts_with("-TRYAGAIN") || reply.starts_with("-CLUSTERDOWN"),
            "{reply}"
        );
        assert!(matches!(ours.as_deref(), Ok("v") | Err(hotsplit::Error::TryAgain(_))), "{ours:?}");
        errors += usize::from(reply != "v");
        is_whole && reply == "v" && client.set("k", "v").is_ok()
    });
    assert!(errors > 0);
    // Nothing waited for the dead node's lease.
    assert_eq!(cluster[replica].stat("round_timeouts"), 0);
}

#[test]
fn crashes_under_load_lose_nothing_that_the_replica_had() {
    let mut cluster = quick_to_fail_over().start();
    let (load, home) = (Load::start(&cluster, &ALL_KEYS, 1), cluster.owner(VALUE));
    for primary in [home, (home + 1) % 3] {
        cluster.crash_in_sync(primary);
        load.run_on();
        cluster[primary].restart();
        cluster.settle();
    }
    assert!(!load.finish().is_empty());
}

#[test]
fn quick_restarts_and_dropped_connections_under_load() {
    let mut cluster = configured("appendonly yes\nappendfsync no");
    let load = Load::start(&cluster, &ALL_KEYS, 2);
    for node in 0..3 {
        cluster.running().for_each(|node| drop(node.say("CLIENT KILL TYPE normal")));
        load.run_on();
        cluster[node].say("SHUTDOWN");
        cluster[node].restart();
        load.run_on();
    }
    assert!(!load.finish().is_empty());
}

#[test]
fn a_holder_that_is_cut_off_from_home_gives_errors_not_old_values() {
    let (cluster, _) = proxied(Spec::default());
    let mut cli = cluster.cli();
    cli.ok("HOTSPLIT.SET k old");
    let sub_key = cluster.warm("k").remove(1);
    let ends = [&cluster[cluster.owner("k")], &cluster[cluster.owner(&sub_key)]];
    let cut = |is_cut| ends.iter().for_each(|node| node.proxy.as_ref().unwrap().hold(is_cut));
    cut(true);
    ends[0].ok("HOTSPLIT.SET k new");
    assert_starts!(ends[1].say(&format!("HOTSPLIT.GET {sub_key}")), "-TRYAGAIN");
    assert!(ends[1].stat("relay_errors") > 0);
    cut(false);
    assert_eq!(cli.say(&format!("HOTSPLIT.GET {sub_key}")), "new");

    let load = Load::start(&cluster, &[VALUE], 3);
    for _ in 0..2 {
        cut(true);
        std::thread::sleep(ms(900));
        cut(false);
        load.run_on();
    }
    load.finish();
}

#[test]
fn while_a_round_is_open_its_value_is_hidden_and_other_keys_go_on() {
    let cluster = configured(LONG_LEASE);
    let home = &cluster[cluster.owner("k")];
    home.ok("HOTSPLIT.SET k old");
    let holder = &cluster[cluster.owner(&cluster.warm("k")[1])];
    holder.freeze();
    let mut callers =
        [["HOTSPLIT.SET", "k", "new"].as_slice(), &["HOTSPLIT.GET", "k"], &["HOTSPLIT.ANY", "GET", "k"]].map(
            |command| {
                let (mut wire, blocked) = (Wire::open(home.port, false), home.stat("blocked_callers"));
                wire.send(command);
                eventually("the caller waits", || home.stat("blocked_callers") > blocked);
                Some(wire)
            },
        );
    home.cli().expect("HOTSPLIT.ANY SET {k}other v => OK\n HOTSPLIT.ANY GET {k}other => v");
    // Callers that go away while they wait leave nothing behind.
    (callers[0], callers[2]) = (None, None);
    holder.thaw();
    assert_eq!(callers[1].take().unwrap().run(&["PING"]), "$3\\r\\nnew\\r\\n+PONG\\r\\n");
    eventually("nobody is blocked", || cluster.stat("blocked_callers") == 0);
}

#[test]
fn a_node_without_the_module_breaks_neither_writes_nor_the_clients_reads() {
    let mut cluster: Cluster = configured("appendonly yes");
    let bare = (cluster.owner("k") + 1) % 3;
    cluster[bare].spec.has_module = false;
    cluster[bare].restart();
    cluster.settle();
    let (client, homeless) = (
        cluster.client(),
        (0..).map(|number| format!("key{number}")).find(|key| cluster.owner(key) == bare).unwrap(),
    );
    // In a takeover, a round asks every node.
    cluster.migrate(hotsplit::placement::slot(b"k"), (bare + 1) % 3);
    for (version, key) in (0..10).flat_map(|version| [(version, "k"), (version, &homeless)]) {
        client.set(key, version).unwrap();
        (0..200).for_each(|_| assert_eq!(client.get(key), Ok(version)));
    }
    assert_eq!(cluster.stat("round_timeouts"), 0);
    let mut cli = cluster[(bare + 1) % 3].cli();
    assert!(cli.say("HOTSPLIT.CHECK").contains("has not loaded the hotsplit module"));
    let refusal = cli.say("HOTSPLIT.ANY INCRBY {k}n 1");
    assert!(refusal.contains("has not loaded the hotsplit module"), "{refusal}");
    eventually("the refused counter is gone", || cluster.keys().len() == 2);
}

#[test]
fn a_write_that_redis_cuts_off_while_it_waits_has_an_unknown_outcome() {
    let cluster = Spec { replicas: 1, config: "hotsplit.lease-ms 6000".into(), ..Spec::default() }.start();
    let (home, client) = (cluster.owner("k"), cluster.client());
    let (replica, holder) = (cluster.replica_of(home), cluster.owner(&cluster.warm("k")[1]));
    cluster[holder].freeze();
    let outcome = std::thread::scope(|scope| {
        let write = scope.spawn(|| client.write::<u32>(&redis::Cmd::incr("k", 1)));
        eventually("the replica has the write", || {
            cluster[replica].cli().pipeline(["READONLY", "GET k"])[1] == "1"
        });
        cluster[replica].ok("CLUSTER FAILOVER TAKEOVER");
        write.join().unwrap()
    });
    assert!(matches!(outcome, Err(hotsplit::Error::Unknown(_))), "{outcome:?}");
    assert_eq!(cluster[replica].say("GET k"), "1");
}
