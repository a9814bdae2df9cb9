use hotsplit::blocking::Client;
use hotsplit_core::kinds::stock::{ReleaseOrder, Restock};
use hotsplit_core::split::{Inspect, Items};
use hotsplit_core::wire::{
    self, Addressee, Basis, Change, Lease, Record, Revoke, Swap, TakeTurn, ValueQuery, Write,
};
use hotsplit_tests::cli::show;
use hotsplit_tests::load::{ALL_KEYS, Load};
use hotsplit_tests::messages::{manifest_of, send};
use hotsplit_tests::{Cluster, Server, Spec, assert_starts};

use crate::configured;

pub fn works_throughout(cluster: &Cluster) {
    Load::start(cluster, &ALL_KEYS, 1).finish_without_errors();
    assert_eq!(
        cluster[0].say("HOTSPLIT.CHECK").matches("reachable 1 signed-in 1 version 0").count(),
        cluster.nodes.len()
    );
    assert!(cluster.stat("leases_granted") > 0);
}

#[test]
fn requirepass_needs_no_other_setting_and_stays_secret() {
    let cluster = Spec { replicas: 1, password: Some("hunter2".into()), ..Spec::default() }.start();
    works_throughout(&cluster);
    let refusal =
        Client::connect([format!("redis://:guess123@127.0.0.1:{}", cluster[0].port)]).err().unwrap();
    assert!(matches!(&refusal, hotsplit::Error::NoPerm(text) if !text.contains("guess123")), "{refusal}");
    assert!(matches!(
        Client::connect([format!("redis://127.0.0.1:{}", cluster[0].port)]).err(),
        Some(hotsplit::Error::NoPerm(_))
    ));
    let greetless = Spec {
        shards: 0,
        has_module: false,
        config: "rename-command HELLO \"\"".into(),
        ..cluster.spec.clone()
    };
    let greetless = Server::start(greetless, hotsplit_tests::server::free_port());
    assert!(!Client::connect([greetless.url()]).err().unwrap().to_string().contains("hunter2"));
    for node in cluster.running() {
        let told = node.log() + &node.cli().text("INFO everything") + &node.say("HOTSPLIT.CHECK");
        assert!(!told.contains("hunter2") && !told.contains("load:"));
    }
}

#[test]
fn the_relay_says_what_it_needs_and_needs_no_more() {
    let cluster = Spec {
        replicas: 1,
        config: "user relay on >relay-secret ~* +hotsplit.peer +asking +wait".into(),
        ..Spec::default()
    }
    .start();
    cluster.everywhere("CONFIG SET hotsplit.peer-user relay hotsplit.peer-password wrong-secret");
    let mut cli = cluster.cli();
    let refusal = cli.say("HOTSPLIT.ANY GET k");
    assert_starts!(refusal, "-NOPERM");
    assert!(
        refusal.contains("hotsplit.peer-password")
            && refusal.contains("+hotsplit.peer")
            && !refusal.contains("secret")
    );
    assert_eq!(cli.say("HOTSPLIT.CHECK").matches("reachable 1 signed-in 0").count(), 6);
    cluster.everywhere("CONFIG SET hotsplit.peer-password relay-secret");
    works_throughout(&cluster);
    cluster[1].ok("CONFIG SET hotsplit.lease-ms 400");
    assert_eq!(cluster[0].say("HOTSPLIT.CHECK").matches("disagrees [lease-ms=400]").count(), 1);
}

#[test]
fn no_way_in_widens_a_users_access() {
    let cluster = configured("");
    let mut admin = cluster.cli();
    admin.expect("SET secret s => OK\n HSET open:h f v => 1\n HOTSPLIT.STOCK open:s 9 => OK\n HOTSPLIT.CLAIM open:s ada o => GRANTED");
    cluster.warm("secret");
    cluster.everywhere("ACL SETUSER tagged on >pw ~*{a}* ~open:* +@all -hdel -hkeys -hotsplit.release");
    cluster.everywhere("ACL SETUSER blind on >pw %W~* +@all");
    cluster.everywhere("ACL SETUSER divided on >pw ~secret +get (~*{a}* +hotsplit.get)");
    let user = |name| cluster.cli().signed_in(name, "pw");
    user("tagged").expect(
        "HOTSPLIT.GET secret#hs{a} => -NOPERM...
         HOTSPLIT.SET secret#hs{a} x => -NOPERM...
         HOTSPLIT.READ secret#hs{a} GET => -NOPERM...
         HOTSPLIT.DEL secret#hs{a} => -NOPERM...
         HOTSPLIT.INFO secret#hs{a} => -NOPERM...
         HOTSPLIT.ANY GET secret => -NOPERM...
         HOTSPLIT.ANY DEL secret => -NOPERM...
         HOTSPLIT.READ open:h#hs{a} HGET f => v
         HOTSPLIT.READ open:h#hs{a} HKEYS => -NOPERM...
         HOTSPLIT.READ open:h HKEYS => -NOPERM...
         HOTSPLIT.WRITE open:h HDEL f => -NOPERM...
         HOTSPLIT.ANY WRITE open:h HDEL f => -NOPERM...
         HOTSPLIT.ANY RELEASE open:s ada o => -NOPERM...
         HOTSPLIT.PEER MARK => -NOPERM...
         HOTSPLIT.PEER HELLO => -NOPERM...",
    );
    user("blind").expect("HOTSPLIT.SET secret x GET => -NOPERM...\n HOTSPLIT.WRITE secret GETDEL => -NOPERM...\n HOTSPLIT.SET other x => OK");
    user("divided").expect("HOTSPLIT.GET secret#hs{a} => -NOPERM...");

    let manifest = manifest_of(&mut admin, "open:s");
    let part =
        String::from_utf8(hotsplit::placement::sub_key(b"open:s", manifest.source(b"ada").slot)).unwrap();
    let release = Items::one("ada".into(), ReleaseOrder("o".into()), Default::default());
    let (cli, home, node) = (&mut user("tagged"), &Addressee::Home, &Addressee::Node { max_age_ms: None });
    let replies = [
        send(cli, "open:h", home, &Lease(Default::default(), ValueQuery)),
        send(cli, "open:h", home, &Write { change: Change::Del, resp3: false }),
        send(cli, "open:s", home, &Swap { from: Some(manifest.version()), to: None, ttl_s: None }),
        send(cli, "open:s", node, &release),
        send(cli, &part, &Addressee::Part(Basis::Leased(manifest.version())), &release.items),
        send(cli, &part, &Addressee::Part(Basis::Given(Record(manifest.clone()))), &Restock(5)),
        send(cli, "secret#hs{a}", node, &Inspect),
        send(cli, "secret#hs{a}", home, &TakeTurn { load_ms: 1, bell: None }),
    ];
    replies.iter().for_each(|reply| assert_starts!(show(reply), "-NOPERM"));
    let revoke = wire::encode(&Revoke { holder: cluster[0].id(), ..Revoke::default() });
    assert_starts!(show(&user("tagged").run(&[&b"HOTSPLIT.PEER"[..], b"REVOKE", &revoke])), "-NOPERM");
    admin.expect("GET secret => s\n HGET open:h f => v\n HOTSPLIT.COUNT open:s => 8");

    // A check that passed for one user, or before a change, counts for no other.
    let (holder, read) = (&cluster[cluster.owner("{a}")], "HOTSPLIT.GET secret#hs{a}");
    let replies = holder.cli().pipeline([read, read, "AUTH tagged pw", read]);
    assert!(replies[1] == "s" && replies[3].starts_with("-NOPERM"), "{replies:?}");
    let mut tagged = holder.cli().signed_in("tagged", "pw");
    tagged.expect("HOTSPLIT.READ open:h#hs{a} HGET f => v");
    holder.ok("ACL SETUSER tagged resetkeys ~*{a}*");
    tagged.expect("HOTSPLIT.READ open:h#hs{a} HGET f => -NOPERM...");
}

#[test]
fn the_client_works_for_a_user_with_exact_keys_and_few_commands() {
    let cluster = configured("");
    cluster.everywhere("ACL SETUSER app on >pw ~page ~n +hotsplit.get +hotsplit.set +set +hotsplit.incrby +incrby +hotsplit.count +hotsplit.peer +cluster|slots +asking");
    let client = Client::connect([format!("redis://app:pw@127.0.0.1:{}", cluster[0].port)]).unwrap();
    client.set("page", "v").unwrap();
    for count in 1..100 {
        client.counter("n").incr(1).unwrap();
        assert_eq!((client.get("page"), client.counter("n").total()), (Ok("v".to_string()), Ok(Some(count))));
    }
    assert!(matches!(client.get::<String>("other"), Err(hotsplit::Error::NoPerm(_))));
}

#[test]
fn commands_join_the_categories_where_the_server_allows() {
    let server = Server::standalone("");
    let (reads, writes) = (
        server.say("COMMAND INFO hotsplit.get hotsplit.any|zrank"),
        server.say("COMMAND INFO hotsplit.set hotsplit.any|claim"),
    );
    let expected = if server.redis_version() >= (7, 2) { 2 } else { 0 };
    assert_eq!((reads.matches("@read").count(), writes.matches("@write").count()), (expected, expected));
}
