use std::time::Instant;

use futures_util::future::join_all;
use hotsplit::Options;
use hotsplit_tests::{Cluster, Server, eventually, ms};
use redis::Cmd;

#[test]
fn cached_answers_show_the_processes_own_writes_at_once() {
    let cluster = Cluster::new(3, 0);
    let (client, other) = (cluster.client(), cluster.client());
    let cached = client.max_age(ms(600_000));
    let write = |client: &hotsplit::blocking::Client, version: u32| {
        client.set("value", version).unwrap();
        client.write::<()>(&Cmd::hset("hash", "f", version)).unwrap();
        client.counter("counter").incr(1).unwrap();
        client.leaderboard("board").set("ada", version.into()).unwrap();
    };
    let read = || {
        let (total, top) = (
            cached.counter("counter").total().unwrap().unwrap(),
            cached.leaderboard("board").top(5).unwrap(),
        );
        [
            cached.get("value").unwrap(),
            cached.read(&Cmd::hget("hash", "f")).unwrap(),
            total as u32,
            top[0].score as u32,
        ]
    };
    for version in 1..5 {
        write(&client, version);
        assert_eq!(read(), [version; 4]);
    }
    write(&other, 5);
    assert_eq!((read(), client.get("value")), ([4; 4], Ok(5)));
}

#[test]
fn the_age_is_a_bound_from_end_to_end() {
    let mut cluster = Cluster::new(3, 0);
    let (writer, age) = (cluster.client(), ms(120));
    let cached = cluster.client().max_age(age);
    let mut acknowledged = Vec::new();
    for version in 1..=150 {
        writer.counter("n").incr(1).and(writer.set("k", version)).unwrap();
        acknowledged.push(Instant::now());
        std::thread::sleep(ms(10));
        let must_have = acknowledged.iter().filter(|at| at.elapsed() > age).count() as i64;
        assert!(
            cached.counter("n").total().unwrap() >= Some(must_have)
                && cached.get::<i64>("k").unwrap() >= must_have
        );
    }
    (0..3).for_each(|node| cluster[node].kill());
    std::thread::sleep(age);
    assert!(cached.get::<i64>("k").is_err() && cached.counter("n").total().is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn misses_share_a_request_busy_entries_refresh_ahead_and_the_size_is_bounded() {
    let server = Server::standalone("");
    server.ok("SET k old");
    let client = hotsplit::Client::connect_with([server.url()], Options::default().cache_bytes(1 << 20))
        .await
        .unwrap();
    let (cached, requests) = (client.max_age(ms(4000)), || server.calls("hotsplit.get"));
    let read_at = Instant::now();
    assert!(
        join_all((0..500).map(|_| cached.get::<String>("k")))
            .await
            .iter()
            .all(|value| value.as_deref() == Ok("old"))
    );
    assert_eq!(requests(), 1);

    server.ok("SET k new");
    tokio::time::sleep_until((read_at + ms(3300)).into()).await;
    cached.get::<String>("k").await.unwrap();
    eventually("it is refreshed with nobody waiting", || requests() == 2);

    let cached = client.max_age(ms(600_000));
    server.ok("DEBUG POPULATE 100 key 50000");
    for key in (0..100).chain(0..100) {
        cached.get::<Vec<u8>>(format!("key:{key}")).await.unwrap();
    }
    assert!(requests() > 170);
}
