//! Commands that reach into another database leave their caller in its own.

use hotsplit_tests::{Server, Spec, eventually, ms};

/// Each line is sent on a new connection in database 1, and followed by a write that must land in
/// the database that the line starts with.
const CROSSINGS: &str = "
    1: SET a 1, MOVE a 2
    1: SET b 1, COPY b b DB 2
    1: COPY b b DB 2 REPLACE
    1: COPY b b DB 2, COPY b c
    1: SET stale1 1, MOVE stale1 2
    1: COPY b stale2 DB 2
    1: MULTI, COPY b d DB 2, SET in-multi 1, MOVE in-multi 3, SET after-move 1, EXEC
    3: MULTI, COPY missing e DB 2, SELECT 3, SELECT 99999, COPY in-multi e DB 2, SET after-copy 1, EXEC
    1: MULTI, SELECT 3, DISCARD, MULTI, COPY b f DB 2, EXEC
    1: EVAL redis.call('COPY','b','g','DB',2);redis.call('SET','in-script',1) 0
    1: EVAL redis.call('SELECT',3);redis.call('COPY','in-multi','h','DB',2);redis.call('MOVE','after-copy',4);redis.call('SET','in-script',1) 0";

fn cross(server: &Server) {
    server.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    server.cli().pipeline(["SELECT 2", "SET stale1 old PX 1", "SET stale2 old PX 1"]);
    std::thread::sleep(ms(5));
    for (number, line) in CROSSINGS.trim().lines().enumerate() {
        let (db, commands) = line.trim().split_once(": ").unwrap();
        let write = format!("SET after{number} 1");
        server.cli().pipeline(["SELECT 1"].into_iter().chain(commands.split(", ")).chain([&*write]));
        let found = server.cli().pipeline([format!("SELECT {db}"), format!("EXISTS after{number}")]);
        assert_eq!(found[1], "1", "{line}");
    }
}

fn keys(server: &Server) -> Vec<Vec<String>> {
    let in_db = |db| {
        let mut cli = server.cli();
        cli.ok(&format!("SELECT {db}"));
        let mut keys: Vec<String> = cli.query("KEYS *");
        keys.sort();
        keys
    };
    (0..5).map(in_db).collect()
}

#[test]
fn move_and_copy_do_as_without_the_module_also_on_a_replica_and_from_the_aof() {
    let plain = Spec { shards: 0, has_module: false, ..Spec::default() };
    let reference = Server::start(plain, hotsplit_tests::server::free_port());
    cross(&reference);
    let mut primary = Server::standalone("appendonly yes\nappendfsync always");
    let replica = Server::standalone(&format!("replicaof 127.0.0.1 {}", primary.port));
    eventually("the replica is in sync", || replica.info("replication", "master_link_status") == "up");
    cross(&primary);
    assert_eq!(keys(&primary), keys(&reference));
    primary.cli().expect("SET end 1 => OK\n DEL end => 1\n WAIT 1 30000 => 1");
    assert_eq!(keys(&replica), keys(&reference));
    primary.restart();
    assert_eq!(keys(&primary), keys(&reference));
    primary.cli().expect("SET x 1 => OK\n COPY x x DB 5 => 1\n DEL x => 1\n EXISTS x => 0\n DBSIZE => 0");
}

#[test]
fn split_keys_are_still_followed_after_an_aof_is_loaded() {
    let mut server = Server::standalone("appendonly yes\nappendfsync always");
    server.cli().expect(
        "SELECT 3 => OK
         HOTSPLIT.INCRBY gone 1 => OK
         HOTSPLIT.DEL gone => 1
         HOTSPLIT.INCRBY n 1 => OK
         RENAME n m => OK
         RENAME m n => OK",
    );
    server.restart();
    assert_eq!(server.stat("split_keys"), 1);
    let mut cli = server.cli();
    cli.expect("SELECT 3 => OK\n DEL n => 1");
    eventually("the part is deleted", || cli.say("DBSIZE") == "0");
}

#[test]
fn a_command_on_all_databases_leaves_its_caller_in_its_own() {
    let server = Server::standalone("");
    server.cli().expect(
        "SELECT 2 => OK\n SET there 1 => OK\n SELECT 1 => OK\n SET here 1 => OK
         DEBUG RELOAD => OK
         EXISTS here => 1",
    );
    if server.is_valkey() {
        let cluster = Spec { shards: 1, config: "cluster-databases 4".into(), ..Spec::default() }.start();
        cluster.cli().expect(&format!(
            "SET here 1 => OK\n SELECT 2 => OK\n SET there 1 => OK\n SELECT 0 => OK
             CLUSTER FLUSHSLOT {} => OK
             EXISTS here => 1",
            hotsplit::placement::slot(b"there")
        ));
    }
}

#[test]
fn a_command_that_runs_long_after_it_came_leaves_its_caller_where_it_was() {
    let server = Server::standalone("");
    let mut caller = server.cli();
    caller.expect("SET x 1 => OK\n MOVE x 3 => 1\n SET x 1 => OK");
    server.ok("CLIENT PAUSE 60000 WRITE");
    std::thread::scope(|scope| {
        scope.spawn(|| caller.expect("COPY x y DB 2 => 1\n SET after-pause 1 => OK"));
        eventually("the copy waits", || server.info("clients", "blocked_clients") == "1");
        // The module's timer comes between the end of the pause and the copy.
        server.cli().pipeline(["CLIENT UNPAUSE", "DEBUG SLEEP 0.25"]);
    });
    caller.pipeline(["MULTI", "DEBUG RELOAD", "EXEC", "SET after-reload 1"]);
    server.cli().expect("EXISTS after-pause after-reload => 2");
}
