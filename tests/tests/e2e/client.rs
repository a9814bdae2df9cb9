use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use futures_util::future::join_all;
use hotsplit::blocking::Client;
use hotsplit::{Error, Options};
use hotsplit_tests::history::History;
use hotsplit_tests::{Cluster, Server, Spec, eventually, ms};

use crate::proxied;

fn reads_served(cluster: &Cluster) -> Vec<u64> {
    cluster.running().map(|node| node.stat("hits") + node.stat("misses")).collect()
}

#[test]
fn cold_keys_go_home_and_a_hot_key_goes_everywhere_even_to_a_new_shard() {
    let mut cluster = Cluster::new(3, 0);
    let client = cluster.client();
    (0..2000).for_each(|key| assert_eq!(client.get::<Option<String>>(key).unwrap(), None));
    assert_eq!((reads_served(&cluster), cluster.stat("leases_granted")), (vec![0; 3], 0));
    assert!(cluster.running().all(
        |node| node.calls("hotsplit.plan") == 0 && node.info("errorstats", "errorstat_MOVED").is_empty()
    ));

    client.set("hot", "v").unwrap();
    cluster.add_shard([5000]);
    eventually("every shard serves reads", || {
        (0..500).for_each(|_| assert_eq!(client.get::<String>("hot").unwrap(), "v"));
        reads_served(&cluster).iter().all(|&reads| reads > 200)
    });
}

#[test]
fn a_business_id_is_served_by_its_row() {
    let cluster = Cluster::new(3, 0);
    let client = cluster.client();
    client.set("hot", "v").unwrap();
    let node = cluster.owner_of_slot(client.plan("hot").unwrap()[2].slot);
    eventually("row 2 serves id 1001", || {
        (0..100).for_each(|_| assert_eq!(client.get_by_id::<String>("hot", 1001).unwrap(), "v"));
        reads_served(&cluster)[node] > 500
    });
    let reads = reads_served(&cluster);
    assert!(reads[node] * 2 > reads.iter().sum());
}

#[test]
fn reads_spread_over_replicas_and_away_from_slow_frozen_or_dead_nodes() {
    let (mut cluster, _) = proxied(Spec { replicas: 1, ..Spec::default() });
    let client = Client::connect_with(cluster.urls(), Options::default().read_from_replicas()).unwrap();
    let read = |times| (0..times).for_each(|_| assert_eq!(client.get::<String>("hot").unwrap(), "v"));
    client.set("hot", "v").unwrap();
    eventually("all six nodes serve reads", || {
        (read(300), reads_served(&cluster).iter().all(|&reads| reads > 50)).1
    });

    let others: Vec<usize> = (0..6).filter(|&node| node != cluster.owner("hot")).collect();
    let before = cluster[others[0]].calls("hotsplit.get");
    cluster[others[0]].proxy.as_ref().unwrap().delay(30);
    cluster[others[1]].freeze();
    cluster[others[2]].kill();
    read(2000);
    assert!(cluster[others[0]].calls("hotsplit.get") - before < 100, "the slow node kept its share");
}

#[tokio::test(flavor = "multi_thread")]
async fn merged_reads_and_writes_stay_linearizable() {
    let cluster = Cluster::new(3, 0);
    let (writer, reader, history) =
        (cluster.async_client().await, cluster.async_client().await, History::default());
    writer.set("k", 0).await.unwrap();
    let callers = (0..10).map(async |caller| {
        for step in 1..if caller < 3 { 150 } else { 1000 } {
            let (began, value) = (Instant::now(), step * 3 + caller as u64);
            if caller < 3 {
                writer.set("k", value).await.unwrap();
                history.write(caller, began, value, true);
            } else {
                history.read(caller, began, reader.get("k").await.unwrap());
            }
        }
    });
    join_all(callers).await;
    assert!(history.is_linearizable());
    assert!(cluster.running().map(|node| node.calls("hotsplit.get")).sum::<u64>() < 6900);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_calls_share_requests() {
    let cluster = Cluster::new(3, 0);
    let client = cluster.async_client().await;
    let (counter, stock, board) = (client.counter("n"), client.stock("s"), client.leaderboard("z"));
    counter.incr(0).await.unwrap();
    stock.create(9000).await.unwrap();
    board.set("first", 0.0).await.unwrap();
    let tasks = (0..3000).map(|number| {
        let (counter, stock, board) = (counter.clone(), stock.clone(), board.clone());
        async move {
            tokio::try_join!(counter.incr(1), stock.claim(number, "o"), board.add(number % 100, 1.0))
                .unwrap()
                .1
        }
    });
    assert!(join_all(tasks).await.iter().all(|claim| *claim == hotsplit::Claim::Granted));
    assert_eq!(
        (counter.total().await, stock.left().await, board.score(7).await),
        (Ok(Some(3000)), Ok(Some(6000)), Ok(Some(30.0)))
    );
    assert!(cluster.running().map(|node| node.calls("hotsplit.peer|write")).sum::<u64>() < 4500);
}

#[test]
fn a_lost_reply_is_an_unknown_outcome_and_no_write_runs_twice() {
    let (mut cluster, tap) = proxied(Spec::default());
    let (client, mut cli) = (cluster.client(), cluster.cli());
    let (counter, stock) = (client.counter("n"), client.stock("s").limit(9));
    counter.incr(0).unwrap();
    stock.create(9).unwrap();
    let append = redis::Cmd::append("k", "x");

    tap.drop_next_reply_to("HOTSPLIT.WRITE");
    assert!(matches!(client.write::<()>(&append), Err(Error::Unknown(_))));
    tap.drop_next_reply_to("HOTSPLIT.GET");
    assert_eq!(client.get::<String>("k").unwrap(), "x");

    // This node has no part, so its relay's request passes a proxy.
    let partless = cluster.add_node();
    tap.drop_next_reply_to("WRITE");
    assert!(cluster[partless].say("HOTSPLIT.ANY INCRBY n 1").starts_with("-UNKNOWN"));
    assert_eq!(counter.total(), Ok(Some(1)));
    tap.drop_next_reply_to("WRITE");
    assert!(matches!(counter.incr(10), Err(Error::Unknown(_))));
    // The request that lost its reply may be one that the part turned down, for want of a lease.
    assert!([1, 11].contains(&counter.total().unwrap().unwrap()));

    let has_fired = tap.drop_next_reply_to("WRITE");
    assert_eq!(stock.claim("ada", "first"), Ok(hotsplit::Claim::Granted));
    assert!(has_fired.load(SeqCst));
    let has_fired = tap.drop_next_reply_to("WRITE");
    cli.expect(
        "HOTSPLIT.CLAIM s ada second => GRANTED\n HOTSPLIT.CLAIMED s ada => 2\n HOTSPLIT.COUNT s => 7",
    );
    assert!(has_fired.load(SeqCst));
}

#[test]
fn errors_are_typed_and_every_call_has_a_deadline() {
    let bare = Server::start(
        Spec { shards: 0, has_module: false, ..Spec::default() },
        hotsplit_tests::server::free_port(),
    );
    let missing = Client::connect([bare.url()]).err().unwrap();
    assert!(matches!(missing, Error::ModuleMissing(_)) && missing.to_string().contains("--loadmodule"));
    assert!(matches!(Client::connect(["no url"]).err(), Some(Error::Invalid(_))));
    assert!(matches!(Client::connect(Vec::<String>::new()).err(), Some(Error::Invalid(_))));

    let mut server = Server::standalone("");
    let client = Client::connect_with([server.url()], Options::default().timeout(ms(1000))).unwrap();
    client.set("k", "secret text").unwrap();
    assert!(matches!(client.get::<u32>("k"), Err(Error::Conversion(text)) if !text.contains("secret")));
    server.freeze();
    assert!(matches!(client.get::<String>("k"), Err(Error::TryAgain(_))));
    assert!(matches!(client.set("k", "v"), Err(Error::Unknown(_))));
    server.kill();
    assert!(matches!(client.set("k", "v"), Err(Error::TryAgain(_))));
    server.restart();
    client.set("k", "v").unwrap();
    // A connection that closed while it was idle costs no write.
    server.say("CLIENT KILL TYPE normal");
    std::thread::sleep(ms(10));
    client.set("k", "v").unwrap();
}

#[test]
fn urls_work_as_people_write_them() {
    let server = Server::standalone("unixsocket socket\nuser app on >p@ss ~* +@all");
    let (port, socket) = (server.port, server.folder().join("socket"));
    let dead = format!("redis://127.0.0.1:{}", hotsplit_tests::server::free_port());
    let forms = [
        "redis://localhost:$/",
        "REDIS://127.0.0.1:$",
        "valkey://127.0.0.1:$/0",
        "redis://app:p%40ss@127.0.0.1:$?protocol=resp2",
    ];
    for url in forms
        .map(|form| form.replace('$', &port.to_string()))
        .into_iter()
        .chain([format!("redis+unix://{}", socket.display())])
    {
        Client::connect([&*url]).unwrap().counter("n").incr(1).unwrap();
    }
    assert_eq!(Client::connect([dead, server.url()]).unwrap().counter("n").total(), Ok(Some(5)));
    assert_eq!(Client::connect([format!("{}/3", server.url())]).unwrap().counter("n").total(), Ok(None));
}

#[tokio::test]
async fn a_long_pipeline_behind_a_waiting_write_is_answered() {
    let cluster = crate::configured(crate::LONG_LEASE);
    let client =
        hotsplit::Client::connect_with(cluster.urls(), Options::default().timeout(ms(20_000))).await.unwrap();
    client.set("k", 0).await.unwrap();
    cluster[cluster.owner(&cluster.warm("k")[1])].freeze();
    let increment = redis::Cmd::incr("k", 1);
    let counts = futures_util::future::try_join_all((0..2000).map(|_| client.write::<u32>(&increment))).await;
    assert_eq!(counts.unwrap().into_iter().max(), Some(2000));
}

#[test]
fn a_scan_that_is_built_with_a_cursor_argument_gets_on() {
    let server = Server::standalone("");
    server.cli().pipeline((0..1000).map(|field| format!("HSET h {field} v")));
    let (client, mut cursor, mut fields) = (server.client(), 0, std::collections::HashSet::new());
    for _ in 0..1000 {
        let batch: Vec<(u32, String)>;
        (cursor, batch) = client.read(redis::cmd("HSCAN").arg("h").cursor_arg(cursor)).unwrap();
        fields.extend(batch);
    }
    assert_eq!(fields.len(), 1000);
}

#[test]
fn a_handle_reads_no_number_from_a_key_of_another_kind() {
    let cluster = Cluster::new(3, 0);
    cluster.cli().expect("HOTSPLIT.INCRBY n -5 => OK\n HOTSPLIT.STOCK s 5 => OK");
    for client in [cluster.client(), cluster.client().max_age(ms(1000))] {
        assert_eq!((client.counter("n").total(), client.stock("s").left()), (Ok(Some(-5)), Ok(Some(5))));
        assert!(matches!(client.stock("n").left(), Err(Error::WrongType(_))));
        assert!(matches!(client.counter("s").total(), Err(Error::WrongType(_))));
    }
}
