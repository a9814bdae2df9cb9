use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use futures_util::future::join_all;
use hotsplit::{Error, Options};
use hotsplit_tests::{Cli, Cluster, Server, eventually, in_parallel, ms};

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
