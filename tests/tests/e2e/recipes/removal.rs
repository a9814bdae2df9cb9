//! The manual's "Removal", after its "Access" has been saved to the servers' files.

use std::process::Command;

use hotsplit_tests::{Cli, Server, Spec, assert_starts, eventually};

use super::{OPERATIONS, blocks, output_of, set_up_access};

/// A user with the other places that a rule can be in, and a key pattern that only looks like one.
const OTHER_USER: &str = "ACL SETUSER other on >pw ~my-hotsplit.keys +@all -hotsplit.del -hotsplit.any|del \
                          (~selected +get +hotsplit.get +hotsplit.peer|read)";

fn save_settings(node: &Server, has_aclfile: bool) {
    node.ok(OTHER_USER);
    node.ok("CONFIG SET hotsplit.lease-ms 400 hotsplit.copy-memory 1mb");
    node.ok("CONFIG REWRITE");
    if has_aclfile {
        node.ok("ACL SAVE");
    }
    std::fs::copy(node.folder().join("server.conf"), node.folder().join("redis.conf")).unwrap();
}

/// Only the file decides whether the module is loaded.
fn start_from_saved_file(node: &mut Server) {
    node.spec.has_module = false;
    node.spec.config = "include redis.conf".into();
    node.restart();
}

fn remove_module(node: &mut Server) {
    // The recipe names this file, and leaves it to the reader to drop the name.
    std::fs::File::options().create(true).append(true).open(node.folder().join("users.acl")).unwrap();
    for block in blocks(OPERATIONS, "Removal") {
        if block.language == "sh" {
            output_of(Command::new("sh").args(["-ec", &block.text]).current_dir(node.folder()));
        } else {
            block.text.lines().for_each(|line| drop(node.say(line)));
            eventually("the server stops", || !node.is_running());
        }
    }
    start_from_saved_file(node);
    assert_starts!(node.say("HOTSPLIT.GET k"), "-ERR unknown command");
    assert_eq!(node.say("ACL USERS"), "[app default other]");
}

fn fill_and_merge(mut cli: Cli) {
    cli.expect(
        "HOTSPLIT.SET product:page hello => OK
         HOTSPLIT.INCRBY product:views 5 => OK
         HOTSPLIT.ZADD product:scores 1 ada 2 bob 3 eve => 3
         HOTSPLIT.STOCK product:coupons 9 => OK
         HOTSPLIT.CLAIM product:coupons ada o => GRANTED
         HOTSPLIT.MERGE product:views => OK
         HOTSPLIT.MERGE product:scores => OK
         HOTSPLIT.DEL product:coupons => 1",
    );
}

fn assert_data_and_access_are_kept(cli: Cli) {
    cli.another().signed_in("app", "password").expect(
        "GET product:page => hello
         INCR product:views => 6
         ZRANGE product:scores 0 -1 => [ada bob eve]
         EXISTS product:coupons => 0
         GET other => -NOPERM...
         FLUSHALL => -NOPERM...",
    );
    cli.signed_in("other", "pw")
        .expect("SET my-hotsplit.keys v => OK\n GET selected => nil\n SET selected v => -NOPERM...");
}

#[test]
fn a_cluster_with_users_in_its_configuration() {
    let mut cluster = Spec::default().start();
    set_up_access(&cluster.nodes);
    cluster.nodes.iter().for_each(|node| save_settings(node, false));
    fill_and_merge(cluster.cli());
    assert_starts!(cluster[0].say("MODULE UNLOAD hotsplit"), "-ERR");
    cluster.nodes.iter_mut().for_each(remove_module);
    cluster.settle();
    assert_data_and_access_are_kept(cluster.cli());
}

#[test]
fn a_server_with_an_append_only_file_and_users_in_either_file() {
    for has_aclfile in [false, true] {
        let config = format!("appendonly yes\n{}", if has_aclfile { "aclfile users.acl" } else { "" });
        let spec = Spec { shards: 0, config, ..Spec::default() };
        let mut nodes = [Server::prepare(spec, hotsplit_tests::server::free_port())];
        std::fs::write(nodes[0].folder().join("users.acl"), "").unwrap();
        nodes[0].restart();
        set_up_access(&nodes);
        let [node] = &mut nodes;
        save_settings(node, has_aclfile);

        // What was saved must also work with the module.
        start_from_saved_file(node);
        assert!(node.say("HOTSPLIT.CHECK").contains("signed-in 1"));
        node.cli().signed_in("app", "password").ok("HOTSPLIT.SET product:page hello");

        fill_and_merge(node.cli());
        remove_module(node);
        assert_data_and_access_are_kept(node.cli());
    }
}
