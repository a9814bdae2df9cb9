//! The server's own features go on telling the truth: `WATCH`, tracking, encodings, statistics and help.

use hotsplit_tests::cli::{Wire, words};
use hotsplit_tests::{Cli, Cluster, Server, Spec, assert_starts, eventually};

const SPLIT_KEYS: &str = "
    HOTSPLIT.SET v 1 => OK
    HOTSPLIT.INCRBY n 1 => OK
    HOTSPLIT.ZADD z 1 a 2 b 3 c => 3
    HOTSPLIT.STOCK s 5 => OK
    HOTSPLIT.CLAIM s ada o HOLD 9000 => GRANTED";

/// Whether a transaction that watches `name` is aborted by what `action` does.
fn trips(mut watcher: Cli, name: &str, action: impl FnOnce()) -> bool {
    watcher.ok(&format!("WATCH {name}"));
    action();
    watcher.pipeline(["MULTI", "PING", "EXEC"])[2] == "nil"
}

fn run(server: &Server, command: &str) {
    let reply = server.say(&format!("HOTSPLIT.{command}"));
    assert!(!reply.starts_with('-'), "{command}: {reply}");
}

const CHANGES: [&str; 12] = [
    "SET v#hs{a} 2",
    "INCRBY n 1",
    "INCRBY n#hs{a} 1",
    "ZADD z 4 d",
    "ZINCRBY z 1 a",
    "ZREM z b",
    "ZREMRANGEBYRANK z 0 0",
    "CLAIM s bob o",
    "CONFIRM s ada o",
    "RELEASE s ada o",
    "RESTOCK s 1",
    "EXPIRE n 9000",
];

/// The key of a command whose key is one letter.
fn key_of(command: &str) -> &str {
    &words(command)[1][..1]
}

#[test]
fn watch_sees_every_change_and_nothing_else() {
    let server = Server::standalone("");
    server.cli().expect(SPLIT_KEYS);
    let no_changes = "GET v, READ v STRLEN, SET v 2 NX, PERSIST v, COUNT n, INFO n, PLAN n, PERSIST n, SPLIT n, REPAIR n, \
        ZADD z 1 a, ZADD z XX 1 x, ZREM z x, ZREMRANGEBYRANK z 7 9, ZRANGE z 0 -1, ZRANK z b, ZSCAN z 0, \
        CLAIM s ada o HOLD 9000, CLAIM s ada second, CLAIMS s 0, CLAIMED s ada, COUNT s";
    for command in no_changes.split(", ") {
        assert!(!trips(server.cli(), key_of(command), || run(&server, command)), "{command}");
    }
    for command in CHANGES {
        assert!(trips(server.cli(), key_of(command), || run(&server, command)), "{command}");
    }
    let part = server.cli().sub_keys("s").remove(0);
    assert!(trips(server.cli(), "s", || assert_eq!(server.say(&format!("DEL {part}")), "1")));

    // The part hears of a plain expiry later, which is no second change.
    let (part, mut watcher) = (server.cli().sub_keys("z").remove(0), server.cli());
    watcher.pipeline(["EXPIRE z 9000", "WATCH z"]);
    eventually("the part has the expiry", || server.say(&format!("TTL {part}")) != "-1");
    assert_eq!(watcher.pipeline(["MULTI", "PING", "EXEC"])[2], "[PONG]");
}

#[test]
fn in_a_cluster_watch_of_a_parts_sub_key_sees_its_changes() {
    let cluster = Cluster::new(3, 0);
    cluster.cli().ok("HOTSPLIT.INCRBY n 1");
    for part in cluster.cli().sub_keys("n") {
        let watcher = || cluster[cluster.owner(&part)].cli();
        assert!(trips(watcher(), &part, || cluster.cli().ok(&format!("HOTSPLIT.INCRBY {part} 1"))));
        assert!(!trips(watcher(), &part, || drop(cluster.cli().say("HOTSPLIT.COUNT n"))));
    }
}

#[test]
fn tracking_of_a_key_hears_of_its_parts_on_a_standalone_server_and_its_replica() {
    let primary = Server::standalone("");
    let replica = Server::standalone(&format!("replicaof 127.0.0.1 {}", primary.port));
    eventually("the replica is in sync", || replica.info("replication", "master_link_status") == "up");
    primary.cli().expect("HOTSPLIT.INCRBY n 1 => OK\n WAIT 1 30000 => 1");
    for (server, mode) in [(&primary, ""), (&primary, "OPTIN"), (&primary, "BCAST"), (&replica, "")] {
        let mut wire = Wire::open(server.port, true);
        wire.run(&words(&format!("CLIENT TRACKING ON {mode}")));
        wire.send(&["CLIENT", "CACHING", "YES"]);
        wire.run(&["HOTSPLIT.COUNT", "n"]);
        primary.ok("HOTSPLIT.INCRBY n 1");
        let mut heard = String::new();
        eventually("the key is invalidated", || {
            heard += &wire.run(&["PING"]);
            heard.contains(r"$1\r\nn\r\n")
        });
    }
}

#[test]
fn no_read_looks_cacheable() {
    let server = Server::standalone("");
    let names: Vec<String> = server.cli().query("COMMAND LIST FILTERBY MODULE hotsplit");
    let infos = names.iter().map(|name| server.say(&format!("COMMAND INFO {name}")));
    let reads: Vec<_> = infos.filter(|info| info.contains("[readonly")).collect();
    assert!(reads.len() > 30);
    reads.iter().for_each(|info| assert!(info.contains("[dont_cache nondeterministic_output]"), "{info}"));
}

#[test]
fn values_have_the_encodings_that_plain_commands_leave() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    let lengths = [1, 30, 44, 45, 90, 128, 256, 257];
    for value in ["12345".into(), "-7".into()].into_iter().chain(lengths.map(|length| "x".repeat(length))) {
        cli.ok(&format!("SET k {value}"));
        let look = || cluster[cluster.owner("k")].say("OBJECT ENCODING k");
        let plain = look();
        for read in ["GET k", "GET k#hs{a}", "GET k#hs{b}", "ANY GET k", "GET k LOAD 100", "READ k GET"] {
            assert_eq!(
                (cli.say(&format!("HOTSPLIT.{read}")), look()),
                (value.clone(), plain.clone()),
                "{read}"
            );
        }
        if value.starts_with('x') {
            assert_starts!(cli.say("HOTSPLIT.SPLIT k"), "-ERR");
            assert_eq!(look(), plain);
        }
        for write in ["SET k", "ANY SET k", "WRITE k SETEX 9000"] {
            cli.ok(&format!("HOTSPLIT.{write} {value}"));
            assert!(plain != "int" || look() == plain, "{write}");
        }
    }
}

/// What the commands add to the hits, the misses, the changes and the errors; the `keymiss` events
/// that they fire; and how often they use the key `k`.
fn traces(server: &Server, commands: &[String]) -> Vec<Vec<i64>> {
    let mut misses = Wire::open(server.port, true);
    misses.run(&["SUBSCRIBE", "__keyevent@0__:keymiss"]);
    let figures = || {
        let fields =
            ["keyspace_hits", "keyspace_misses", "rdb_changes_since_last_save", "total_error_replies"];
        fields.map(|field| server.info("everything", field).parse::<i64>().unwrap())
    };
    let trace = |command: &String| {
        let before = figures();
        server.say(command);
        let mut trace: Vec<_> = figures().iter().zip(before).map(|(after, before)| after - before).collect();
        trace.push(misses.run(&["PING"]).matches("keymiss").count() as i64);
        trace.push(server.say("OBJECT FREQ k").parse().unwrap_or(0));
        misses.run(&["PING"]);
        trace
    };
    commands.iter().map(trace).collect()
}

#[test]
fn each_command_counts_as_its_plain_namesake_does() {
    let config =
        "notify-keyspace-events Em\nmaxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0";
    let plain = Spec { shards: 0, has_module: false, config: config.into(), ..Spec::default() };
    let long = format!("*SET k {}", "x".repeat(300));
    // A star marks those that are sent as hotsplit's, where it is loaded.
    let script = [
        "*GET k",
        "*DEL k",
        "*EXPIRE k 9000",
        "*READ k GET",
        "*SET k 1",
        "*GET k",
        "*SET k 2 GET",
        "*READ k STRLEN",
        "*READ k TYPE",
        "*WRITE k INCR",
        "*WRITE k LPOP",
        "EXPIRE k 9000",
        "PERSIST k",
        "*EXPIRE k 9000",
        "*PERSIST k",
        "RENAME k {k}2",
        "RENAME {k}2 k",
        &long,
        "*GET k",
        "*DEL k",
        "HSET k f v",
        "*GET k",
        "*READ k HGET f",
        "EXPIRE k 9000",
        "DEL k",
        "*ZSCORE k a",
        "*ZCARD k",
    ];
    let unwrapped = |line: &str| match words(line.trim_start_matches('*'))[..] {
        ["READ" | "WRITE", key, command, ref rest @ ..] => [&[command, key], rest].concat().join(" "),
        ref words => words.join(" "),
    };
    let wanted = traces(&Server::start(plain, hotsplit_tests::server::free_port()), &script.map(unwrapped));
    let cluster = Spec { shards: 1, config: config.into(), ..Spec::default() }.start();
    for server in [&Server::standalone(config), &cluster[0]] {
        let found = traces(server, &script.map(|line| line.replace('*', "HOTSPLIT.")));
        for step in 0..script.len() {
            assert_eq!(found[step], wanted[step], "{}", script[step]);
        }
    }
}

#[test]
fn asking_about_a_key_is_no_use_of_it_and_makes_no_errors() {
    let cluster = crate::configured("maxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0");
    let (mut cli, home) = (cluster.cli(), &cluster[cluster.owner("k")]);
    home.ok("SET k v");
    let uses = home.say("OBJECT FREQ k");
    cluster.everywhere("CONFIG RESETSTAT");
    for command in ["INFO k", "PLAN k", "ANY INFO k", "ANY PLAN k", "ANY INFO missing"] {
        assert!(!home.say(&format!("HOTSPLIT.{command}")).starts_with('-'));
    }
    for node in cluster.running() {
        let figures = ["keyspace_hits", "keyspace_misses", "total_error_replies"];
        assert_eq!(figures.map(|field| node.info("stats", field)), ["0"; 3]);
    }
    assert_eq!((home.say("OBJECT FREQ k"), cli.say("GET k")), (uses, "v".into()));
}

#[test]
fn help_has_one_line_a_command() {
    let server = Server::standalone("");
    let names: Vec<String> = server.cli().query("COMMAND LIST FILTERBY MODULE hotsplit");
    let help = |command| server.cli().query::<Vec<String>>(command);
    let lines = [help("HOTSPLIT.HELP"), help("HOTSPLIT.ANY HELP"), help("hotsplit.peer help")].concat();
    assert_eq!(lines.len(), names.len());
    for name in names.iter().map(|name| name.to_uppercase().replace('|', " ") + " ") {
        assert!(lines.iter().any(|line| line.starts_with(&name)), "{name}");
    }
    assert!(lines.iter().any(|line| line.starts_with("HOTSPLIT.COUNT key [MAXAGE ms] -- Returns")));
}
