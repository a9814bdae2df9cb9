//! The users of the manual's "Access".

use std::time::Duration;

use hotsplit::blocking::Client;
use hotsplit::{Claim, Confirm, Options};
use hotsplit_tests::server::free_port;
use hotsplit_tests::{Cli, Server, Spec, assert_starts, eventually};
use redis::Value;

use super::{app_url, assert_nothing_was_denied, output_of, program, set_up_access};

const EXAMPLES: [&str; 3] = [
    "docs/examples/python/example.py",
    "docs/examples/node/with-ioredis.js",
    "docs/examples/node/with-node-redis.js",
];
const OUTPUT: &str = "\
views: 100
page: old
page: new
coupons: 10 granted, 20 sold out
top: player:29 player:28 player:27
";

/// With a password for the default user, a connection that does not sign in gets nowhere.
fn locked() -> Spec {
    Spec { password: Some("hunter2".into()), ..Spec::default() }
}

fn as_app(cli: Cli) -> Cli {
    cli.signed_in("app", "password")
}

fn use_every_kind_of_key(url: &str) -> hotsplit::Result<()> {
    let client = Client::connect_with([url], Options::default().read_from_replicas())?;
    let minute = Duration::from_secs(60);
    for text in ["old", "new"] {
        client.set("product:page", text)?;
        // Enough to make the key hot, so that reads go through its sub-keys.
        for _ in 0..300 {
            assert_eq!(client.get::<String>("product:page")?, text);
        }
    }
    assert!(client.expire("product:page", minute)? && client.persist("product:page")?);
    client.write::<()>(redis::cmd("HSET").arg(&["product:hash", "field", "v"]))?;
    assert_eq!(client.read::<String>(redis::cmd("HGET").arg(&["product:hash", "field"]))?, "v");
    assert_eq!(client.get_or_load("product:loaded", minute, || Ok::<_, hotsplit::Error>(7))?, 7);

    let views = client.counter("product:views").expire_in(minute);
    (0..100).try_for_each(|_| views.incr(1))?;
    assert_eq!(views.total()?, Some(100));

    let coupons = client.stock("product:coupons");
    coupons.create(1)?;
    assert_eq!((coupons.claim("ada", "o")?, coupons.claim("bob", "o")?), (Claim::Granted, Claim::SoldOut));
    assert_eq!((coupons.confirm("ada", "o")?, coupons.claimed("ada")?), (Confirm::Confirmed, 1));
    assert_eq!((coupons.orders()?.len(), coupons.release("ada", "o")?), (1, 1));
    coupons.restock(2)?;
    assert_eq!(coupons.left()?, Some(3));

    let scores = client.leaderboard("product:scores");
    assert!(scores.set("ada", 1.0)? && scores.best("bob", 2.0)? && scores.add("eve", 3.0)? == 3.0);
    assert_eq!((scores.count()?, scores.top(2)?.len(), scores.around("bob", 1)?.len()), (3, 2, 3));
    assert!(scores.score("ada")?.is_some() && scores.rank("ada")?.is_some() && scores.members().count() == 3);
    assert!(scores.remove("ada")? && scores.keep_top(1)? == 1);

    for key in ["product:page", "product:views", "product:coupons", "product:scores"] {
        assert!(!client.plan(key)?.is_empty() && client.info(key)?.is_some() && client.del(key)?);
    }
    Ok(())
}

fn run_all_clients(url: &str, standalone: &str) {
    use_every_kind_of_key(url).unwrap();
    for example in EXAMPLES {
        let settings = [("REDIS_URL", url), ("STANDALONE", standalone), ("KEY_PREFIX", "product:")];
        assert_eq!(output_of(program(example).envs(settings)), OUTPUT, "{example}");
    }
}

#[test]
fn every_client_works_on_a_cluster() {
    let cluster = Spec { replicas: 1, ..locked() }.start();
    set_up_access(&cluster.nodes);
    assert_eq!(cluster[0].say("HOTSPLIT.CHECK").matches("signed-in 1").count(), 6);
    run_all_clients(&app_url(&cluster[0], 0), "");
    assert_nothing_was_denied(&cluster.nodes);
}

#[test]
fn every_client_and_the_relay_work_in_another_database() {
    let start = |config| Server::start(Spec { shards: 0, config, ..locked() }, free_port());
    let primary = start(String::new());
    let replica = start(format!("replicaof 127.0.0.1 {}", primary.port));
    eventually("the replica is online", || primary.info("replication", "slave0").contains("online"));
    let nodes = [primary, replica];
    set_up_access(&nodes);
    // A replica takes a write through `ANY`, and its relay passes it on.
    as_app(nodes[1].cli()).expect("SELECT 3 => OK\n HOTSPLIT.ANY SET product:relayed v => OK");
    nodes[0].cli().expect("GET product:relayed => nil\n SELECT 3 => OK\n GET product:relayed => v");
    run_all_clients(&app_url(&nodes[0], 3), "1");
    assert_eq!(nodes[0].say("DBSIZE"), "0");
    assert_nothing_was_denied(&nodes);
}

/// Each command and subcommand, with its flags and whether it declares a key.
fn commands(server: &Server) -> Vec<(String, Vec<String>, bool)> {
    let mut cli = server.cli();
    let describe = |name: String| {
        let rows: Vec<Vec<Value>> = cli.query(&format!("COMMAND INFO {name}"));
        let has_key = rows[0][8].as_sequence().is_some_and(|key_specs| !key_specs.is_empty());
        (name, redis::from_redis_value_ref(&rows[0][2]).unwrap(), has_key)
    };
    server.cli().query::<Vec<String>>("COMMAND LIST").into_iter().map(describe).collect()
}

/// `ACL DRYRUN` wants the right number of words, so this tries each.
fn app_may_run(cli: &mut Cli, command: &str) -> bool {
    let command = command.replace('|', " ");
    let tries = (0..8).map(|words| format!("ACL DRYRUN app {command}{}", " product:1".repeat(words)));
    cli.pipeline(tries).contains(&"OK".into())
}

#[test]
fn the_application_has_every_ordinary_command_and_no_harmful_one() {
    let nodes = [Server::standalone("")];
    set_up_access(&nodes);
    let mut cli = nodes[0].cli();
    let (mut ordinary, mut harmful) = (Vec::new(), Vec::new());
    for (name, flags, has_key) in commands(&nodes[0]) {
        let has = |flag: &str| flags.iter().any(|own| own == flag);
        match name.strip_prefix("hotsplit.") {
            Some("split" | "merge" | "repair") => harmful.push(name),
            Some("peer|convert") => {}
            Some(_) => ordinary.extend(has_key.then_some(name)),
            // No key pattern confines a write that names no key.
            None => harmful.extend((has("admin") || has("write") && !has_key).then_some(name)),
        }
    }
    assert!(ordinary.contains(&"hotsplit.zscan".into()) && harmful.contains(&"flushall".into()));
    // A hotsplit write needs its namesake too.
    let namesakes = "set del expire persist incrby hset zadd zincrby zrem zremrangebyrank zremrangebyscore";
    ordinary.extend(namesakes.split(' ').map(String::from));
    harmful.extend(["keys", "scan", "randomkey", "script|flush"].map(String::from));
    ordinary.retain(|command| !app_may_run(&mut cli, command));
    harmful.retain(|command| app_may_run(&mut cli, command));
    assert!(ordinary.is_empty() && harmful.is_empty(), "the user lacks {ordinary:?}, and has {harmful:?}");
    for line in ["GET other", "HOTSPLIT.GET other", "HOTSPLIT.ANY SET other v"] {
        assert_starts!(as_app(nodes[0].cli()).say(line), "-NOPERM");
    }
}

#[test]
fn the_relays_password_stays_out_of_the_slow_log() {
    let nodes = [Server::standalone("")];
    let default_threshold = nodes[0].say("CONFIG GET slowlog-log-slower-than");
    nodes[0].ok("CONFIG SET slowlog-log-slower-than 0");
    set_up_access(&nodes);
    assert_eq!(nodes[0].say("CONFIG GET hotsplit.peer-password"), "[hotsplit.peer-password secret]");
    let told = nodes[0].say("SLOWLOG GET -1") + &nodes[0].log();
    assert!(told.contains("SETUSER") && !told.contains("secret"), "{told}");
    assert_eq!(nodes[0].say("CONFIG GET slowlog-log-slower-than"), default_threshold);
}
