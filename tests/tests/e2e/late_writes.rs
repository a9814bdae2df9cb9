//! A write that the client has given up on, and that is still on its way when the next one begins.

use std::sync::Arc;

use futures_util::FutureExt;
use hotsplit_tests::proxy::{Proxy, Tap, Verdict, contains};
use hotsplit_tests::{Server, Spec, eventually, ms};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::{client_with_timeout, names_in_row, proxied, runtime};

const TIMEOUT_MS: u64 = 2000;

/// The receiver hears when such a request has been caught.
fn postpone_next(tap: &Tap, marker: &'static str) -> oneshot::Receiver<()> {
    let (caught, receiver) = oneshot::channel();
    let mut caught = Some(caught);
    tap.set(move |request| match caught.take_if(|_| contains(request, marker)) {
        Some(caught) => {
            let _ = caught.send(());
            Verdict::Postpone
        }
        None => Verdict::Pass,
    });
    receiver
}

/// Lets the postponed request go, and gives it time to land.
fn release(tap: &Tap) {
    tap.clear();
    std::thread::sleep(ms(300));
}

#[test]
fn one_that_is_queued_on_a_runtime_that_stands_still_never_lands() {
    let (server, still) = (Server::standalone(""), runtime());
    let client = still.block_on(client_with_timeout(vec![server.url()], TIMEOUT_MS));
    still.block_on(async {
        for _ in 0..20 {
            client.set("k", "first").await.unwrap();
        }
        assert!(client.set("k", "late").now_or_never().is_none());
    });
    std::thread::sleep(ms(TIMEOUT_MS + 200));
    runtime().block_on(client.set("k", "last")).unwrap();
    still.block_on(async { sleep(ms(300)).await });
    server.cli().expect("GET k => last");
}

#[test]
fn one_whose_runtime_was_dropped_never_lands() {
    let (server, tap, doomed) = (Server::standalone(""), Arc::<Tap>::default(), runtime());
    let proxy = Proxy::start(server.port, tap.clone());
    let client = doomed.block_on(hotsplit::Client::connect([proxy.url()])).unwrap();
    doomed.block_on(async {
        let caught = postpone_next(&tap, "late");
        tokio::select! {
            outcome = client.set("k", "late") => panic!("it was answered: {outcome:?}"),
            _ = caught => {}
        }
    });
    drop(doomed);
    runtime().block_on(client.set("k", "last")).unwrap();
    release(&tap);
    server.cli().expect("GET k => last");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_is_not_forgotten_while_a_script_keeps_the_server_busy() {
    let (server, tap) = (Server::standalone("busy-reply-threshold 50"), Arc::<Tap>::default());
    let proxy = Proxy::start(server.port, tap.clone());
    let client = client_with_timeout(vec![proxy.url()], TIMEOUT_MS).await;
    let caught = postpone_next(&tap, "late");
    assert!(client.set("k", "late").await.is_err());
    assert_eq!(caught.now_or_never(), Some(Ok(())));

    let mut cli = server.cli();
    let script = std::thread::spawn(move || cli.run(&[&b"EVAL"[..], b"while true do end", b"0"]));
    eventually("the server is busy", || server.say("PING").contains("BUSY"));
    assert!(client.set("k", "refused").await.is_err());
    server.ok("SCRIPT KILL");
    script.join().unwrap();

    client.set("k", "last").await.unwrap();
    release(&tap);
    server.cli().expect("GET k => last");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_does_not_pass_a_later_write_that_goes_to_another_shard() {
    let (cluster, tap) = proxied(Spec::default());
    let client = client_with_timeout(cluster.urls(), TIMEOUT_MS).await;
    let other = hotsplit::Client::connect(cluster.urls()).await.unwrap();
    for row in 0..2 {
        let (key, member) = (format!("board{row}"), names_in_row(row).next().unwrap());
        let (board, caught) = (client.leaderboard(&key), postpone_next(&tap, "WRITE"));
        assert!(board.set(&member, 1.0).await.is_err());
        assert_eq!(caught.now_or_never(), Some(Ok(())));
        other.leaderboard(&key).set("someone", 5.0).await.unwrap();
        board.set(&member, 2.0).await.unwrap();
        release(&tap);
        assert_eq!(board.score(&member).await, Ok(Some(2.0)));
    }
}
