use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use hotsplit_tests::load::{Load, SPLIT_KEYS};
use hotsplit_tests::{Cli, Cluster, Server, assert_starts, eventually, in_parallel};

fn fill(cli: &mut Cli, command: &str, members: u32) {
    let pairs: String = (0..members).map(|member| format!(" {member} m{member}")).collect();
    cli.expect(&format!("{command}{pairs} => {members}"));
}

fn round_trip(mut cli: Cli, keys: impl Fn() -> Vec<String>) {
    cli.expect("SET n -41 EX 1000 => OK\n SET text 007 => OK\n HOTSPLIT.SPLIT text => -ERR value is not an integer...\n DEL text => 1");
    cli.expect(
        "RPUSH list a => 1\n HOTSPLIT.SPLIT list => -WRONGTYPE the key is a plain list...\n DEL list => 1",
    );
    fill(&mut cli, "ZADD z", 2000);
    cli.run(&[&b"ZADD"[..], b"z", b"inf", &[0xff; 40], b"-inf", b""]);
    let before = cli.say("ZRANGE z 0 -1 WITHSCORES");
    cli.expect(
        "HOTSPLIT.SPLIT n => OK
         HOTSPLIT.SPLIT z => OK
         HOTSPLIT.SPLIT z => OK
         INCR n => -WRONGTYPE...
         ZADD z 1 a => -WRONGTYPE...
         HOTSPLIT.INCRBY n#hs{a} 50 => OK
         HOTSPLIT.COUNT n => 9",
    );
    assert_eq!(cli.say("HOTSPLIT.ZRANGE z 0 -1 WITHSCORES"), before);
    cli.expect("HOTSPLIT.MERGE n#hs{a} => OK\n HOTSPLIT.MERGE z => OK\n GET n => 9\n TTL z => -1");
    assert_eq!(cli.say("ZRANGE z 0 -1 WITHSCORES"), before);
    assert!((900..=1000).contains(&cli.query::<u32>("TTL n")));
    cli.expect("HOTSPLIT.ZADD empty 1 a => 1\n HOTSPLIT.ZREM empty a => 1\n HOTSPLIT.MERGE empty => OK");
    let mut left = keys();
    left.sort();
    assert_eq!(left, ["n", "z"]);
}

#[test]
fn a_plain_key_splits_and_merges_back_unchanged() {
    let (cluster, server) = (Cluster::new(3, 0), Server::standalone(""));
    round_trip(cluster.cli(), || cluster.keys());
    round_trip(server.cli(), || server.cli().query("KEYS *"));
}

#[test]
fn no_write_is_lost_while_a_key_changes_form() {
    let cluster = Cluster::new(3, 0);
    let (client, is_done) = (cluster.client(), AtomicBool::new(false));
    cluster.cli().expect("SET n 0 => OK\n ZADD z 0 first => 1");
    let counts = in_parallel(4, |caller| {
        if caller == 0 {
            for key in ["n", "z"].repeat(6) {
                client.split(key, None).unwrap();
                client.merge(key).unwrap();
            }
            is_done.store(true, SeqCst);
        }
        let (mut cli, mut count) = (cluster.cli(), 0);
        while !is_done.load(SeqCst) {
            for command in ["INCRBY n 1".to_string(), format!("ZINCRBY z 1 m{}", count % 50)] {
                // Whichever form the key has, one of the two works and the other changes nothing.
                let forms = [command.clone(), format!("HOTSPLIT.{command}")];
                let reply = forms
                    .iter()
                    .cycle()
                    .take(10_000)
                    .map(|form| cli.say(form))
                    .find(|reply| !reply.starts_with("-WRONGTYPE"))
                    .unwrap();
                assert!(!reply.starts_with('-'), "{command}: {reply}");
            }
            count += 1;
        }
        count
    });
    let (mut cli, total) = (cluster.cli(), counts.iter().sum::<u64>());
    let scores: Vec<(String, u64)> = cli.query("ZRANGE z 0 -1 WITHSCORES");
    assert_eq!((cli.query("GET n"), scores.iter().map(|row| row.1).sum()), (total, total));
}

#[test]
fn all_kinds_grow_and_shrink_under_load() {
    let cluster = Cluster::new(4, 1);
    let (load, client) = (Load::start(&cluster, &SPLIT_KEYS, 1), cluster.client());
    for parts in [2, 4, 1, 3] {
        SPLIT_KEYS.iter().for_each(|key| client.split(*key, Some(parts)).unwrap());
        assert_eq!(cluster.keys().len(), 3 * (parts + 1));
        load.run_on();
    }
    load.finish_without_errors();
}

#[test]
fn one_more_part_takes_its_share_and_reports_progress() {
    let cluster = Cluster::new(6, 0);
    let (mut cli, client) = (cluster.cli(), cluster.client());
    fill(&mut cli, "HOTSPLIT.ZADD z PARTS 5", 60_000);
    let before = client.info("z").unwrap().unwrap();
    assert!(before.needs_split);
    let mut reports = Vec::new();
    client.split_with_progress("z", None, |moved, of| reports.push((moved, of))).unwrap();
    assert!(!reports.is_empty() && reports.is_sorted_by_key(|report| report.0), "{reports:?}");
    assert!(reports.iter().all(|(_, of)| (8000..12_000).contains(of)), "{reports:?}");
    let after = client.info("z").unwrap().unwrap();
    let given: i64 =
        before.places.iter().zip(&after.places).map(|(old, new)| old.size.unwrap() - new.size.unwrap()).sum();
    assert!(
        !after.needs_split && (9500..10_500).contains(&given) && after.places[5].size == Some(given),
        "{after:?}"
    );

    // Two parts come to share a shard, and only one of them moves.
    cluster.migrate(after.places[4].row.slot, cluster.owner_of_slot(after.places[1].row.slot));
    cluster.settle();
    assert_starts!(cli.say("HOTSPLIT.INFO z"), "[kind leaderboard state ready expiry -1 needs-split 1");
    cli.expect("HOTSPLIT.SPLIT z => OK\n HOTSPLIT.ZCARD z => 60000");
    let stayed = client
        .plan("z")
        .unwrap()
        .iter()
        .zip(&after.places)
        .map(|(new, old)| new.slot == old.row.slot)
        .collect::<Vec<_>>();
    assert_eq!(stayed, [true, true, true, true, false, true]);
}

#[test]
fn holds_and_limits_move_with_their_buyers() {
    let cluster = Cluster::new(3, 0);
    let (client, mut cli) = (cluster.client(), cluster.cli());
    cli.ok("HOTSPLIT.STOCK s 100 PARTS 1");
    (0..60).for_each(|buyer| {
        cli.expect(&format!(
            "HOTSPLIT.CLAIM s {buyer} o HOLD {} => GRANTED",
            if buyer < 20 { 3 } else { 600 }
        ))
    });
    cli.expect("HOTSPLIT.RELEASE s late o => 0\n HOTSPLIT.SPLIT s => OK\n HOTSPLIT.SPLIT s PARTS 2 => OK\n HOTSPLIT.CLAIM s late o => RELEASED");
    (20..60).for_each(|buyer| cli.expect(&format!("HOTSPLIT.CLAIM s {buyer} again => LIMIT")));
    eventually("the short holds have run out", || client.stock("s").left() == Ok(Some(60)));
}

#[test]
fn racing_splits_merges_and_deletes_end_consistent() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    for rival in ["SPLIT z#hs{a} PARTS 1", "SPLIT z", "MERGE z#hs{b}", "DEL z"].repeat(3) {
        fill(&mut cli, "HOTSPLIT.ZADD z PARTS 2", 1500);
        let replies =
            in_parallel(2, |side| cluster.cli().say(&format!("HOTSPLIT.{}", ["SPLIT z", rival][side])));
        assert!(
            replies.iter().all(|reply| ["OK", "1", "-ERR no such key"].contains(&&**reply)),
            "{rival}: {replies:?}"
        );
        let (members, keys) = match &*cli.say("TYPE z") {
            "hash" => (cli.say("HOTSPLIT.ZCARD z"), cli.sub_keys("z").len() + 1),
            kind => (cli.say("ZCARD z"), usize::from(kind == "zset")),
        };
        assert_eq!(members, if rival == "DEL z" { "0" } else { "1500" });
        eventually("no stray part is left", || cluster.keys().len() == keys);
        cli.say("HOTSPLIT.DEL z");
    }
}

#[test]
fn out_of_memory_half_way_loses_nothing() {
    let cluster = Cluster::new(3, 0);
    let (mut cli, client) = (cluster.cli(), cluster.client());
    let full = &cluster[cluster.owner(&cli.sub_keys("z")[1])];
    fill(&mut cli, "HOTSPLIT.ZADD z PARTS 1", 60_000);
    full.ok(&format!("CONFIG SET maxmemory {}", full.used_memory() + (1 << 20)));
    cli.expect("HOTSPLIT.SPLIT z => -OOM...\n HOTSPLIT.ZCARD z => 60000\n HOTSPLIT.ZRANK z m31234 => 31234");
    assert!(client.info("z").unwrap().unwrap().progress.is_some_and(|(moved, of)| 0 < moved && moved < of));
    full.ok("CONFIG SET maxmemory 0");
    eventually("home finishes the move", || client.info("z").unwrap().unwrap().state == "ready");
    assert_eq!(client.leaderboard("z").members().count(), 60_000);
}

#[test]
fn a_key_merges_while_its_slot_is_migrating() {
    let cluster = Cluster::new(3, 0);
    let (mut cli, home) = (cluster.cli(), cluster.owner("k"));
    cli.expect("HOTSPLIT.INCRBY k 42 => OK\n HOTSPLIT.ZADD {k}z 1 a 2 b => 2");
    cluster.begin_migration(hotsplit::placement::slot(b"k"), home, (home + 1) % 3);
    cli.expect("HOTSPLIT.MERGE k => OK\n GET k => 42\n HOTSPLIT.MERGE {k}z => OK\n ZCARD {k}z => 2");
    cli.expect("HOTSPLIT.SPLIT k => -UNKNOWN...\n GET k => 42");
}
