use hotsplit_tests::cli::{Wire, words};
use hotsplit_tests::{Cluster, Server, assert_starts};

#[test]
fn inner_commands_reply_with_the_very_bytes_of_redis() {
    let (cluster, reference) = (Cluster::new(3, 0), Server::standalone(""));
    let script = "
        R HGETALL, W HSET a 1 b 2 c 3, R HGETALL, R hmget a x, R HGET x, W HINCRBYFLOAT a 0.5, R HGETALL, R LLEN, R TYPE, W DEL,
        W LPOP 2, W RPUSH a b c, R LRANGE 0 -1, R LPOS x, W LPOP 2, R LRANGE 0 -1, W LSET 9 x, W DEL,
        W SADD 1 2 3, R SMEMBERS, R SMISMEMBER 1 9, R SUNION, W SREM 2, R SMEMBERS, R EXISTS, W DEL,
        W ZADD 1.5 a inf b 0.1 c, R ZRANGE 0 -1 WITHSCORES, R ZSCORE c, R ZMSCORE a x, W ZINCRBY 0.2 c, W ZPOPMIN, R ZRANK x, W DEL,
        W GEOADD 13.36 38.11 p, R GEOPOS x, R GEODIST p p, W DEL,
        W SETBIT 9 1, R BITCOUNT, R GETBIT 9, W BITFIELD INCRBY u8 0 1, R GET, R TTL, W INCR, W DEL,
        W PFADD a b, W PFCOUNT, W DEL, W XADD 1-1 f v, R XRANGE - +, W DEL";
    let names = cluster.cli().sub_keys("k");
    for resp3 in [false, true] {
        let mut plain = Wire::open(reference.port, resp3);
        let mut ways: Vec<_> = names
            .iter()
            .map(String::as_str)
            .chain(["k"])
            .map(|name| (name, Wire::open(cluster[cluster.owner(name)].port, resp3)))
            .collect();
        for (number, line) in script.split(',').enumerate() {
            let [kind, command, arguments @ ..] = &words(line)[..] else { unreachable!() };
            let wanted = plain.run(&[&[*command, "k"], arguments].concat());
            // A read goes every way, and twice: a copy's first reply and its later ones are made differently.
            let (outer, turns) =
                if *kind == "W" { ("HOTSPLIT.WRITE", number..number + 1) } else { ("HOTSPLIT.READ", 0..8) };
            for turn in turns {
                let (name, wire) = &mut ways[turn % 4];
                assert_eq!(
                    wire.run(&[&[outer, *name, *command], arguments].concat()),
                    wanted,
                    "{line} on {name}"
                );
            }
        }
    }
    assert!(cluster.stat("hits") > 100);

    // In RESP3, Redis spells coordinates with more digits than a double has. The numbers are the same.
    let (client, mut add) = (cluster.client(), redis::cmd("GEOADD"));
    client.write::<()>(add.arg("k").arg(13.36).arg(38.11).arg("p")).unwrap();
    let position: Vec<Vec<f64>> = client.read(redis::cmd("GEOPOS").arg("k").arg("p")).unwrap();
    assert_eq!(position, cluster.cli().query::<Vec<Vec<f64>>>("GEOPOS k p"));
}

#[test]
fn draws_and_clocks_go_home() {
    let cluster = Cluster::new(3, 0);
    let (mut cli, sub_key) = (cluster.cli(), cluster.cli().sub_keys("k").remove(1));
    cli.expect("HOTSPLIT.WRITE k SADD a b c d e f => 6\n HOTSPLIT.EXPIRE k 100 => 1");
    let draws: std::collections::HashSet<_> =
        (0..50).map(|_| cli.say(&format!("HOTSPLIT.READ {sub_key} SRANDMEMBER"))).collect();
    assert!(draws.len() > 2);
    let before: u64 = cli.query(&format!("HOTSPLIT.READ {sub_key} PTTL"));
    std::thread::sleep(hotsplit_tests::ms(5));
    assert!(cli.query::<u64>(&format!("HOTSPLIT.READ {sub_key} MAXAGE 1000 PTTL")) < before);
    assert_eq!(cluster.stat("hits"), 0);
}

#[test]
fn a_modules_draws_go_home_and_its_plain_reads_get_copies() {
    let cluster = Cluster::new(3, 0);
    let (mut cli, sub_key) = (cluster.cli(), cluster.cli().sub_keys("k").remove(1));
    if (0..9).any(|number| cli.say(&format!("VADD k VALUES 2 1 {number} m{number}")).starts_with('-')) {
        return println!("skipped: this server has no vector sets");
    }
    let draws: std::collections::HashSet<_> =
        (0..50).map(|_| cli.say(&format!("HOTSPLIT.READ {sub_key} VRANDMEMBER"))).collect();
    assert!(draws.len() > 2 && cluster.stat("hits") == 0, "{draws:?}");
    hotsplit_tests::eventually("a copy serves the read", || {
        cli.say(&format!("HOTSPLIT.READ {sub_key} VCARD")) == "9" && cluster.stat("hits") > 0
    });
}

#[test]
fn only_a_command_on_the_one_key_is_let_through() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    cli.expect("RPUSH k 2 1 => 2\n HOTSPLIT.INCRBY n 1 => OK");
    let forbidden = [
        "BLPOP 0",
        "MGET {k}2",
        "RENAME {k}2",
        "DEL {k}2",
        "SUNIONSTORE {k}2",
        "SORT BY x*",
        "SORT_RO",
        "EVAL 0",
        "FLUSHALL",
        "CONFIG GET",
        "SHUTDOWN",
        "MOVE 1",
        "WATCH",
        "SUBSCRIBE",
        "SPUBLISH m",
        "KEYS",
        "HOTSPLIT.GET",
        "OBJECT FREQ",
        "MIGRATE 1 k 0 1",
    ];
    for name in ["k".to_string(), cli.sub_keys("k").remove(1)] {
        for (outer, inner) in forbidden.iter().flat_map(|inner| [("READ", inner), ("WRITE", inner)]) {
            let reply = cli.say(&format!("HOTSPLIT.{outer} {name} {inner}"));
            assert!(
                reply.starts_with("-ERR") && reply.contains("is not allowed here"),
                "{outer} {inner}: {reply}"
            );
        }
        cli.expect(&format!(
            "HOTSPLIT.READ {name} LPOP => -ERR 'lpop' may write: use HOTSPLIT.WRITE
             HOTSPLIT.READ {name} PFCOUNT => -ERR 'pfcount' may write: use HOTSPLIT.WRITE
             HOTSPLIT.WRITE {name} LLEN => -ERR 'llen' only reads: use HOTSPLIT.READ
             HOTSPLIT.READ {name} NOPE => -ERR unknown inner command
             HOTSPLIT.READ {name} MAXAGE 5 => -ERR unknown inner command
             HOTSPLIT.READ {name} LINDEX => -ERR wrong number of arguments for 'lindex' command
             HOTSPLIT.GET {name} => -WRONGTYPE the key is a list: HOTSPLIT.READ reads any type"
        ));
    }
    assert_eq!(cli.say("LRANGE k 0 -1"), "[2 1]");
    for command in ["GET n", "SET n 1", "READ n HGETALL", "WRITE n HSET a b"] {
        assert_starts!(cli.say(&format!("HOTSPLIT.{command}")), "-WRONGTYPE the key is a split counter");
    }
}
