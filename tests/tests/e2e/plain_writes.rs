use hotsplit_tests::cli::show;
use hotsplit_tests::{Cli, eventually};

use crate::{LONG_LEASE, configured};

#[test]
fn every_plain_change_opens_a_round() {
    let cluster = configured(LONG_LEASE);
    let home = &cluster[cluster.owner("k")];
    let lines = |lines: &'static [&'static str]| move |cli: &mut Cli| drop(cli.pipeline(lines));
    let restore = |cli: &mut Cli| {
        cli.ok("SET {k}other restored");
        let dump: Vec<u8> = cli.query("DUMP {k}other");
        assert_eq!(show(&cli.run(&[&b"RESTORE"[..], b"k", b"0", &dump, b"REPLACE"])), "OK");
    };
    let script = |cli: &mut Cli| drop(cli.run(&["EVAL", "redis.call('SET', KEYS[1], 'scripted')", "1", "k"]));
    type Change<'a> = &'a dyn Fn(&mut Cli);
    let changes: [(Change, &str); 12] = [
        (&lines(&["SET k set"]), "set"),
        (&lines(&["APPEND k er"]), "older"),
        (&lines(&["RENAME k {k}other"]), "nil"),
        (&lines(&["SET {k}other renamed", "RENAME {k}other k"]), "renamed"),
        (&restore, "restored"),
        (&lines(&["UNLINK k"]), "nil"),
        (&lines(&["PEXPIRE k 20"]), "nil"),
        (&script, "scripted"),
        (&lines(&["MULTI", "SET k a", "APPEND k b", "EXEC"]), "ab"),
        (&lines(&["FLUSHALL"]), "nil"),
        (&lines(&["DEBUG RELOAD NOSAVE"]), "saved"),
        (
            &lines(&[
                "CONFIG SET maxmemory-policy allkeys-random maxmemory 1",
                "PING",
                "CONFIG SET maxmemory 0",
            ]),
            "nil",
        ),
    ];
    let mut cli = cluster.cli();
    for (change, wanted) in changes {
        home.cli().expect("SET k saved => OK\n SAVE => OK\n HOTSPLIT.SET k old => OK");
        cluster.settle();
        let (sub_keys, rounds) = (cluster.warm("k"), home.stat("rounds"));
        change(&mut home.cli());
        assert!(home.stat("rounds") > rounds, "no round led to {wanted}");
        eventually("the copies follow", || {
            sub_keys.iter().all(|sub_key| cli.say(&format!("HOTSPLIT.GET {sub_key}")) == wanted)
        });
    }
    assert_eq!(home.stat("round_timeouts"), 0);
}

#[test]
fn a_change_that_fires_no_event_is_seen_at_the_next_renewal() {
    let cluster = configured("");
    let (mut cli, key) = (cluster.cli(), "key:0");
    let sub_key = cluster.warm(key).remove(1);
    cluster[cluster.owner(key)].ok("DEBUG POPULATE 1");
    eventually("the copy follows", || cli.say(&format!("HOTSPLIT.GET {sub_key}")) == "value:0");
}
