use hotsplit_tests::cli::show;
use hotsplit_tests::messages::{Sample, manifest_of, samples};
use hotsplit_tests::{Cli, Cluster, Server};
use rand::prelude::*;

const KEYS: [&str; 5] = ["value", "counter", "stock", "board", "missing"];

fn create_keys(cli: &mut Cli) {
    KEYS.iter().for_each(|key| drop(cli.say(&format!("DEL {key}"))));
    cli.expect("SET value 5 => OK\n HOTSPLIT.INCRBY counter 5 => OK\n HOTSPLIT.STOCK stock 5 => OK\n HOTSPLIT.ZADD board 5 a => 1");
}

#[test]
fn a_refusal_names_its_cause_and_changes_nothing() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    create_keys(&mut cli);
    let digests = || cluster.running().map(|node| node.say("DEBUG DIGEST")).collect::<Vec<_>>();
    let before = digests();
    cli.expect(
        "HOTSPLIT.GET => -ERR wrong number of arguments for 'hotsplit.get' command
         HOTSPLIT.DEL value counter => -ERR wrong number of arguments for 'hotsplit.del' command
         HOTSPLIT.ANY SET value => -ERR wrong number of arguments for 'hotsplit.any|set' command
         HOTSPLIT.ANY NOPE value => -ERR unknown subcommand...
         HOTSPLIT.GET value NOPE => -ERR syntax error
         HOTSPLIT.GET value MAXAGE => -ERR syntax error
         HOTSPLIT.GET value MAXAGE -1 => -ERR MAXAGE must be at least 0
         HOTSPLIT.GET value LOAD 0 => -ERR LOAD must be from 1 to 3600000
         HOTSPLIT.GET a#hs%7Ba}#hs{a} => -ERR names that end in #hs{tag} are reserved for sub-keys
         HOTSPLIT.PLAN value PARTS 0 => -ERR PARTS must be at least 1
         HOTSPLIT.EXPIRE counter 9223372036854775807 => -ERR invalid expire time
         HOTSPLIT.INCRBY missing 1.5 => -ERR value is not an integer or out of range
         HOTSPLIT.INCRBY missing 1 EX 0 => -ERR invalid expire time
         HOTSPLIT.INCRBY missing 9223372036854775807 => -ERR increment or decrement would overflow...
         HOTSPLIT.INCRBY counter 9223372036854775807 => -ERR increment or decrement would overflow...
         HOTSPLIT.INCRBY counter -9223372036854775808 => -ERR increment or decrement would overflow...
         HOTSPLIT.INCRBY value 1 => -WRONGTYPE the key is a plain string, not a split key; HOTSPLIT.SPLIT turns an integer into a counter
         HOTSPLIT.INCRBY stock 1 => -WRONGTYPE the key is a split stock...
         HOTSPLIT.COUNT board => -WRONGTYPE the key is a split leaderboard...
         HOTSPLIT.STOCK missing 0 => -ERR units must be from 1 to 1000000000000000
         HOTSPLIT.STOCK missing 5 LIMIT -1 => -ERR LIMIT must be from 1 to 1000000000000000
         HOTSPLIT.STOCK value 5 => -ERR the key exists...
         HOTSPLIT.STOCK stock 5 => -ERR the key exists...
         HOTSPLIT.RESTOCK stock -5 => -ERR units must be from 1...
         HOTSPLIT.RESTOCK stock 1000000000000000 => -ERR the stock would overflow...
         HOTSPLIT.RESTOCK missing 1 => -ERR no such stock...
         HOTSPLIT.CLAIM stock ada o UNITS 0 => -ERR UNITS must be from 1...
         HOTSPLIT.CLAIM stock ada o HOLD 0 => -ERR HOLD must be from 1...
         HOTSPLIT.CLAIM missing ada o => -ERR no such stock...
         HOTSPLIT.CLAIM counter ada o => -WRONGTYPE the key is a split counter...
         HOTSPLIT.CONFIRM stock ada o => -ERR no such order
         HOTSPLIT.CLAIMS stock x => -ERR invalid cursor
         HOTSPLIT.ZADD board 1 b nan c => -ERR value is not a valid float
         HOTSPLIT.ZINCRBY board 1 a 2 b => -ERR syntax error
         HOTSPLIT.ZADD missing XX 1 b => 0
         HOTSPLIT.ZRANGE board - + BYLEX => -ERR syntax error, BYLEX is not supported on a leaderboard
         HOTSPLIT.ZAROUND board a -1 => -ERR n must be at least 0
         HOTSPLIT.MERGE stock => -WRONGTYPE a stock has no plain form...
         HOTSPLIT.MERGE value => -WRONGTYPE...
         HOTSPLIT.SPLIT missing => -ERR no such key
         HOTSPLIT.PEER READ value nonsense => -ERR malformed peer message
         HOTSPLIT.PEER RENDER => -NOPERM...",
    );
    assert_eq!(digests(), before);
}

fn junk(rng: &mut StdRng) -> Vec<u8> {
    const WORDS: &str = "0 1 -1 2 7 1e400 nan -inf (5 9223372036854775807 -9223372036854775808 18446744073709551615 NX XX GT CH INCR EX PX \
                         GET PARTS ID MAXAGE TICKET LIMIT UNITS HOLD COUNT MATCH * BYSCORE REV WITHSCORES WITHSCORE ASC HGETALL APPEND a";
    match rng.random_range(0..8) {
        0 => (0..rng.random_range(0..40))
            .map(|_| *[0, b'\r', b'\n', 0xff, b'%', b's', rng.random()].choose(rng).unwrap())
            .collect(),
        _ => WORDS.split(' ').choose(rng).unwrap().into(),
    }
}

fn any_name(rng: &mut StdRng, key: &str) -> Vec<u8> {
    match rng.random_range(0..3) {
        0 => key.into(),
        1 => hotsplit::placement::sub_key(key.as_bytes(), hotsplit::placement::slot(key.as_bytes())),
        _ => hotsplit::placement::sub_key(key.as_bytes(), rng.random_range(0..16384)),
    }
}

#[test]
fn every_parser_survives_arbitrary_words() {
    let (cluster, standalone, mut rng) =
        (Cluster::new(3, 0), Server::standalone(""), StdRng::seed_from_u64(1));
    let mut commands: Vec<String> = standalone.cli().query("COMMAND LIST FILTERBY MODULE hotsplit");
    commands.sort();
    assert!(commands.len() > 70);
    for mut cli in [cluster.cli(), standalone.cli()] {
        for step in 0..8000 {
            if step % 500 == 0 {
                create_keys(&mut cli);
            }
            let mut words: Vec<Vec<u8>> =
                commands.choose(&mut rng).unwrap().split('|').map(Vec::from).collect();
            let key = KEYS.choose(&mut rng).unwrap();
            words.push(any_name(&mut rng, key));
            words.extend((0..rng.random_range(0..6)).map(|_| junk(&mut rng)).collect::<Vec<_>>());
            let reply = show(&cli.run(&words));
            // Junk can begin with the number of another protocol.
            let is_passing = reply.starts_with("-TRYAGAIN") && !reply.contains("speaks hotsplit protocol");
            assert!(!reply.starts_with("-UNKNOWN") && !is_passing, "{words:?}: {reply}");
        }
    }
}

#[test]
fn every_peer_message_survives_arbitrary_bytes() {
    let (server, mut rng) = (Server::standalone(""), StdRng::seed_from_u64(2));
    let (mut cli, mut served) = (server.cli(), 0);
    for _ in 0..300 {
        cli.ok("FLUSHALL");
        create_keys(&mut cli);
        let key = KEYS[rng.random_range(1..4)];
        // Some of them delete or merge the key, and would leave the rest nothing to work on.
        let mut all = samples(&manifest_of(&mut cli, key));
        all.shuffle(&mut rng);
        for Sample { name: request, request: mut bytes, .. } in all.into_iter().take(30) {
            for _ in 0..rng.random_range(0..3) {
                let at = rng.random_range(1..=bytes.len());
                let largest_number = [[0xff; 9].as_slice(), &[1]].concat();
                let noise = &[vec![rng.random()], vec![0], vec![1], largest_number][rng.random_range(0..4)];
                drop(bytes.splice(at..bytes.len().min(at + 1), noise.to_vec()));
            }
            let name = any_name(&mut rng, key);
            for class in ["READ", "WRITE", "SETTLE"] {
                let reply = show(&cli.run(&[b"HOTSPLIT.PEER", class.as_bytes(), &name, &bytes]));
                assert!(!reply.starts_with("-UNKNOWN"), "{request:?} as {bytes:?}: {reply}");
                served += usize::from(!reply.starts_with('-'));
            }
            cli.run(&[&b"HOTSPLIT.PEER"[..], b"REVOKE", &bytes]);
        }
    }
    assert!(served > 1000, "only {served} messages got past the parser");
    assert_eq!(server.stat("panics"), 0);
}

#[test]
fn a_newer_or_damaged_format_is_refused() {
    let server = Server::standalone("");
    let mut cli = server.cli();
    create_keys(&mut cli);
    let part = cli.sub_keys("counter").remove(0);
    cli.expect(&format!(
        "SETBIT {part} 326 1 => 0\n HOTSPLIT.COUNT counter => -ERR the key was stored by a newer hotsplit..."
    ));
    cli.expect(
        "HSET stock hotsplit:format 2 => 0
         HOTSPLIT.CLAIM stock a o => -ERR the key was stored by a newer hotsplit: this module reads format 1, so upgrade it
         HOTSPLIT.SET stock v => -ERR the key was stored by a newer hotsplit...
         HSET board hotsplit:manifest {} => 0
         HOTSPLIT.ZCARD board => -ERR the key's manifest is damaged...",
    );
}
