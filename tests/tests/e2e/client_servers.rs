//! Which servers the Rust client believes, and what it does when its connections end.

use std::sync::Arc;

use futures_util::FutureExt;
use hotsplit::blocking::Client;
use hotsplit::{Error, Options};
use hotsplit_tests::proxy::{Proxy, Tap, Verdict, contains};
use hotsplit_tests::server::free_port;
use hotsplit_tests::{Cluster, Server, Spec, eventually, in_parallel, ms};
use tokio::time::{sleep, timeout};

use crate::{client_with_timeout, runtime};

#[test]
fn a_stranger_on_a_dead_nodes_port_gets_nothing() {
    for shards in [0, 1] {
        let mut cluster = Cluster::new(3, 1);
        eventually("the map lists the replicas", || cluster.topology().nodes.len() == 6);
        // The dead node is the first seed too.
        let urls = cluster.urls().into_iter().rev();
        let client = Client::connect_with(urls, Options::default().read_from_replicas()).unwrap();
        client.set("page", "ours").unwrap();
        client.counter("n").incr(1).unwrap();
        cluster[5].kill();
        let stranger = stranger_at(cluster[5].port, shards);
        let (began, mut acknowledged) = (std::time::Instant::now(), 1);
        while began.elapsed() < ms(4000) {
            client.counter("n").incr(1).unwrap();
            acknowledged += 1;
            assert_eq!(client.get::<String>("page").unwrap(), "ours");
        }
        assert_eq!(cluster.cli().query::<i64>("HOTSPLIT.COUNT n"), acknowledged);
        assert_eq!((stranger.say("DBSIZE"), stranger.calls("hotsplit.get")), ("1".into(), 0));
    }
}

/// Takes the port of a node that has just been killed.
fn stranger_at(port: u16, shards: usize) -> Server {
    let stranger = Server::start(Spec { shards, ..Spec::default() }, port);
    stranger.say("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("the stranger serves", || stranger.say("SET page theirs") == "OK");
    stranger
}

/// Keeps the client busy for longer than it keeps a map, or waits for a silent cluster.
fn use_for_a_while(client: &Client) {
    let began = std::time::Instant::now();
    while began.elapsed() < ms(4500) {
        let _ = client.set("k", "v");
        std::thread::sleep(ms(5));
    }
}

#[test]
fn a_stranger_on_a_seeds_port_does_not_win_while_the_cluster_gives_no_map_or_restarts() {
    let (mut cluster, tap) = crate::proxied(Spec { replicas: 1, ..Spec::default() });
    let connect =
        |urls: &[String]| Client::connect_with(urls.to_vec(), Options::default().timeout(ms(2000))).unwrap();
    let (with_one_seed, with_all) = (connect(&cluster.urls()[5..]), connect(&cluster.urls()));
    with_one_seed.set("k", "v").unwrap();
    cluster[5].kill();
    let stranger = stranger_at(cluster[5].port, 1);
    tap.set(|request| if contains(request, "SLOTS") { Verdict::DropReply } else { Verdict::Pass });
    use_for_a_while(&with_one_seed);
    tap.clear();
    (0..5).for_each(|node| cluster[node].kill());
    use_for_a_while(&with_all);
    (0..5).for_each(|node| cluster[node].restart());
    eventually("the cluster is back", || with_all.set("k", "v").is_ok());
    stranger.cli().expect("EXISTS k => 0");
}

#[test]
fn a_node_that_is_reset_and_reused_is_a_stranger_though_it_keeps_its_id() {
    let cluster = Cluster::new(3, 1);
    eventually("the map lists the replicas", || cluster.topology().nodes.len() == 6);
    let clients: Vec<_> = (0..20).map(|_| cluster.client()).collect();
    let forget = format!("CLUSTER FORGET {}", cluster[5].id());
    cluster[5].ok("CLUSTER RESET SOFT");
    (0..5).for_each(|node| cluster[node].ok(&forget));
    cluster[5].ok("CLUSTER ADDSLOTSRANGE 0 16383");
    in_parallel(20, |client| use_for_a_while(&clients[client]));
    cluster[5].cli().expect("DBSIZE => 0");
}

#[test]
fn a_small_cluster_is_known_by_the_one_node_that_is_left() {
    let mut cluster = Cluster::new(1, 1);
    eventually("the map lists the replica", || cluster.topology().nodes.len() == 2);
    let (client, forget) =
        (Client::connect([cluster[1].url()]).unwrap(), format!("CLUSTER FORGET {}", cluster[1].id()));
    cluster[1].kill();
    cluster[0].ok(&forget);
    eventually("the client takes the primary for its own", || client.set("k", 1).is_ok());
}

#[test]
fn a_standalone_primary_is_not_left_for_one_lost_reply() {
    let (mut former, primary, tap) = (Server::standalone(""), Server::standalone(""), Arc::<Tap>::default());
    let proxy = Proxy::start(primary.port, tap.clone());
    former.kill();
    let client = Client::connect([former.url(), proxy.url()]).unwrap();
    client.set("k", "v").unwrap();
    former.restart();
    let has_fired = tap.drop_next_reply_to("HELLO");
    use_for_a_while(&client);
    assert!(has_fired.load(std::sync::atomic::Ordering::SeqCst));
    former.cli().expect("DBSIZE => 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_reset_does_not_win_while_its_former_primary_stalls() {
    let cluster = Cluster::new(1, 1);
    eventually("the map lists the replica", || cluster.topology().nodes.len() == 2);
    let client = client_with_timeout(vec![cluster[0].url()], 10_000).await;
    client.set("k", 0).await.unwrap();
    let forget = format!("CLUSTER FORGET {}", cluster[1].id());
    cluster[1].ok("CLUSTER RESET SOFT");
    cluster[0].ok(&forget);
    cluster[1].ok("CLUSTER ADDSLOTSRANGE 0 16383");
    sleep(ms(3000)).await;
    cluster[0].freeze();
    assert!(timeout(ms(1300), client.get::<u8>("k")).await.is_err());
    cluster[0].thaw();
    sleep(ms(3000)).await;
    client.set("k", 1).await.unwrap();
    assert_eq!((cluster[0].say("GET k"), cluster[1].say("DBSIZE")), ("1".into(), "0".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standalone_primary_is_not_left_for_two_short_stalls_far_apart() {
    let (primary, other) = (Server::standalone(""), Server::standalone(""));
    let proxy = Proxy::start(primary.port, Arc::default());
    let client = client_with_timeout(vec![proxy.url(), other.url()], 5000).await;
    client.set("k", 0).await.unwrap();
    for idle in [2500, 5500] {
        sleep(ms(idle)).await;
        proxy.hold(true);
        assert!(timeout(ms(100), client.get::<u8>("k")).await.is_err());
        sleep(ms(1100)).await;
        proxy.hold(false);
    }
    sleep(ms(100)).await;
    client.set("k", 1).await.unwrap();
    assert_eq!((primary.say("GET k"), other.say("DBSIZE")), ("1".into(), "0".into()));
}

#[test]
fn a_cluster_that_is_rebuilt_where_the_seeds_point_is_followed() {
    let old = Cluster::new(3, 0);
    let (client, port) = (Client::connect([old[0].url()]).unwrap(), old[0].port);
    client.set("k", "old").unwrap();
    drop(old);
    let new = Spec { shards: 1, first_port: Some(port), ..Spec::default() }.start();
    eventually("the client has moved", || client.set("k", "new").is_ok());
    new.cli().expect("GET k => new");
}

#[test]
fn among_standalone_servers_it_uses_the_primary_and_follows_a_failover() {
    let mut first = Server::standalone("");
    let second = Server::standalone(&format!("replicaof 127.0.0.1 {}", first.port));
    let client = Client::connect([second.url(), first.url()]).unwrap();
    client.set("k", 1).unwrap();

    second.ok("REPLICAOF NO ONE");
    first.ok(&format!("REPLICAOF 127.0.0.1 {}", second.port));
    eventually("it writes to the new primary", || client.set("k", 2).is_ok());
    second.cli().expect("GET k => 2");

    // The old primary comes back as one, and must not win the client back while the present one lives.
    first.restart();
    std::thread::sleep(ms(2100));
    (0..200).for_each(|_| client.set("k", 3).unwrap());
    first.cli().expect("GET k => nil");
    drop(second);
    eventually("it moves to the one that is left", || client.set("k", 4).is_ok());
}

#[test]
fn threads_lose_no_write_to_connections_that_were_closed_while_idle() {
    let server = Server::standalone("");
    let client = server.client();
    for _ in 0..50 {
        let results = in_parallel(8, |thread| client.write::<u32>(&redis::Cmd::incr(thread, 1)));
        assert!(results.iter().all(Result::is_ok), "{results:?}");
        server.say("CLIENT KILL TYPE normal");
        std::thread::sleep(ms(10));
    }
}

#[test]
fn an_async_client_outlives_a_runtime_that_is_dropped_or_stands_still() {
    let server = Server::standalone("");
    let first = runtime();
    let client = first.block_on(hotsplit::Client::connect([server.url()])).unwrap();
    let append = redis::Cmd::append("k", "x");
    assert_eq!(first.block_on(client.write(&append)), Ok(1));
    drop(first);
    let second = runtime();
    assert_eq!(second.block_on(client.write(&append)), Ok(2));
    assert_eq!(runtime().block_on(client.write(&append)), Ok(3));

    // The second is left with a shared request that has just ended, and with a read that it has begun.
    let cached = client.max_age(ms(100));
    second.block_on(async {
        tokio::try_join!(client.set("k", 1), client.set("k", 2)).unwrap();
        assert!(cached.get::<u8>("k").now_or_never().is_none());
    });
    assert_eq!(
        runtime().block_on(async { (client.set("k", 3).await, cached.get("k").await) }),
        (Ok(()), Ok(3))
    );
}

#[test]
fn a_total_does_not_wait_for_one_whose_runtime_stands_still() {
    let (server, still) = (Server::standalone(""), runtime());
    let counter = still.block_on(hotsplit::Client::connect([server.url()])).unwrap().counter("n");
    let mut both = Box::pin(async { tokio::join!(counter.total(), counter.total()) });
    still.block_on(async {
        counter.incr(1).await.unwrap();
        for _ in 0..50 {
            counter.total().await.unwrap();
        }
        assert!((&mut both).now_or_never().is_none());
    });
    let total = || runtime().block_on(async { timeout(ms(20_000), counter.total()).await });
    assert_eq!(total(), Ok(Ok(Some(1))));
    drop(both);
    assert_eq!(total(), Ok(Ok(Some(1))));
}

#[test]
fn a_failure_to_connect_names_what_the_user_can_mend() {
    let server = Server::standalone("user app on >right ~* +@all");
    let (port, dead) = (server.port, free_port());
    let no_database = Client::connect([format!("{}/99", server.url())]).err().unwrap();
    assert!(matches!(&no_database, Error::Invalid(cause) if cause.contains("DB index")), "{no_database}");
    for ports in [[port, dead], [dead, port]] {
        let urls = ports.map(|port| format!("redis://app:wrong@127.0.0.1:{port}"));
        assert!(matches!(Client::connect(urls).err(), Some(Error::NoPerm(_))));
    }
}
