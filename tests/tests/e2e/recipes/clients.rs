//! The settings of the manual's "Other languages".

use std::collections::HashSet;
use std::process::{Command, Stdio};
use std::sync::Arc;

use hotsplit_tests::proxy::{Tap, Verdict};
use hotsplit_tests::server::{self, free_port};
use hotsplit_tests::{Server, Spec, eventually};

use super::{Process, app_url, assert_nothing_was_denied, blocks, output_of, program, read, set_up_access};

fn settings(library: &str) -> String {
    blocks("docs/other-languages.md", library).remove(0).text
}

/// Behind proxies that lose the reply to each key's first increment by 1.
fn lossy(shards: usize) -> Spec {
    let (tap, mut keys) = (Arc::new(Tap::default()), HashSet::new());
    tap.set(move |request| {
        let request = String::from_utf8_lossy(request);
        let words: Vec<_> = request.split("\r\n").collect();
        let is_first = |words: &[&str]| {
            words[0].eq_ignore_ascii_case("HOTSPLIT.INCRBY")
                && words[4] == "1"
                && keys.insert(words[2].to_string())
        };
        if words.windows(5).any(is_first) { Verdict::DropReply } else { Verdict::Pass }
    });
    Spec { shards, tap: Some(tap), ..Spec::default() }
}

/// Each way of sending adds 100, then 1 a few times with the reply lost, and then 100 again.
/// Its program prints the key, how many it sent in the middle, and whether it was told of the loss.
fn assert_nothing_is_resent(server: &Server, mode: &str, url: &str, libraries: &[(&str, usize)]) {
    for &(library, ways) in libraries {
        let path = match library {
            "redis-py" | "redis.asyncio" => "tests/languages/lost_reply.py",
            _ => "tests/languages/lost-reply.mjs",
        };
        let report = output_of(program(path).args([library, mode, url, &settings(library)]));
        assert_eq!(report.lines().count(), ways, "{library}:\n{report}");
        for line in report.lines() {
            let [key, sent, outcome] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let counted = server.cli().query::<i64>(&format!("HOTSPLIT.COUNT {key}")) - 200;
            assert!(
                (1..=sent.parse().unwrap()).contains(&counted) && outcome == "failed",
                "{key}: {sent} increments counted {counted}, and the call {outcome}"
            );
        }
    }
}

#[test]
fn no_cluster_client_resends_an_increment() {
    // With one shard, the lost reply is never a mere redirect. A lone node must be told its address.
    let cluster = Spec { config: "cluster-announce-ip 127.0.0.1".into(), ..lossy(1) }.start();
    set_up_access(&cluster.nodes);
    let libraries = [("redis-py", 2), ("redis.asyncio", 2), ("ioredis", 3), ("node-redis", 3)];
    assert_nothing_is_resent(&cluster[0], "cluster", &app_url(&cluster[0], 0), &libraries);
    assert_nothing_was_denied(&cluster.nodes);
}

#[test]
fn no_standalone_client_resends_an_increment() {
    let nodes = [Server::start(lossy(0), free_port())];
    set_up_access(&nodes);
    let libraries = [("redis-py", 6), ("redis.asyncio", 6), ("ioredis", 4), ("node-redis", 4)];
    assert_nothing_is_resent(&nodes[0], "standalone", &app_url(&nodes[0], 0), &libraries);
    assert_nothing_was_denied(&nodes);
}

#[test]
fn no_sentinel_client_resends_an_increment() {
    let (primary, port) = (Server::start(lossy(0), free_port()), free_port());
    let config = format!(
        "bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {} 1\n",
        primary.announced_port()
    );
    std::fs::write(primary.folder().join("sentinel.conf"), config).unwrap();
    let mut command = Command::new(server::program());
    command.args(["./sentinel.conf", "--sentinel"]).current_dir(primary.folder()).stdout(Stdio::null());
    let _sentinel = Process::start(&mut command);
    let mut cli = Server::prepare(Spec::default(), port).cli();
    eventually("the sentinel has reached the primary", || {
        cli.say("SENTINEL MASTER main").contains("flags master ")
    });
    let libraries = [("redis-py", 3), ("redis.asyncio", 3), ("ioredis", 4), ("node-redis", 4)];
    assert_nothing_is_resent(&primary, "sentinel", &format!("redis://127.0.0.1:{port}"), &libraries);
}

#[test]
fn the_examples_have_the_manuals_settings() {
    for (library, path) in [("redis-py", "python/example.py"), ("ioredis", "node/with-ioredis.js")] {
        let example = read(&format!("docs/examples/{path}"));
        let settings = settings(library);
        let values: Vec<_> = settings.lines().filter_map(|line| line.split_once(" = ")).collect();
        assert!(!values.is_empty() && values.iter().all(|(_, value)| example.contains(value)), "{path}");
    }
}
