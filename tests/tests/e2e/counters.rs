//! Counters, and what holds for split keys of every kind.

use hotsplit_tests::{Cli, Cluster, Server, assert_starts, eventually, in_parallel};

#[test]
fn concurrent_first_increments_create_one_counter_and_all_count() {
    let cluster = Cluster::new(3, 0);
    let names: Vec<String> =
        cluster.cli().sub_keys("n").into_iter().chain(["n".into(), "n#hs{a}".into()]).collect();
    in_parallel(20, |caller| {
        let mut cli = cluster.cli();
        (0..50).for_each(|_| {
            cli.ok(&format!("HOTSPLIT.INCRBY {} {}", names[caller % 5], if caller == 0 { -1 } else { 1 }))
        });
    });
    let mut cli = cluster.cli();
    names.iter().for_each(|name| assert_eq!(cli.say(&format!("HOTSPLIT.COUNT {name}")), "900"));
    assert_eq!(cluster.keys().len(), 4);
    let info = cluster.client().info("n").unwrap().unwrap();
    assert!(info.places.iter().all(|part| part.size > Some(0) && part.state == "ready"), "{info:?}");
    cli.expect("HOTSPLIT.COUNT missing => nil\n HOTSPLIT.INCRBY two 1 parts 2 => OK\n HOTSPLIT.INCRBY two 1 PARTS 3 EX 5 => OK\n TTL two => -1");
    assert_eq!(cli.sub_keys("two").len(), 2);
}

#[test]
fn a_total_with_maxage_is_gathered_once_for_all_readers() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    cli.expect(
        "HOTSPLIT.INCRBY n 1 => OK
         HOTSPLIT.COUNT n#hs{a} MAXAGE 600000 => 1
         HOTSPLIT.INCRBY n 1 => OK
         HOTSPLIT.COUNT n#hs{a} MAXAGE 600000 => 1
         HOTSPLIT.COUNT n#hs{a} => 2",
    );
    std::thread::sleep(hotsplit_tests::ms(20));
    cli.expect("HOTSPLIT.COUNT n#hs{a} MAXAGE 10 => 2");
}

/// How to create a key `k` of each kind that reads as 6, and how to read it.
const KINDS: [(&str, &str); 3] = [
    ("HOTSPLIT.INCRBY k 6", "HOTSPLIT.COUNT k"),
    ("HOTSPLIT.STOCK k 6", "HOTSPLIT.COUNT k"),
    ("HOTSPLIT.ZADD k 1 a 2 b 3 c 4 d 5 e 6 f", "HOTSPLIT.ZCARD k"),
];

fn follows_the_manifest(mut cli: Cli, keys: impl Fn() -> Vec<String>) {
    for (create, read) in KINDS {
        let gone = if read.ends_with("ZCARD k") { "0" } else { "nil" };
        for end in ["HOTSPLIT.DEL k", "DEL k", "HOTSPLIT.EXPIRE k 0", "PEXPIRE k 50", "HOTSPLIT.EXPIRE k 1"] {
            cli.expect(&format!("{create} => ...\n {read} => 6\n {end} => 1"));
            assert!(end != "HOTSPLIT.DEL k" || keys().is_empty());
            eventually("nothing is left", || keys().is_empty());
            cli.expect(&format!("{read} => {gone}\n HOTSPLIT.DEL k => 0\n HOTSPLIT.EXPIRE k 5 => 0"));
        }
        cli.say(create);
        let parts = cli.sub_keys("k");
        let changes = [
            ("EXPIRE k 1000", 1000),
            ("PERSIST k", -1),
            ("HOTSPLIT.EXPIRE k 500", 500),
            ("HOTSPLIT.EXPIRE k 2000", 2000),
            ("HOTSPLIT.PERSIST k", -1),
        ];
        for (change, ttl) in changes {
            cli.expect(&format!("{change} => 1"));
            let wanted = if ttl < 0 { -1..=-1 } else { ttl..=ttl + 60 };
            eventually("the parts follow", || {
                parts.iter().all(|part| wanted.contains(&cli.query::<i64>(&format!("TTL {part}"))))
            });
        }
        cli.expect(&format!(
            "RENAME k {{k}}2 => OK\n {read} => {gone}\n {}2 => -PARTLOST...",
            read.replace(" k", " {k}")
        ));
        cli.expect(&format!("RENAME {{k}}2 k => OK\n {read} => 6"));
        // A new key of the name takes over the old one's sub-keys, and none of its data.
        cli.expect(
            "RENAME k {k}2 => OK\n HOTSPLIT.INCRBY k 1 => OK\n HOTSPLIT.COUNT k => 1\n RENAME {k}2 k => OK",
        );
        cli.expect(&format!("{read} => -PARTLOST...\n SET k plain => OK"));
        eventually("only the plain key is left", || keys() == ["k"]);
        cli.say("DEL k");
    }
}

#[test]
fn parts_follow_their_manifest_in_a_cluster() {
    let cluster = Cluster::new(3, 0);
    follows_the_manifest(cluster.cli(), || cluster.keys());
}

#[test]
fn parts_follow_their_manifest_on_a_standalone_server() {
    let server = Server::standalone("");
    let in_database_3 = || {
        let mut cli = server.cli();
        cli.ok("SELECT 3");
        cli
    };
    follows_the_manifest(in_database_3(), || in_database_3().query("KEYS *"));
}

#[test]
fn a_lost_part_is_an_error_until_it_is_written_off() {
    let cluster = Cluster::new(3, 0);
    let (mut cli, client) = (cluster.cli(), cluster.client());
    let evict = "CONFIG SET maxmemory-policy allkeys-random maxmemory 1";
    for ((create, read), loss) in KINDS.into_iter().zip(["DEL $", evict, "SET $ other"]) {
        cli.say(create);
        let lost = client.info("k").unwrap().unwrap().places.remove(1);
        let (sub_key, node) =
            (lost.row.sub_key.escape_ascii().to_string(), &cluster[cluster.owner_of_slot(lost.row.slot)]);
        node.cli().pipeline([&loss.replace('$', &sub_key), "PING", "CONFIG SET maxmemory 0"]);
        assert_starts!(cli.say(read), format!("-PARTLOST the part in slot {}", lost.row.slot));
        assert_eq!(client.info("k").unwrap().unwrap().places[1].state, "lost");
        let name = crate::names_in_row(1).next().unwrap();
        let writes = [format!("INCRBY {sub_key} 1"), format!("CLAIM k {name} o"), format!("ZADD k 1 {name}")];
        assert_eq!(
            writes
                .iter()
                .filter(|write| cli.say(&format!("HOTSPLIT.{write}")).starts_with("-PARTLOST"))
                .count(),
            1
        );
        assert_eq!(client.repair("k"), Ok(vec![lost.row]));
        cli.expect(&format!(
            "{read} => {}\n HOTSPLIT.REPAIR k => []\n HOTSPLIT.DEL k => 1",
            6 - lost.size.unwrap()
        ));
    }
}

#[test]
fn out_of_memory_is_a_clear_error_that_changes_nothing() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    cli.expect("HOTSPLIT.INCRBY n 1 => OK\n HOTSPLIT.STOCK s 9 => OK\n HOTSPLIT.ZADD z 1 a => 1");
    let keys = cluster.keys();
    cluster[(cluster.owner("new") + 1) % 3].ok("CONFIG SET maxmemory 1");
    cli.expect("HOTSPLIT.STOCK new 5 => -OOM...\n HOTSPLIT.INCRBY new 5 => -OOM...");
    cluster.everywhere("CONFIG SET maxmemory 1");
    cli.expect(
        "HOTSPLIT.INCRBY n 1 => -OOM...
         HOTSPLIT.ANY INCRBY n 1 => -OOM...
         HOTSPLIT.ANY CLAIM s ada o => -OOM...
         HOTSPLIT.ZADD z 1 b => -OOM...
         HOTSPLIT.WRITE v APPEND x => -OOM...
         HOTSPLIT.COUNT n => 1
         HOTSPLIT.COUNT s => 9",
    );
    assert_eq!(cluster.keys(), keys);
    cli.expect("HOTSPLIT.ZREM z a => 1\n HOTSPLIT.DEL n => 1");
}
