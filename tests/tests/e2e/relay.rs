//! How a node's relay reaches its own node and the others, and what it tells the operator.

use hotsplit_core::wire::{self, Addressee, Find, Message};
use hotsplit_tests::cli::{Wire, show, words};
use hotsplit_tests::{Cli, Cluster, Server, assert_starts, eventually};

use crate::{LONG_LEASE, configured};

fn info(cli: &mut Cli, field: &str) -> u64 {
    let text = cli.text("INFO everything");
    text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().parse().unwrap()
}

/// Has the node find all these commands waiting at once, each on a connection of its own.
fn at_once(node: &Server, lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut callers: Vec<_> = lines.map(|line| (Wire::open(node.port, false), line)).collect();
    callers.iter_mut().for_each(|(caller, _)| assert_starts!(caller.run(&["PING"]), "+PONG"));
    node.freeze();
    callers.iter_mut().for_each(|(caller, line)| caller.send(&words(line)));
    node.thaw();
    callers.iter_mut().map(|(caller, _)| caller.receive()).collect()
}

#[test]
fn a_node_reaches_itself_without_a_connection() {
    let cluster = Cluster::new(1, 0);
    let mut cli = cluster[0].cli();
    let connections = info(&mut cli, "total_connections_received");
    cli.expect(
        "HOTSPLIT.ANY SET v 1 => OK
         HOTSPLIT.GET v#hs{a} => 1
         HOTSPLIT.SET v 2 => OK
         HOTSPLIT.GET v#hs{a} => 2
         HOTSPLIT.SPLIT v => OK
         HOTSPLIT.INCRBY v 5 => OK
         HOTSPLIT.COUNT v => 7
         HOTSPLIT.MERGE v => OK
         HOTSPLIT.STOCK s 1 => OK
         HOTSPLIT.CLAIM s ada o => GRANTED
         HOTSPLIT.ZADD z 1 ada => 1
         HOTSPLIT.ZRANK z ada => 0
         HOTSPLIT.DEL z => 1",
    );
    assert!(info(&mut cli, "hotsplit_relayed_calls") >= 10);
    assert_eq!(info(&mut cli, "total_connections_received"), connections);
}

#[test]
fn the_servers_own_rules_hold_for_what_a_node_asks_of_itself() {
    let cluster = Cluster::new(1, 0);
    let (node, mut cli) = (&cluster[0], cluster[0].cli());
    cli.ok("HOTSPLIT.INCRBY n 1");
    for (rule, code, end) in [
        ("min-replicas-to-write 1", "-NOREPLICAS", "min-replicas-to-write 0"),
        ("maxmemory 1", "-OOM", "maxmemory 0"),
    ] {
        node.ok(&format!("CONFIG SET {rule}"));
        assert_starts!(cli.say("HOTSPLIT.ANY INCRBY n 1"), code);
        node.ok(&format!("CONFIG SET {end}"));
    }
    node.ok("CLIENT PAUSE 60000 WRITE");
    let mut writer = Wire::open(node.port, false);
    writer.send(&words("HOTSPLIT.ANY INCRBY n 10"));
    // The caller, and its relay's connection.
    eventually("the write waits", || info(&mut cli, "blocked_clients") == 2);
    cli.expect("HOTSPLIT.COUNT n => 1\n CLIENT UNPAUSE => OK");
    assert_starts!(writer.receive(), "+OK");
    cli.expect("HOTSPLIT.COUNT n => 11");
}

#[test]
fn no_other_node_builds_on_a_step_that_a_crash_can_take_back() {
    let mut cluster = configured("appendonly yes\nappendfsync always");
    let mut cli = cluster.cli();
    cli.ok("HOTSPLIT.STOCK s 2 LIMIT 2 PARTS 2");
    let parts = cli.sub_keys("s");
    let (home, giver) = (cluster.owner("s"), cluster.owner(&parts[1]));
    let at_home = |buyer: &String| hotsplit::placement::row_of_member(buyer.as_bytes(), 2) == 0;
    let buyer = (0..).map(|number| format!("buyer{number}")).find(at_home).unwrap();
    cluster.settle();

    // The giver's relay moves its own unit to home, and the giver dies before its AOF has that.
    cluster[giver].ok("DEBUG AOF-FLUSH-SLEEP 30000000");
    let claim = format!("HOTSPLIT.ANY CLAIM s {buyer} o UNITS 2");
    Wire::abandon(cluster[giver].port, &words(&claim));
    std::thread::sleep(hotsplit_tests::ms(1000));
    let sold = cluster[home].say(&format!("HOTSPLIT.CLAIMED {} {buyer}", parts[0]));
    cluster[giver].kill();
    cluster[giver].restart();
    cluster.settle();
    assert_eq!(sold, "0");
    cluster[giver]
        .cli()
        .expect(&format!("HOTSPLIT.ANY COUNT s => 2\n {claim} => GRANTED\n HOTSPLIT.ANY COUNT s => 0"));
}

#[test]
fn a_relayed_write_never_runs_in_the_middle_of_a_slow_script() {
    let cluster =
        hotsplit_tests::Spec { shards: 1, config: "busy-reply-threshold 1".into(), ..Default::default() }
            .start();
    let node = &cluster[0];
    let script = "local before = redis.call('GET', KEYS[1]) \
                  for _ = 1, 30000 do if redis.call('GET', KEYS[1]) ~= before then return 'changed' end end return 'same'";
    node.ok("HOTSPLIT.ANY SET k first");
    for round in 0..5 {
        let (mut writer, mut scripter) = (Wire::open(node.port, false), Wire::open(node.port, false));
        [&mut writer, &mut scripter]
            .into_iter()
            .for_each(|caller| assert_starts!(caller.run(&["PING"]), "+PONG"));
        node.freeze();
        writer.send(&words(&format!("HOTSPLIT.ANY SET k {round}")));
        scripter.send(&["EVAL", script, "1", "k"]);
        node.thaw();
        assert!(scripter.receive().contains("same"));
        writer.receive();
    }
}

#[test]
fn a_relay_merges_concurrent_writes_and_each_caller_gets_its_own_result() {
    let cluster = configured("");
    cluster.cli().expect(
        "HOTSPLIT.INCRBY {k}n 0 => OK\n HOTSPLIT.ZADD {k}z 0 ada => 1\n HOTSPLIT.STOCK {k}s 150 => OK",
    );
    let home = &cluster[cluster.owner("k")];
    let merged = |line: fn(usize) -> String| {
        let requests = || cluster.running().map(|node| node.calls("hotsplit.peer|write")).sum::<u64>();
        let (before, replies) = (requests(), at_once(home, (1..=200).map(line)));
        assert!(requests() - before < 150, "{} took {} requests", line(0), requests() - before);
        replies
    };
    assert!(merged(|by| format!("HOTSPLIT.INCRBY {{k}}n {by}")).iter().all(|reply| reply.starts_with("+OK")));
    let sums = merged(|_| "HOTSPLIT.ZINCRBY {k}z 1 ada".into());
    assert_eq!(sums.iter().collect::<std::collections::BTreeSet<_>>().len(), 200);
    let claims = merged(|buyer| format!("HOTSPLIT.CLAIM {{k}}s {buyer} o"));
    let count = |word| claims.iter().filter(|reply| reply.starts_with(word)).count();
    assert_eq!((count("+GRANTED"), count("+SOLDOUT")), (150, 50));
    cluster
        .cli()
        .expect("HOTSPLIT.COUNT {k}n => 20100\n HOTSPLIT.ZSCORE {k}z ada => 200\n HOTSPLIT.COUNT {k}s => 0");

    // The sum of these overflows, but the first hundred fit.
    home.ok(&format!("HOTSPLIT.INCRBY {{k}}full {} PARTS 1", i64::MAX - 100));
    let replies = at_once(home, (0..200).map(|_| "HOTSPLIT.INCRBY {k}full 1".into()));
    assert_eq!(replies.iter().filter(|reply| reply.starts_with("+OK")).count(), 100);
    assert_eq!(home.say("HOTSPLIT.COUNT {k}full"), i64::MAX.to_string());
}

#[test]
fn a_relay_goes_by_the_manifest_that_it_has_leased() {
    let cluster = configured(LONG_LEASE);
    let (home, other) = (&cluster[cluster.owner("n")], &cluster[(cluster.owner("n") + 1) % 3]);
    home.ok("HOTSPLIT.INCRBY n 7");
    eventually("the manifest is leased", || {
        other.say("HOTSPLIT.ANY COUNT n") == "7" && other.stat("copies") == 1
    });
    let (mut cli, before) = (other.cli(), (home.calls("hotsplit.peer|read"), other.stat("fetches")));
    for round in 0..40 {
        std::thread::sleep(hotsplit_tests::ms(2));
        assert_eq!(cli.say(["HOTSPLIT.ANY COUNT n", "HOTSPLIT.ANY COUNT n MAXAGE 1"][round % 2]), "7");
    }
    // One request each for home's part, and none for the manifest but the renewals of its lease.
    let (requests, fetches) = (home.calls("hotsplit.peer|read") - before.0, other.stat("fetches") - before.1);
    assert!(fetches >= 20 && requests < 50, "{requests} requests, with {fetches} fetches");
}

#[test]
fn revocations_share_no_thread_and_no_connection_with_other_work() {
    let cluster = configured(LONG_LEASE);
    let (home, holder) = (&cluster[cluster.owner("{b}")], &cluster[cluster.owner("{a}")]);
    home.ok("SET {b}k old");
    cluster.warm("{b}k");
    home.cli().expect("HOTSPLIT.SET {b}k new => OK\n HOTSPLIT.ANY GET {a}large => nil");
    let clients = holder.cli().text("CLIENT LIST");
    assert!(
        clients.contains("cmd=hotsplit.peer|revoke") && clients.contains("cmd=hotsplit.peer|read"),
        "{clients}"
    );
    #[cfg(target_os = "linux")]
    {
        let threads = std::fs::read_dir(format!("/proc/{}/task", home.pid())).unwrap();
        let names: String = threads
            .flatten()
            .flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")))
            .collect();
        assert!(names.contains("hotsplit-revoke") && names.contains("hotsplit-relay"), "{names}");
    }
}

#[test]
fn a_lost_part_is_logged_once_however_often_it_is_met() {
    let cluster = configured("");
    for node in [&Server::standalone(""), &cluster[cluster.owner("{k}")]] {
        node.say("CONFIG SET hide-user-data-from-log no");
        let (mut cli, key) = (node.cli(), "{k}\n\x1b");
        cli.run(&["HOTSPLIT.INCRBY", key, "1"]);
        let part = hotsplit::placement::sub_key(key.as_bytes(), hotsplit::placement::slot(b"k"));
        assert_eq!(show(&cli.run(&[b"DEL", &part[..]])), "1");
        let lines = || {
            node.log()
                .matches(r#"a split key has lost a part (key "{k}\n\x1b"): PARTLOST the part in slot"#)
                .count()
        };
        eventually("it is logged", || {
            show(&cli.run(&["HOTSPLIT.COUNT", key])).starts_with("-PARTLOST") && lines() > 0
        });
        for _ in 0..25 {
            assert_starts!(show(&cli.run(&["HOTSPLIT.COUNT", key])), "-PARTLOST");
            std::thread::sleep(hotsplit_tests::ms(20));
        }
        assert_eq!(lines(), 1);
    }
}

#[test]
fn a_node_serves_a_later_releases_longer_message_and_turns_down_its_new_ones() {
    let server = Server::standalone("");
    let send = |message: &[u8]| show(&server.cli().run(&[&b"HOTSPLIT.PEER"[..], b"READ", b"k", message]));
    let find = Message::new(&Addressee::Home, &Find).bytes;
    assert!(!send(&find).starts_with('-'));
    assert_eq!(send(&[&find[..], &[1, 7]].concat()), send(&find));
    for to in [Addressee::Home, Addressee::Node { max_age_ms: None }] {
        assert_starts!(
            send(&wire::encode(&(to, "later"))),
            "-TRYAGAIN this node's hotsplit does not know the request"
        );
    }
    assert_starts!(send(&[&[1], &find[1..]].concat()), "-TRYAGAIN this side speaks hotsplit protocol 2");
}
