//! A cluster goes from the released module to this one, node by node and under load.
//!
//! The two need not understand each other. While they are mixed, a call may fail, but no answer may be wrong.

use std::collections::BTreeSet;
use std::path::Path;

use hotsplit::{Claim, Confirm, Error};
use hotsplit_tests::load::{ALL_KEYS, Load, SPLIT_KEYS};
use hotsplit_tests::server::{module, released_module};
use hotsplit_tests::{Cli, Cluster, Server, Spec, eventually, in_parallel, ms};

const SHARDS: usize = 3;
/// For each shard, a hash tag of its own.
const TAGS: [&str; SHARDS] = ["b", "c", "a"];
const PLAYERS: usize = 300;

const EXPIRING_SPLIT_KEYS: [&str; 3] = ["daily:views", "daily:seats", "daily:scores"];
const LASTING_SPLIT_KEYS: [&str; 6] =
    ["views", "seats", "scores", "resplit:views", "resplit:seats", "resplit:scores"];

const STORE: &str = "
    HOTSPLIT.SET page hello => OK
    HOTSPLIT.WRITE hash HSET name ada age 36 => 2
    HOTSPLIT.WRITE list RPUSH x y x => 3
    HOTSPLIT.WRITE set SADD 3 1 2 => 3
    HOTSPLIT.WRITE zset ZADD 2 bob 1 ada => 2
    HOTSPLIT.WRITE stream XADD 1-1 field value => 1-1

    HOTSPLIT.INCRBY views 50 => OK
    HOTSPLIT.INCRBY views#hs{a} -11 => OK
    HOTSPLIT.INCRBY views#hs{b} 1 => OK
    HOTSPLIT.INCRBY views#hs{c} 2 => OK

    HOTSPLIT.STOCK seats 12 LIMIT 5 => OK
    HOTSPLIT.CLAIM seats ada outright UNITS 5 => GRANTED
    HOTSPLIT.CLAIM seats bob paid UNITS 2 HOLD 3600 => GRANTED
    HOTSPLIT.CONFIRM seats bob paid => OK
    HOTSPLIT.CLAIM seats bob cart HOLD 3600 => GRANTED
    HOTSPLIT.CLAIM seats cy cart UNITS 2 HOLD 3600 => GRANTED
    HOTSPLIT.CLAIM seats eve returned UNITS 2 => GRANTED
    HOTSPLIT.RELEASE seats eve returned => 2
    HOTSPLIT.RELEASE seats eve early => 0
    HOTSPLIT.RESTOCK seats 1 => OK

    HOTSPLIT.ZADD scores 7 eve 7 bob 7 cy 7 ada 1.5 dan inf top -inf bottom => 7

    HOTSPLIT.SET daily:page today EX 3600 => OK
    HOTSPLIT.INCRBY daily:views 5 EX 3600 => OK
    HOTSPLIT.STOCK daily:seats 6 EX 3600 => OK
    HOTSPLIT.ZADD daily:scores 1 ada => 1
    HOTSPLIT.EXPIRE daily:scores 3600 => 1

    SET resplit:views 1000 => OK
    HOTSPLIT.SPLIT resplit:views => OK
    HOTSPLIT.INCRBY resplit:views#hs{a} 1 => OK
    HOTSPLIT.SPLIT resplit:views PARTS 2 => OK
    HOTSPLIT.STOCK resplit:seats 9 PARTS 1 => OK
    HOTSPLIT.CLAIM resplit:seats ada o => GRANTED
    HOTSPLIT.CLAIM resplit:seats bob o HOLD 3600 => GRANTED
    HOTSPLIT.CLAIM resplit:seats eve o => GRANTED
    HOTSPLIT.SPLIT resplit:seats => OK";

/// Reads for `HOTSPLIT.ANY`, with their replies for any version.
const READS: &str = "
    GET page => hello
    READ hash HGETALL => [name ada age 36]
    READ list LRANGE 0 -1 => [x y x]
    READ set SMEMBERS => [1 2 3]
    READ zset ZRANGE 0 -1 WITHSCORES => [ada 1 bob 2]
    READ stream XRANGE - + => [[1-1 [field value]]]
    COUNT views => 42
    COUNT seats => 3
    CLAIMED seats ada => 5
    CLAIMED seats bob => 3
    CLAIMED seats eve => 0
    ZRANGE scores 0 -1 WITHSCORES => [bottom -inf dan 1.5 ada 7 bob 7 cy 7 eve 7 top inf]
    ZCARD scores => 7
    ZREVRANK scores cy => 2
    ZSCORE scores top => inf
    GET daily:page => today
    COUNT daily:views => 5
    COUNT daily:seats => 6
    ZRANGE daily:scores 0 -1 WITHSCORES => [ada 1]
    COUNT resplit:views => 1001
    COUNT resplit:seats => 6
    CLAIMED resplit:seats bob => 1";

/// The members and scores of `resplit:scores`, in order. Three at a time are tied.
fn players() -> impl Iterator<Item = (String, usize)> {
    (0..PLAYERS).map(|rank| (format!("player{rank:03}"), rank / 3))
}

fn players_as_shown() -> String {
    format!("[{}]", players().map(|(name, score)| format!("{name} {score}")).collect::<Vec<_>>().join(" "))
}

fn store(cli: &mut Cli) {
    cli.expect(STORE);
    let pairs: String = players().map(|(name, score)| format!(" {score} {name}")).collect();
    cli.expect(&format!(
        "HOTSPLIT.ZADD resplit:scores PARTS 2{pairs} => {PLAYERS}
         HOTSPLIT.SPLIT resplit:scores => OK"
    ));
    for tag in TAGS {
        cli.ok(&format!("HOTSPLIT.INCRBY local:count{{{tag}}} 0 PARTS 1"));
    }
    for key in EXPIRING_SPLIT_KEYS {
        for part in cli.sub_keys(key) {
            eventually("the part has its expiry", || cli.query::<i64>(&format!("PEXPIRETIME {part}")) > 0);
        }
    }
}

/// Asks each of these nodes for all that was stored. Returns the replies that were errors: all others are right.
fn read_stored(nodes: &[Server]) -> Vec<String> {
    let script = format!("{READS}\nZRANGE resplit:scores 0 -1 WITHSCORES => {}", players_as_shown());
    let reads: Vec<_> = script.lines().filter_map(|line| line.trim().split_once(" => ")).collect();
    // All at once, since a call that fails may take until its deadline.
    let errors = in_parallel(nodes.len() * reads.len(), |index| {
        let (node, (read, wanted)) = (index / reads.len(), reads[index % reads.len()]);
        let reply = nodes[node].say(&format!("HOTSPLIT.ANY {read}"));
        assert!(
            reply == wanted || reply.starts_with('-'),
            "node {node}: `{read}` gave `{reply}`, not `{wanted}`"
        );
        (reply != wanted).then_some(reply)
    });
    errors.into_iter().flatten().collect()
}

/// Each order of a stock, as `buyer order units state`.
fn orders(cli: &mut Cli, key: &str) -> BTreeSet<String> {
    let (mut cursor, mut orders) = (0, BTreeSet::new());
    loop {
        let (next, page): (u64, Vec<Vec<String>>) = cli.query(&format!("HOTSPLIT.CLAIMS {key} {cursor}"));
        orders.extend(page.iter().map(|order| order.join(" ")));
        cursor = next;
        if cursor == 0 {
            return orders;
        }
    }
}

/// Checks all that was stored, on every node. Returns what no script can foretell: each name with its expiry.
fn check_stored(cluster: &Cluster) -> Vec<(String, i64)> {
    assert_eq!(read_stored(&cluster.nodes), [""; 0]);
    let mut cli = cluster.cli();
    assert_eq!(
        Vec::from_iter(orders(&mut cli, "seats")),
        ["ada outright 5 confirmed", "bob cart 1 held", "bob paid 2 confirmed", "cy cart 2 held"]
    );
    assert_eq!(
        Vec::from_iter(orders(&mut cli, "resplit:seats")),
        ["ada o 1 confirmed", "bob o 1 held", "eve o 1 confirmed"]
    );
    let mut names = vec!["page".to_string(), "daily:page".into()];
    for key in EXPIRING_SPLIT_KEYS.into_iter().chain(LASTING_SPLIT_KEYS) {
        names.push(key.into());
        names.extend(cli.sub_keys(key));
    }
    let with_expiry = |name: String| {
        let expiry: i64 = cli.query(&format!("PEXPIRETIME {name}"));
        assert!(
            if name.starts_with("daily:") { expiry > 0 } else { expiry == -1 },
            "{name} has expiry {expiry}"
        );
        (name, expiry)
    };
    names.into_iter().map(with_expiry).collect()
}

/// A clean restart loses no write. A failover would not either, but the released module can give a stale
/// read just after one.
fn upgrade(cluster: &mut Cluster, index: usize) {
    let node = &mut cluster[index];
    assert_runs(node, &released_module());
    node.say("SHUTDOWN SAVE");
    eventually("the node has stopped", || !node.is_running());
    node.spec.module = None;
    node.restart();
    assert_runs(node, &module());
    cluster.settle();
}

#[track_caller]
fn assert_runs(node: &Server, module: &Path) {
    let modules: Vec<Vec<redis::Value>> = node.cli().query("MODULE LIST");
    let path = redis::Value::BulkString(module.as_os_str().as_encoded_bytes().into());
    assert!(modules.concat().contains(&path), "{} is not among {modules:?}", module.display());
}

#[track_caller]
fn assert_only_passing(errors: impl IntoIterator<Item = String>) {
    let is_passing = |error: &String| {
        let (code, cause) = error.trim_start_matches('-').split_once(' ').unwrap_or_default();
        matches!(code, "TRYAGAIN" | "UNKNOWN")
            || (code == "ERR" && cause.contains("speaks hotsplit protocol"))
    };
    assert_eq!(
        errors.into_iter().filter(|error| !is_passing(error)).collect::<BTreeSet<_>>(),
        BTreeSet::new()
    );
}

fn check_while_mixed(cluster: &Cluster, load: &Load, upgraded: usize) {
    let answered = load.answered();
    assert_only_passing(read_stored(&cluster.nodes[..SHARDS]));
    // What needs only one shard works on either version.
    for (shard, tag) in TAGS.iter().enumerate() {
        cluster[shard].cli().expect(&format!(
            "HOTSPLIT.SET local:value{{{tag}}} {upgraded} => OK
             HOTSPLIT.GET local:value{{{tag}}} => {upgraded}
             HOTSPLIT.INCRBY local:count{{{tag}}} 1 => OK
             HOTSPLIT.COUNT local:count{{{tag}}} => {upgraded}"
        ));
    }
    // Longer than a lease, so that copies have to be fetched from this mix of nodes.
    std::thread::sleep(ms(600));
    eventually("the load gets some answers", || load.answered() >= answered + 3);
}

fn use_raw_commands(cli: &mut Cli) {
    cli.expect(
        "HOTSPLIT.SET page#hs{a} goodbye GET => hello
         HOTSPLIT.GET page#hs{b} => goodbye
         HOTSPLIT.WRITE hash#hs{c} HINCRBY age 1 => 37

         HOTSPLIT.INCRBY views 1 => OK
         HOTSPLIT.SPLIT views PARTS 2 => OK
         HOTSPLIT.MERGE views => OK
         GET views => 43

         HOTSPLIT.CLAIM seats ada outright UNITS 5 => GRANTED
         HOTSPLIT.CLAIM seats ada more => LIMIT
         HOTSPLIT.CLAIM seats eve returned UNITS 2 => RELEASED
         HOTSPLIT.CLAIM seats eve early => RELEASED
         HOTSPLIT.CONFIRM seats bob cart => OK
         HOTSPLIT.RELEASE seats cy cart => 2
         HOTSPLIT.SPLIT seats PARTS 2 => OK
         HOTSPLIT.CLAIM seats dan rest UNITS 5 => GRANTED
         HOTSPLIT.CLAIM seats fay late => SOLDOUT

         HOTSPLIT.ZINCRBY scores 1 ada => 8
         HOTSPLIT.SPLIT scores PARTS 2 => OK
         HOTSPLIT.MERGE scores => OK
         ZRANGE scores 0 -1 WITHSCORES => [bottom -inf dan 1.5 bob 7 cy 7 eve 7 ada 8 top inf]

         HOTSPLIT.PERSIST daily:views => 1
         HOTSPLIT.DEL daily:seats => 1
         HOTSPLIT.COUNT daily:seats => nil

         HOTSPLIT.INCRBY raw:views 2 => OK
         HOTSPLIT.COUNT raw:views => 2
         HOTSPLIT.STOCK raw:seats 1 => OK
         HOTSPLIT.CLAIM raw:seats ada o => GRANTED
         HOTSPLIT.ZADD raw:scores 1 ada 2 bob => 2
         HOTSPLIT.ZRANGE raw:scores 0 -1 REV => [bob ada]",
    );
}

fn use_the_client(cluster: &Cluster) -> hotsplit::Result<()> {
    let (client, mut cli) = (cluster.client(), cluster.cli());
    assert_eq!(client.get::<String>("daily:page")?, "today");

    client.counter("resplit:views").incr(1)?;
    client.split("resplit:views", None)?;
    assert_eq!(client.counter("resplit:views").total()?, Some(1002));
    client.merge("resplit:views")?;
    assert_eq!(cli.say("GET resplit:views"), "1002");

    let seats = client.stock("resplit:seats");
    client.split("resplit:seats", Some(2))?;
    assert_eq!(seats.confirm("bob", "o")?, Confirm::Confirmed);
    assert_eq!(seats.claim("ada", "more")?, Claim::Limit);
    assert_eq!(seats.release("eve", "o")?, 1);
    assert_eq!(seats.left()?, Some(7));

    assert_eq!(client.leaderboard("resplit:scores").rank("player000")?.unwrap().rank, PLAYERS as u64 - 1);
    client.merge("resplit:scores")?;
    assert_eq!(cli.say("ZRANGE resplit:scores 0 -1 WITHSCORES"), players_as_shown());

    client.set("client:page", "new")?;
    assert_eq!(client.get::<String>("client:page")?, "new");
    client.counter("client:views").incr(2)?;
    assert_eq!(client.counter("client:views").total()?, Some(2));
    client.stock("client:seats").create(1)?;
    assert_eq!(client.stock("client:seats").claim("ada", "o")?, Claim::Granted);
    client.leaderboard("client:scores").add("ada", 1.0)?;
    assert_eq!(client.leaderboard("client:scores").score("ada")?, Some(1.0));
    Ok(())
}

#[test]
fn from_the_released_module_under_load() {
    let mut cluster =
        Spec { shards: SHARDS, replicas: 1, module: Some(released_module()), ..Spec::default() }.start();
    store(&mut cluster.cli());
    let mut load = Load::start_raw(&cluster, &ALL_KEYS, 1);
    let expiries = check_stored(&cluster);
    // Raw calls of each kind have worked. The Rust client joins them now, and may be refused by old nodes.
    assert_eq!(load.replace_callers(&cluster), []);

    // Replicas first.
    for (earlier, index) in (0..cluster.nodes.len()).rev().enumerate() {
        if earlier > 0 {
            check_while_mixed(&cluster, &load, earlier);
        }
        upgrade(&mut cluster, index);
    }
    let errors = load.replace_callers(&cluster);
    assert_only_passing(errors.iter().map(Error::to_string));

    assert_eq!(check_stored(&cluster), expiries);
    let mut cli = cluster.cli();
    for tag in TAGS {
        let writes = cluster.nodes.len() - 1;
        cli.expect(&format!(
            "HOTSPLIT.GET local:value{{{tag}}} => {writes}
             HOTSPLIT.COUNT local:count{{{tag}}} => {writes}"
        ));
    }
    use_raw_commands(&mut cli);
    use_the_client(&cluster).unwrap();
    for key in SPLIT_KEYS {
        cli.ok(&format!("HOTSPLIT.SPLIT {key} PARTS 2"));
    }
    load.finish_without_errors();
    for shard in 0..SHARDS {
        let digest = |node: usize| cluster[node].cli().query::<String>("DEBUG DIGEST");
        eventually("the replica has what its primary has", || digest(shard) == digest(SHARDS + shard));
    }
}
