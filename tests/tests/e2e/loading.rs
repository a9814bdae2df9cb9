use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::join_all;
use hotsplit::{Error, Options};
use hotsplit_tests::{Cli, Cluster, Server, eventually, in_parallel, ms};

use crate::client_with_timeout;

fn one_raw_caller_loads(cli: &Cli) {
    let replies = in_parallel(60, |caller| {
        let (mut cli, name) = (cli.another(), ["k", "k#hs{a}", "k#hs{b}", "k#hs{c}"][caller % 4]);
        let reply = cli.say(&format!("HOTSPLIT.GET {name} LOAD 30000"));
        if reply == "nil" {
            std::thread::sleep(ms(100));
            cli.ok("HOTSPLIT.SET k loaded");
        }
        reply
    });
    assert_eq!(
        ["nil", "loaded"].map(|wanted| replies.iter().filter(|reply| *reply == wanted).count()),
        [1, 59]
    );

    // A loader that dies is followed by the next; a delete or a write spoils every ticket.
    let (mut cli, began) = (cli.another(), Instant::now());
    let tickets: [u64; 2] = ["LOAD 200 TICKET", "ticket load 200"]
        .map(|options| cli.query(&format!("HOTSPLIT.GET gone#hs{{a}} {options}")));
    assert!(began.elapsed() >= ms(200));
    cli.expect(&format!(
        "HOTSPLIT.DEL gone => 0\n HOTSPLIT.SET gone v TICKET {} => nil\n GET gone => nil",
        tickets[1]
    ));
    let ticket: u64 = cli.query("HOTSPLIT.GET gone LOAD 9000 TICKET");
    cli.expect(&format!("HOTSPLIT.SET gone v EX 60 TICKET {ticket} => OK\n HOTSPLIT.SET gone w TICKET {ticket} => nil\n HOTSPLIT.GET gone LOAD 5 => v"));
}

#[test]
fn one_raw_caller_loads_in_a_cluster_and_on_a_standalone_server() {
    one_raw_caller_loads(&Cluster::new(3, 0).cli());
    one_raw_caller_loads(&Server::standalone("").cli());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_readers_of_an_expired_key_cause_one_load() {
    let cluster = Cluster::new(3, 0);
    // Separate clients share nothing, as separate processes do.
    let connect = |_| hotsplit::Client::connect_with(cluster.urls(), Options::default().timeout(ms(30_000)));
    let clients = join_all((0..4).map(connect)).await;
    let loads = AtomicUsize::new(0);
    for round in 1..=2 {
        let load = async || {
            tokio::time::sleep(ms(100)).await;
            Ok::<_, Error>(loads.fetch_add(1, SeqCst) + 1)
        };
        let pages = join_all(
            (0..1000)
                .map(|reader| clients[reader % 4].as_ref().unwrap().get_or_load("page", ms(600_000), load)),
        )
        .await;
        assert!(pages.iter().all(|page| *page == Ok(round)) && loads.load(SeqCst) == round);
        cluster.cli().expect("PEXPIRE page 1 => 1");
        eventually("it has expired everywhere", || {
            cluster
                .cli()
                .sub_keys("page")
                .iter()
                .all(|name| cluster.cli().say(&format!("HOTSPLIT.GET {name}")) == "nil")
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loader_that_fails_or_is_cancelled_or_overtaken_does_no_harm() {
    let cluster = Cluster::new(3, 0);
    // A turn is far longer than the test may take, so each must have been handed on.
    let client = hotsplit::Client::connect_with(cluster.urls(), Options::default().timeout(ms(600_000)))
        .await
        .unwrap();
    let ttl = ms(60_000);
    let failure = Error::Invalid("the database is down".into());
    assert_eq!(client.get_or_load("k", ttl, async || Err::<u8, _>(failure.clone())).await, Err(failure));
    let (started, has_started) = tokio::sync::oneshot::channel();
    let stuck = client.get_or_load("k", ttl, async || {
        started.send(()).unwrap();
        std::future::pending::<hotsplit::Result<u8>>().await
    });
    tokio::time::timeout(ms(20_000), async {
        tokio::select! { _ = stuck => unreachable!(), _ = has_started => () }
    })
    .await
    .unwrap();
    let next = client.get_or_load("k", ttl, async || Ok::<_, Error>(1_u8));
    assert_eq!(tokio::time::timeout(ms(20_000), next).await.unwrap(), Ok(1));

    client.get_or_load("written", ttl, async || client.set("written", 2).await.map(|()| 1_u8)).await.unwrap();
    client.get_or_load("deleted", ttl, async || client.del("deleted").await.map(|_| 1_u8)).await.unwrap();
    cluster.cli().expect("GET k => 1\n GET written => 2\n GET deleted => nil");
}

#[test]
fn a_blocking_loader_may_use_the_client() {
    let server = Server::standalone("");
    let client = server.client();
    client.set("source", 7).unwrap();
    assert_eq!(client.get_or_load("k", ms(60_000), || client.get::<u8>("source")), Ok(7));
    server.cli().expect("GET k => 7");
}

#[test]
fn waiters_are_woken_and_ask_nothing_meanwhile() {
    let (cluster, alone) = (Cluster::new(3, 0), Server::standalone(""));
    for (cli, nodes) in [(cluster.cli(), &cluster.nodes[..]), (alone.cli(), std::slice::from_ref(&alone))] {
        let total = |figure: &dyn Fn(&Server) -> u64| nodes.iter().map(figure).sum::<u64>();
        let asks = || total(&|node| node.calls("hotsplit.peer|read"));
        (0..30).for_each(|key| cli.another().expect(&format!("HOTSPLIT.GET k{key} LOAD 600000 => nil")));
        in_parallel(31, |key| {
            let mut cli = cli.another();
            if key < 30 {
                let (any, sub_key) = [("", ""), ("", "#hs{a}"), ("ANY ", "")][key % 3];
                return cli.expect(&format!("HOTSPLIT.{any}GET k{key}{sub_key} LOAD 600000 => v{key}"));
            }
            eventually("all wait", || total(&|node| node.stat("blocked_callers")) >= 30);
            std::thread::sleep(ms(1000));
            let idle = asks();
            (0..30).for_each(|key| cli.ok(&format!("SET k{key} v{key}")));
            assert!(idle <= 30 * 3, "{idle} requests");
        });
    }
}

#[test]
fn a_raw_loader_can_renew_its_turn() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    let ticket: u64 = cli.query("HOTSPLIT.GET k LOAD 1 TICKET");
    cli.expect(&format!(
        "HOTSPLIT.GET k#hs{{a}} LOAD 600000 RENEW {ticket} => 1
         HOTSPLIT.GET k LOAD 1 => -TRYAGAIN the key is still missing...
         HOTSPLIT.GET k LOAD 600000 RENEW {} => 0
         HOTSPLIT.GET k RENEW {ticket} => -ERR syntax error
         HOTSPLIT.SET k v TICKET {ticket} => OK
         HOTSPLIT.GET k LOAD 600000 RENEW {ticket} => 0",
        ticket + 1
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_loader_keeps_its_turn_and_its_waiters_keep_their_deadline() {
    let cluster = Cluster::new(3, 0);
    let (loader, waiter) =
        (client_with_timeout(cluster.urls(), 2000).await, client_with_timeout(cluster.urls(), 3000).await);
    let options = Options::default().timeout(ms(2000));
    let urls = cluster.urls();
    let (finish, may_finish) = std::sync::mpsc::channel();
    let (started, mut has_started) = tokio::sync::mpsc::unbounded_channel();
    let signal = started.clone();
    let blocking = std::thread::spawn(move || {
        let load = || Ok::<u8, Error>((signal.send(()), may_finish.recv().unwrap()).1);
        hotsplit::blocking::Client::connect_with(urls, options)?.get_or_load("blocking", ms(60_000), load)
    });
    let (finish_async, may_finish) = tokio::sync::oneshot::channel();
    let load = async || Ok::<u8, Error>((started.send(()), may_finish.await.unwrap()).1);
    let wait = async {
        has_started.recv().await;
        has_started.recv().await;
        let intrude = |key| waiter.get_or_load(key, ms(60_000), async || Ok::<u8, Error>(2));
        let results = join_all(["async", "blocking"].map(intrude)).await;
        finish.send(1).unwrap();
        finish_async.send(1).unwrap();
        results
    };
    let (loaded, waited) = tokio::join!(loader.get_or_load("async", ms(60_000), load), wait);
    assert!(waited.iter().all(|result| matches!(result, Err(Error::TryAgain(_)))), "{waited:?}");
    assert_eq!((loaded, blocking.join().unwrap()), (Ok(1), Ok(1)));
    cluster.cli().expect("GET async => 1\n GET blocking => 1");
}

/// 40 callers in two processes. The loader ends with `outcome` once the others have had time to queue up.
async fn crowd<T>(outcome: hotsplit::Result<T>) -> (Vec<hotsplit::Result<T>>, usize, Cluster)
where
    T: Clone + redis::FromRedisValue + redis::ToRedisArgs,
{
    let cluster = Cluster::new(3, 0);
    let clients = join_all([(); 2].map(|()| client_with_timeout(cluster.urls(), 60_000))).await;
    let loads = AtomicUsize::new(0);
    let load = async || {
        let time = if loads.fetch_add(1, SeqCst) == 0 { 2000 } else { 0 };
        tokio::time::sleep(ms(time)).await;
        outcome.clone()
    };
    let results =
        join_all((0..40).map(|caller| clients[caller % 2].get_or_load("k", ms(60_000), load))).await;
    (results, loads.into_inner(), cluster)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_is_shared_among_its_waiters() {
    let (results, loads, _) = crowd::<u8>(Err(Error::Invalid("the database is down".into()))).await;
    let shared = results.iter().filter(|result| matches!(result, Err(Error::TryAgain(_)))).count();
    assert_eq!((loads, shared), (1, 39));
}

#[tokio::test(flavor = "multi_thread")]
async fn finding_nothing_is_shared_too_and_stores_nothing() {
    let (results, loads, cluster) = crowd::<Option<u8>>(Ok(None)).await;
    assert_eq!((loads, results, cluster.keys()), (1, vec![Ok(None); 40], vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_is_cancelled_at_any_await_leaves_the_turn_free() {
    let cluster = Cluster::new(3, 0);
    let client = client_with_timeout(cluster.urls(), 600_000).await;
    for polls in 1..12 {
        let mut call =
            Box::pin(client.get_or_load(polls, ms(60_000), std::future::pending::<hotsplit::Result<u8>>));
        for _ in 0..polls {
            tokio::time::sleep(ms(10)).await;
            assert!((&mut call).now_or_never().is_none());
        }
        drop(call);
        let next = client.get_or_load(polls, std::time::Duration::MAX, async || Ok::<u8, Error>(1));
        assert_eq!(tokio::time::timeout(ms(20_000), next).await, Ok(Ok(1)), "after {polls} polls");
    }
}

#[test]
fn the_longest_time_to_live_is_for_ever() {
    let server = Server::standalone("");
    assert_eq!(server.client().get_or_load("k", std::time::Duration::MAX, || Ok::<u8, Error>(1)), Ok(1));
    server.cli().expect("GET k => 1\n TTL k => -1");
}
