use hotsplit_tests::server::free_port;
use hotsplit_tests::{Cluster, Server, Spec, assert_starts, eventually};

const ALL_KINDS: &str = "
    HOTSPLIT.SET value v EX 9000 => OK
    HOTSPLIT.INCRBY counter 5 EX 9000 => OK
    HOTSPLIT.STOCK stock 5 => OK
    HOTSPLIT.CLAIM stock ada o HOLD 9000 => GRANTED
    HOTSPLIT.ZADD board 0.1 a inf b -7 c => 3
    HOTSPLIT.ZREM board c => 1
    HOTSPLIT.ZADD merged 1 a => 1
    HOTSPLIT.MERGE merged => OK
    HOTSPLIT.SET adopted 7 => OK
    HOTSPLIT.SPLIT adopted => OK";
const ALL_KINDS_READ: &str = "
    HOTSPLIT.GET value => v
    HOTSPLIT.COUNT counter => 5
    HOTSPLIT.COUNT stock => 4
    HOTSPLIT.CLAIMED stock ada => 1
    HOTSPLIT.ZRANGE board 0 -1 => [a b]
    HOTSPLIT.COUNT adopted => 7";

#[test]
fn rdb_and_aof_files_open_without_the_module_and_again_with_it() {
    for config in ["", "appendonly yes"] {
        let mut server = Server::standalone(config);
        server.cli().expect(ALL_KINDS);
        let digest = server.say("DEBUG DIGEST");
        for has_module in [false, true] {
            server.say(if config.is_empty() { "SHUTDOWN SAVE" } else { "SHUTDOWN" });
            server.spec.has_module = has_module;
            server.restart();
            assert_eq!(server.say("DEBUG DIGEST"), digest);
        }
        assert_eq!(server.stat("split_keys"), 4);
        server.cli().expect(ALL_KINDS_READ);
    }
}

#[test]
fn replicas_get_native_commands_and_end_up_equal() {
    let cluster = Cluster::new(3, 1);
    cluster.cli().expect(ALL_KINDS);
    for primary in 0..3 {
        let replica = &cluster[cluster.replica_of(primary)];
        eventually("the replica is equal", || {
            replica.say("DEBUG DIGEST") == cluster[primary].say("DEBUG DIGEST")
        });
        assert!(
            !replica.cli().text("INFO commandstats").replace("hotsplit.peer|revoke", "").contains("hotsplit")
        );
    }
    cluster.warm("value");
    let sets = || (3..6).map(|replica| cluster[replica].calls("set")).sum::<u64>();
    let before = sets();
    cluster[cluster.owner("value")].cli().expect("HOTSPLIT.SET value w => OK\n WAIT 1 20000 => 1");
    assert_eq!(sets(), before + 1);
}

#[test]
fn commands_describe_themselves() {
    let server = Server::standalone("");
    let mut cli = server.cli();
    cli.expect(
        "COMMAND INFO hotsplit.get => [[hotsplit.get -2 [readonly module] 1 1 1 ...
         COMMAND INFO hotsplit.set => [[hotsplit.set -3 [write denyoom module] 1 1 1 ...
         COMMAND INFO hotsplit.release => [[hotsplit.release 4 [write denyoom module] 1 1 1 ...
         COMMAND INFO hotsplit.zadd => [[hotsplit.zadd -4 ...
         COMMAND INFO hotsplit.any|get => [[hotsplit.any|get -3 [readonly module] 0 0 0 ...
         COMMAND GETKEYS HOTSPLIT.CLAIM k buyer order => [k]
         COMMAND GETKEYS HOTSPLIT.PEER CONVERT k sub m => [k sub]",
    );
    let docs = cli.say("COMMAND DOCS hotsplit.set");
    assert!(
        ["Sets a string value", "type oneof", "token KEEPTTL", "type unix-time", "key_spec_index 0"]
            .iter()
            .all(|part| docs.contains(part)),
        "{docs}"
    );
}

#[test]
fn settings_go_through_config_and_unloading_is_refused() {
    let mut server = Server::standalone("hotsplit.lease-ms 300");
    server.cli().expect(
        "CONFIG GET hotsplit.lease-ms => [hotsplit.lease-ms 300]
         CONFIG GET hotsplit.copy-memory => [hotsplit.copy-memory 67108864]
         CONFIG SET hotsplit.lease-ms 0 => -ERR...
         CONFIG SET hotsplit.copy-memory 1mb hotsplit.peer-user relay => OK
         CONFIG REWRITE => OK
         CONFIG GET hotsplit.peer-user => [hotsplit.peer-user relay]
         MODULE UNLOAD hotsplit => -ERR...
         HOTSPLIT.GET k => nil",
    );
    assert!(
        std::fs::read_to_string(server.folder().join("server.conf"))
            .unwrap()
            .contains("hotsplit.copy-memory 1mb")
    );
    server.spec.config = "rename-command ZADD \"\"".into();
    assert!(!server.try_start() && server.log().contains("it needs the command ZADD"));
}

#[test]
fn it_loads_into_a_running_cluster() {
    let cluster = Spec { has_module: false, ..Spec::default() }.start();
    cluster.everywhere(&format!("MODULE LOAD {}", hotsplit_tests::server::module().display()));
    cluster.cli().expect(&[ALL_KINDS, ALL_KINDS_READ].concat());
}

#[test]
fn a_server_that_is_too_old_is_refused_with_a_reason() {
    let Ok(old) = std::env::var("HOTSPLIT_OLD_SERVER") else {
        return println!("skipped: scripts/matrix provides an old server");
    };
    let arguments =
        ["--bind", "127.0.0.1", "--port", &free_port().to_string(), "--loadmodule"].map(String::from);
    let output = std::process::Command::new("timeout")
        .args(["20", &old])
        .args(arguments)
        .arg(hotsplit_tests::server::module())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stdout);
    assert_starts!(
        log.split("hotsplit cannot load: ").nth(1).unwrap_or(&log),
        "it needs Redis 7.0.5 or later"
    );
}
