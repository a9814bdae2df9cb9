//! Calls that are dropped, or left unpolled, at any await.

use std::time::Instant;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, stream};
use hotsplit::{Client, Error};
use hotsplit_tests::proxy::{Proxy, Tap, Verdict, contains};
use hotsplit_tests::{Cluster, Server, Spec, ms};
use rand::prelude::*;
use tokio::time::{sleep, timeout};

use crate::{client_with_timeout, proxied};

const SUBJECTS: usize = 4;

/// Sets one of several kinds of data to `n`, in one of several ways.
fn write(client: &Client, subject: usize, n: u32) -> BoxFuture<'static, hotsplit::Result<()>> {
    let (client, board) = (client.clone(), client.leaderboard("board"));
    match (subject, n % 2) {
        (0, _) | (1, 0) => async move { client.set(subject, n).await }.boxed(),
        (1, _) => async move { client.write(&redis::Cmd::getset(subject, n)).await }.boxed(),
        _ => async move { board.set(subject, n.into()).await.map(drop) }.boxed(),
    }
}

async fn read(client: &Client, subject: usize) -> u32 {
    match subject {
        0 | 1 => client.get(subject).await.unwrap(),
        _ => client.leaderboard("board").score(subject).await.unwrap().unwrap() as u32,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_cancelled_at_a_random_point_overtakes_no_later_one() {
    let cluster = Cluster::new(3, 0);
    let mut rng = StdRng::seed_from_u64(11);
    for round in 0..40 {
        // A new client has connections to open and a manifest to fetch, so it has more awaits.
        let client = client_with_timeout(cluster.urls(), 30_000).await;
        for step in 0..3 {
            let n = (round * 3 + step) * 2 + rng.random_range(0..2) * 1001;
            cluster.everywhere(&format!("CLIENT PAUSE {} WRITE", [0, 30, 80][rng.random_range(0..3)]));
            let plans = [(); SUBJECTS]
                .map(|()| (rng.random_range(1..5), rng.random_range(0..15), rng.random::<bool>()));
            let tries =
                plans.into_iter().enumerate().map(async |(subject, (polls, pause_ms, is_dropped))| {
                    let mut first = write(&client, subject, n).fuse();
                    for _ in 0..polls {
                        (&mut first).now_or_never();
                        sleep(ms(pause_ms)).await;
                    }
                    let unpolled = (!is_dropped).then_some(first);
                    write(&client, subject, n + 1).await.unwrap();
                    // Taking it up again must not send it late either.
                    if let Some(first) = unpolled {
                        let _ = timeout(ms(20), first).await;
                    }
                    sleep(ms(10)).await;
                    assert_eq!(read(&client, subject).await, n + 1, "round {round}, subject {subject}");
                });
            join_all(tries).await;
        }
    }
}

fn detain_next_write(tap: &Tap) {
    let mut is_first = true;
    tap.set(move |request| {
        let is_write = contains(request, "HOTSPLIT.SET") || contains(request, "WRITE");
        if is_write && std::mem::take(&mut is_first) { Verdict::Detain } else { Verdict::Pass }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_the_network_holds_past_its_deadline_never_lands_after_a_later_one() {
    let server = Server::standalone("");
    let proxy = Proxy::start(server.port, Default::default());
    let client = client_with_timeout(vec![proxy.url()], 1000).await;
    client.set("k", 0).await.unwrap();
    proxy.delay(3000);
    let began = Instant::now();
    assert!(timeout(ms(200), client.set("k", 1)).await.is_err());
    proxy.delay(0);
    let mut acknowledged = 2;
    while client.set("k", acknowledged).await.is_err() {
        acknowledged += 1;
        assert!(began.elapsed() < ms(20_000));
    }
    tokio::time::sleep_until((began + ms(3500)).into()).await;
    assert_eq!(server.cli().query::<u32>("GET k"), acknowledged);
}

#[test]
fn hanging_up_takes_the_connections_own_secret_name() {
    let server = Server::standalone("");
    let mut other = server.cli();
    let client_id = other.query("CLIENT ID");
    let hang_up = |name: &str| {
        let message =
            hotsplit_core::wire::encode(&hotsplit_core::wire::HangUp { client_id, name: name.into() });
        assert_eq!(server.cli().run(&[&b"HOTSPLIT.PEER"[..], b"HANGUP", &message]), redis::Value::Okay);
    };
    hang_up("hotsplit-writes-1");
    other.ok("CLIENT SETNAME app");
    hang_up("app");
    other.ok("CLIENT SETNAME hotsplit-writes-1");
    hang_up("hotsplit-writes-2");
    other.expect("PING => PONG");
    hang_up("hotsplit-writes-1");
    other.expect("PING => -UNKNOWN...");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_split_and_a_claim_follow_the_writes_before_them() {
    let (cluster, tap) = proxied(Spec::default());
    let client = client_with_timeout(cluster.urls(), 30_000).await;
    let (stock, release) = (client.stock("s"), || sleep(ms(300)).map(|()| tap.clear()));
    tokio::try_join!(client.set("k", 1), stock.create(1)).unwrap();
    assert_eq!(stock.claim("ada", "o").await, Ok(hotsplit::Claim::Granted));
    detain_next_write(&tap);
    assert!(timeout(ms(200), client.set("k", 41)).await.is_err());
    assert_eq!(tokio::join!(client.split("k", None), release()).0, Ok(()));
    assert_eq!(client.counter("k").total().await, Ok(Some(41)));
    detain_next_write(&tap);
    assert!(timeout(ms(200), stock.restock(1)).await.is_err());
    assert_eq!(tokio::join!(stock.claim("bob", "o"), release()).0, Ok(hotsplit::Claim::Granted));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unpolled_write_that_is_held_up_on_its_way_lands_before_a_later_delete() {
    let (cluster, tap) = proxied(Spec::default());
    let client = client_with_timeout(cluster.urls(), 30_000).await;
    let (counter, board) = (client.counter("n"), client.leaderboard("z"));
    for _ in 0..20 {
        tokio::try_join!(counter.incr(1), board.set("ada", 1.0)).unwrap();
    }
    let writes: [(_, BoxFuture<_>); 3] = [
        ("k", client.set("k", 1).boxed()),
        ("n", counter.incr(1).boxed()),
        ("z", board.add("ada", 1.0).map(|sum| sum.map(drop)).boxed()),
    ];
    for (key, mut write) in writes {
        detain_next_write(&tap);
        assert!(timeout(ms(200), &mut write).await.is_err());
        let (deleted, ()) = tokio::join!(client.del(key), sleep(ms(300)).map(|()| tap.clear()));
        assert_eq!(deleted, Ok(true));
        sleep(ms(100)).await;
        assert_eq!(cluster.cli().say(&format!("EXISTS {key}")), "0");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_connection_is_replaced_although_every_call_on_it_is_cancelled() {
    let server = Server::standalone("");
    let proxy = Proxy::start(server.port, Default::default());
    let client = client_with_timeout(vec![proxy.url()], 2000).await;
    for is_write in [false, true] {
        let call = async |n| if is_write { client.set("k", n).await } else { client.get(n).await };
        call(0).await.unwrap();
        proxy.forget_connections();
        let mut calls = 1;
        while timeout(ms(50), call(calls)).await != Ok(Ok(())) {
            calls += 1;
            assert!(calls < 400, "every call still fails");
        }
        assert!(calls > 1, "the connection was not silent");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn claims_that_wait_for_a_dead_replica_hold_up_no_other_key() {
    let cluster =
        Spec { shards: 1, replicas: 1, config: "hotsplit.timeout-ms 60000".into(), ..Spec::default() }
            .start();
    let client = client_with_timeout(cluster.urls(), 10_000).await;
    let (stock, samples, counter) =
        (client.stock("s"), client.stock("samples").replicas(0), client.counter("n"));
    tokio::try_join!(stock.create(1000), samples.create(1000), counter.incr(1)).unwrap();
    for warm in 0..5 {
        let _ = (stock.claim(warm, "warm").await, counter.incr(1).await);
    }
    cluster.cli().ok("HOTSPLIT.STOCK unknown 1");
    cluster[1].freeze();
    let (other, mut claims) = (client.clone(), Vec::new());
    tokio::spawn(async move { other.del("unknown").await });
    for buyer in 5..30 {
        let stock = stock.clone();
        claims.push(tokio::spawn(async move { stock.claim(buyer, "o").await }));
        sleep(ms(2)).await;
        tokio::try_join!(client.set("k", buyer), counter.incr(1), samples.claim(buyer, "o"))
            .map(drop)
            .unwrap();
    }
    assert!(claims.iter().all(|claim| !claim.is_finished()));
}

#[tokio::test]
async fn a_call_that_is_left_unpolled_holds_up_no_other() {
    let cluster = Cluster::new(3, 0);
    for max_age in [0, 60_000] {
        let client = client_with_timeout(cluster.urls(), 20_000).await.max_age(ms(max_age));
        let mut values = stream::iter(0..40).map(|key| client.get::<Option<u8>>(key % 10)).buffered(8);
        while let Some(value) = values.next().await {
            assert_eq!(value, Ok(None));
            for key in 0..10 {
                assert_eq!(timeout(ms(10_000), client.get::<Option<u8>>(key)).await, Ok(Ok(None)));
            }
        }
        let client = client_with_timeout(cluster.urls(), 20_000).await.max_age(ms(max_age));
        let (counter, board) = (client.counter("n"), client.leaderboard("z"));
        let calls = || {
            let calls: [BoxFuture<_>; 5] = [
                client.get("k").boxed(),
                client.set("k", 1).boxed(),
                counter.incr(1).boxed(),
                counter.total().map(|total| total.map(drop)).boxed(),
                board.add("ada", 1.0).map(|sum| sum.map(drop)).boxed(),
            ];
            join_all(calls)
        };
        let mut unpolled = Box::pin(calls());
        assert!((&mut unpolled).now_or_never().is_none());
        assert_eq!(timeout(ms(10_000), calls()).await, Ok(vec![Ok(()); 5]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_deadline_covers_each_whole_call() {
    const TIMEOUT_MS: u64 = 3000;
    let cluster = Cluster::new(3, 0);
    let client = client_with_timeout(cluster.urls(), TIMEOUT_MS).await;
    let (cached, stock, counter) = (client.max_age(ms(10)), client.stock("s"), client.counter("n"));
    tokio::try_join!(stock.create(100), counter.incr(1)).unwrap();
    cluster.running().for_each(Server::freeze);
    // Callers come one after another, so that the later ones wait behind the earlier.
    let callers = (0..20).map(async |caller| {
        sleep(ms(caller * 100)).await;
        let (began, total) = (Instant::now(), cached.counter("n"));
        let results = tokio::join!(
            cached.get::<()>("k"),
            total.total().map(|total| total.map(drop)),
            stock.claim("ada", caller).map(|claim| claim.map(drop)),
            client.set("k", caller),
            counter.incr(1),
            client.get_or_load("k", ms(1000), async || Ok::<u8, Error>(1)).map(|value| value.map(drop)),
        );
        assert!(<[_; 6]>::from(results).iter().all(Result::is_err));
        began.elapsed()
    });
    // A second deadline would add all of it again. Half is far more than a busy machine adds.
    let longest = join_all(callers).await.into_iter().max().unwrap();
    assert!(longest < ms(TIMEOUT_MS * 3 / 2), "{longest:?}");

    cluster.running().for_each(Server::thaw);
    let mut loaded_at = Instant::now();
    let load = async || {
        cluster.running().for_each(Server::freeze);
        loaded_at = Instant::now();
        Ok::<u8, Error>(1)
    };
    assert_eq!(client.get_or_load("loaded", ms(1000), load).await, Ok(1));
    assert!(loaded_at.elapsed() < ms(TIMEOUT_MS * 3 / 2));
}
