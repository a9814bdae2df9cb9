//! What an ACL allows of hotsplit's commands, by every way in.

use hotsplit::Error;
use hotsplit::blocking::Client;
use hotsplit_tests::cli::show;
use hotsplit_tests::{Cli, Cluster, Server, assert_starts, eventually};

/// Asserts the start of the reply to `command`, whose second word is a key: by that key, by a sub-key
/// and through `ANY`.
#[track_caller]
fn by_every_way(cli: &mut Cli, command: &str, start: &str) {
    let (name, rest) = command.split_once(' ').unwrap();
    let (key, arguments) = rest.split_once(' ').unwrap_or((rest, ""));
    for way in [format!("{name} {key}"), format!("{name} {key}#hs{{a}}"), format!("ANY {name} {key}")] {
        let reply = cli.say(&format!("HOTSPLIT.{way} {arguments}"));
        assert!(reply.starts_with(start), "`{way} {arguments}` gave `{reply}`, not `{start}...`");
    }
}

fn sign_in(cluster: &Cluster, rules: &str) -> (Cli, Client) {
    cluster.everywhere(&format!("ACL SETUSER app reset on >pw {rules}"));
    let client = Client::connect([format!("redis://app:pw@127.0.0.1:{}", cluster[0].port)]).unwrap();
    (cluster.cli().signed_in("app", "pw"), client)
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(outcome: hotsplit::Result<T>) {
    assert!(matches!(outcome, Err(Error::NoPerm(_))), "{outcome:?}");
}

const KEYS: &str = "
    HOTSPLIT.SET v 1 EX 9000 => OK
    HOTSPLIT.INCRBY n 1 => OK
    HOTSPLIT.ZADD z 1 a => 1
    HOTSPLIT.STOCK s 5 => OK
    HOTSPLIT.CLAIM s ada o HOLD 9000 => GRANTED";
const KEYS_UNCHANGED: &str = "
    GET v => 1
    PERSIST v => 1
    HOTSPLIT.COUNT n => 1
    HOTSPLIT.ZRANGE z 0 -1 WITHSCORES => [a 1]
    HOTSPLIT.COUNT s => 4";

#[test]
fn a_write_needs_its_namesake() {
    let cluster = Cluster::new(3, 0);
    cluster.cli().expect(KEYS);
    let writes = [
        "SET v 2",
        "DEL v",
        "EXPIRE v 0",
        "PERSIST v",
        "INCRBY n 1",
        "ZADD z 2 b",
        "ZINCRBY z 1 a",
        "ZREM z a",
        "ZREMRANGEBYRANK z 0 -1",
    ];
    for write in writes {
        let namesake = write.split(' ').next().unwrap();
        by_every_way(&mut sign_in(&cluster, &format!("~* +@all -{namesake}")).0, write, "-NOPERM");
    }
    let (_, client) = sign_in(&cluster, "~* +@all -set -incrby -zincrby");
    assert_denied(client.set("v", 2));
    assert_denied(client.counter("n").incr(1));
    assert_denied(client.leaderboard("z").add("b", 2.0));
    cluster.cli().expect(KEYS_UNCHANGED);

    for write in writes {
        let namesake = write.split(' ').next().unwrap();
        let rules = format!("~* +hotsplit.any +hotsplit.{namesake} +{namesake} +cluster|slots");
        let reply = sign_in(&cluster, &rules).0.say(&format!("HOTSPLIT.ANY {write}"));
        assert!(!reply.starts_with('-'), "{write}: {reply}");
    }
}

#[test]
fn namesakes_hold_in_transactions_and_scripts() {
    let server = Server::standalone("user app on >pw ~* +@all -del");
    let mut app = server.cli().signed_in("app", "pw");
    app.expect(
        "EVAL return(redis.call('HOTSPLIT.SET',KEYS[1],'v')) 1 k => OK
         EVAL return(redis.pcall('HOTSPLIT.DEL',KEYS[1])) 1 k => -NOPERM...",
    );
    let replies = app.pipeline(["MULTI", "HOTSPLIT.SET k w", "HOTSPLIT.DEL k", "EXEC", "GET k"]);
    assert_starts!(replies[3], "[OK -NOPERM");
    assert_eq!(replies[4], "w");
}

#[test]
fn taking_away_a_category_takes_away_its_commands() {
    let cluster = Cluster::new(3, 0);
    cluster.cli().expect(KEYS);
    let dangerous = ["SPLIT v", "MERGE n", "REPAIR z"];
    let (mut app, client) = sign_in(&cluster, "~* +@all -@dangerous");
    dangerous.iter().for_each(|command| by_every_way(&mut app, command, "-NOPERM"));
    assert_denied(client.split("v", None));
    assert_denied(client.merge("n"));
    assert_denied(client.repair("z"));

    let (mut app, client) = sign_in(&cluster, "~* +@all -@write");
    let writes = [
        "SET v 2",
        "WRITE v INCR",
        "STOCK new 1",
        "CLAIM s bob o",
        "CONFIRM s ada o",
        "RELEASE s ada o",
        "RESTOCK s 1",
    ];
    writes.iter().chain(&dangerous).for_each(|command| by_every_way(&mut app, command, "-NOPERM"));
    assert_denied(client.stock("s").claim("bob", "o"));
    assert_eq!(client.stock("s").left(), Ok(Some(4)));
    cluster.cli().expect(KEYS_UNCHANGED);
}

#[test]
fn an_application_needs_nothing_dangerous_and_neither_does_the_relay() {
    let relays = [
        ("default -hotsplit.split -hotsplit.merge -hotsplit.repair -restore", ""),
        (
            "relay on >secret ~* +hotsplit.peer +asking +wait",
            "hotsplit.peer-user relay\nhotsplit.peer-password secret",
        ),
    ];
    for (index, (user, settings)) in relays.into_iter().enumerate() {
        let cluster = crate::configured(settings);
        cluster.everywhere(&format!("ACL SETUSER {user}"));
        let commands = if cluster[0].redis_version() >= (7, 2) { "+@read +@write" } else { "+@all" };
        let (_, client) = sign_in(&cluster, &format!("~app:* {commands} -@dangerous +cluster|slots +asking"));
        client.set("app:v", index).unwrap();
        assert_eq!(client.get("app:v"), Ok(index));
        client.counter("app:n").incr(2).unwrap();
        assert_eq!(client.counter("app:n").total(), Ok(Some(2)));
        client.leaderboard("app:z").add("ada", 1.0).unwrap();
        assert_eq!(client.leaderboard("app:z").top(5).unwrap().len(), 1);
        client.stock("app:s").create(1).unwrap();
        assert_eq!(client.stock("app:s").claim("ada", "o"), Ok(hotsplit::Claim::Granted));
        assert_eq!(client.del("app:z"), Ok(true));
    }
}

#[test]
fn one_selector_must_allow_the_whole_of_a_write_that_reads() {
    let cluster = Cluster::new(3, 0);
    cluster.cli().ok("SET k secret");
    let writer = "(+set +hotsplit.set +hotsplit.any +hotsplit.write %W~k*)";
    let (mut app, _) = sign_in(&cluster, &format!("+cluster|slots {writer} (+strlen %R~k*)"));
    for write in ["SET k x GET", "SET k x XX get", "SET k x IFEQ guess", "WRITE k SET x GET"] {
        by_every_way(&mut app, write, "-NOPERM");
    }
    assert_starts!(show(&app.run(&["HOTSPLIT.SET", "k", "x", "GET\0and more"])), "-NOPERM");
    assert_eq!(cluster.cli().say("GET k"), "secret");
    by_every_way(&mut app, "SET k GET", "OK");
}

#[test]
fn an_acl_that_names_databases_is_followed() {
    let server = Server::standalone("");
    if server.say("ACL SETUSER app on >pw db=0 ~* +@all") != "OK" {
        return println!("skipped: this server's ACLs have no databases");
    }
    server.ok("ACL SETUSER divided on >pw db=0 ~open* +@all (db=1 ~* +@all)");
    let reads = "HOTSPLIT.GET k#hs{a} => v\n HOTSPLIT.ANY GET k => v\n HOTSPLIT.READ k STRLEN => 1";
    server.cli().signed_in("app", "pw").expect(&format!("HOTSPLIT.SET k v => OK\n {reads}"));
    server.cli().signed_in("divided", "pw").expect(&format!(
        "HOTSPLIT.ANY GET k => -NOPERM...
         SELECT 1 => OK
         HOTSPLIT.SET k v => OK
         {reads}
         SELECT 0 => OK
         HOTSPLIT.ANY GET k => -NOPERM..."
    ));
}

#[test]
fn a_change_of_the_acl_counts_from_the_very_next_command() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("users.acl");
    std::fs::write(&file, "user default on nopass ~* +@all\nuser app on >pw ~*{a} +@all\n").unwrap();
    for threads in [1, 2] {
        let server = Server::standalone(&format!("aclfile {}\nio-threads {threads}", file.display()));
        server.ok("SET k v");
        for read in ["HOTSPLIT.GET k#hs{a}", "HOTSPLIT.ANY GET k", "HOTSPLIT.ANY READ k GET"] {
            let (grant, take) = ("ACL SETUSER app ~k", "ACL SETUSER app resetkeys ~*{a}");
            let as_app = |lines: &[&str]| server.cli().signed_in("app", "pw").pipeline(lines);
            let replies = as_app(&[grant, read, take, read]);
            assert!(replies[1] == "v" && replies[3].starts_with("-NOPERM"), "{replies:?}");
            assert_starts!(as_app(&[grant, "MULTI", read, take, read, "EXEC"])[5], "[v OK -NOPERM");
            // These close the connections of the user that they change, so another user makes them.
            for change in [&["ACL LOAD"][..], &["ACL DELUSER app", "ACL SETUSER app on >pw ~*{a} +@all"]] {
                let script =
                    [&[grant, "AUTH app pw", read, "AUTH default any"], change, &["AUTH app pw", read]];
                let replies = server.cli().pipeline(script.concat());
                assert!(replies[2] == "v" && replies.last().unwrap().starts_with("-NOPERM"), "{replies:?}");
            }
        }
    }
}

/// A primary, and a replica that goes on serving reads during a full sync of about a minute.
fn loading_replica() -> (Server, Server) {
    let primary = Server::standalone("rdbcompression no");
    primary.ok("DEBUG POPULATE 20000 key 100");
    let replica = Server::standalone(&format!(
        "replicaof 127.0.0.1 {}\nrepl-diskless-load swapdb\nloading-process-events-interval-bytes 1024",
        primary.port
    ));
    eventually("the replica has the keys", || replica.say("DBSIZE") == "20000");
    replica.ok("ACL SETUSER app on >pw ~k +@all");
    // With no backlog to continue from, it loads the same history again, and serves reads meanwhile.
    replica.ok("CONFIG SET key-load-delay 3000");
    replica.freeze();
    primary.ok("CONFIG SET repl-backlog-size 16384");
    primary.say("CLIENT KILL TYPE replica");
    primary.cli().pipeline((0..2000).map(|number| format!("SET filler {number:0>999}")));
    replica.thaw();
    eventually("the replica loads", || replica.info("persistence", "async_loading") == "1");
    (primary, replica)
}

#[test]
fn no_caller_is_left_waiting_while_a_replica_loads() {
    let (_primary, replica) = loading_replica();
    replica
        .cli()
        .expect("HOTSPLIT.GET k => -TRYAGAIN this node is loading...\n HOTSPLIT.COUNT n => -TRYAGAIN...");
}

#[test]
fn a_change_of_the_acl_counts_while_a_replica_loads() {
    let (_primary, replica) = loading_replica();
    // Access is checked before the options, so the syntax error shows a pass, and needs no relay.
    let (mut app, probe) = (replica.cli().signed_in("app", "pw"), "HOTSPLIT.ANY GET k NONSENSE");
    assert_starts!(app.say(probe), "-ERR syntax");
    replica.ok("ACL SETUSER app resetkeys");
    assert_starts!(app.say(probe), "-NOPERM");
    assert_eq!(replica.info("persistence", "async_loading"), "1");
}

#[test]
fn the_peer_password_is_in_no_log() {
    let cluster = crate::configured("slowlog-log-slower-than 0\nslowlog-max-len 100000");
    cluster[0].cli().expect(
        "CONFIG SET slowlog-log-slower-than 10000 => OK\n CONFIG SET slowlog-log-slower-than 0 => OK",
    );
    cluster.everywhere("ACL SETUSER relay on >hunter2 ~* +@all");
    cluster[0].ok("CONFIG SET hotsplit.peer-user relay hotsplit.peer-password hunter2");
    let both = "config set HOTSPLIT.Peer-Password hunter2 hotsplit.peer-user relay";
    assert_eq!(cluster[1].cli().pipeline(["MULTI", both, "EXEC"])[2], "[OK]");
    cluster[2].ok(both);
    assert_starts!(cluster[2].say("CONFIG SET hotsplit.peer-password hunter2b maxmemory much"), "-ERR");
    for node in cluster.running() {
        assert_eq!(node.say("CONFIG GET hotsplit.peer-password"), "[hotsplit.peer-password hunter2]");
        assert_eq!(node.say("HOTSPLIT.CHECK").matches("signed-in 1").count(), 3);
    }
    for node in cluster.running() {
        let told = node.say("SLOWLOG GET -1") + &node.log();
        assert!(told.contains("peer-user relay") && !told.contains("hunter2"), "{told}");
    }
}
