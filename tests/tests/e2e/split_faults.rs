//! Split keys, when replicas lag and processes die.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use hotsplit::Claim;
use hotsplit_tests::cli::{Wire, words};
use hotsplit_tests::proxy::{Verdict, contains};
use hotsplit_tests::{Cluster, Spec, assert_starts, eventually, in_parallel};

use crate::{names_in_row, proxied, quick_to_fail_over};

#[test]
fn a_grant_waits_for_a_replica_even_when_it_is_a_repeat() {
    let cluster = Spec { replicas: 1, config: "hotsplit.timeout-ms 1500".into(), ..Spec::default() }.start();
    let mut cli = cluster.cli();
    cli.expect("HOTSPLIT.STOCK s 9 PARTS 1 => OK\n HOTSPLIT.STOCK {s}fast 9 PARTS 1 REPLICAS 0 => OK\n HOTSPLIT.STOCK {s}two 9 REPLICAS 2 => OK");
    let (part, replica) = (cli.sub_keys("s").remove(0), cluster.replica_of(cluster.owner("s")));
    cluster.hold_back(replica);
    for _ in 0..2 {
        assert_starts!(cli.say(&format!("HOTSPLIT.CLAIM {part} ada o")), "-UNKNOWN");
    }
    cli.expect("HOTSPLIT.CLAIM {s}fast ada o => GRANTED\n HOTSPLIT.CLAIM {s}two ada o => -TRYAGAIN...\n HOTSPLIT.COUNT {s}two => 9");
    cluster.let_catch_up(replica);
    cluster.settle();
    cli.expect(&format!("HOTSPLIT.CLAIM {part} ada o => GRANTED\n HOTSPLIT.COUNT s => 8"));
}

#[test]
fn a_primary_killed_mid_sale_with_its_replica_behind_oversells_nothing() {
    const UNITS: u64 = 400;
    let mut cluster = quick_to_fail_over().start();
    let (stock, granted) = (cluster.client().stock("s"), AtomicU64::new(0));
    stock.create(UNITS).unwrap();
    let victim = cluster.owner("s");
    let buy = |caller: usize| {
        let mut winners = Vec::new();
        for buyer in (0..).map(|number| format!("{caller}:{number}")) {
            let mut outcome = None;
            eventually("the claim is answered", || {
                stock.claim(&buyer, "o").map(|claim| outcome = Some(claim)).is_ok()
            });
            if outcome == Some(Claim::SoldOut) {
                break;
            }
            granted.fetch_add(1, SeqCst);
            winners.push(buyer.into_bytes());
            std::thread::sleep(hotsplit_tests::ms(20));
        }
        winners
    };
    let winners = std::thread::scope(|scope| {
        let buyers = scope.spawn(|| in_parallel(8, buy));
        eventually("the sale is under way", || granted.load(SeqCst) > UNITS / 4);
        let replica = cluster.replica_of(victim);
        cluster.hold_back(replica);
        let offset =
            |node: usize| cluster[node].info("replication", "master_repl_offset").parse::<u64>().unwrap();
        eventually("the replica is behind", || offset(victim) > offset(replica) + 200);
        cluster[victim].kill();
        buyers.join().unwrap().concat()
    });
    assert_eq!(winners.len() as u64, UNITS);
    assert_eq!(
        stock.orders().unwrap().into_iter().map(|order| order.buyer.to_vec()).collect::<BTreeSet<_>>(),
        winners.into_iter().collect()
    );
}

#[test]
fn holds_and_plain_deletes_survive_a_failover_and_a_restart() {
    let mut cluster = Spec { replicas: 1, config: "appendonly yes".into(), ..Spec::default() }.start();
    let (mut cli, home) = (cluster.cli(), cluster.owner("s"));
    cli.expect("HOTSPLIT.STOCK s 2 PARTS 1 => OK\n HOTSPLIT.INCRBY {s}n 1 => OK\n HOTSPLIT.CLAIM s ada o HOLD 2 => GRANTED\n HOTSPLIT.CLAIM s bob o HOLD 600 => GRANTED");
    let promoted = cluster.fail_over(home);
    eventually("the hold has run out", || cli.say("HOTSPLIT.COUNT s") == "1");
    cli.expect("DEL {s}n => 1\n HOTSPLIT.CLAIM s eve o HOLD 1 => GRANTED");
    eventually("the counter's parts are gone", || cluster.keys().len() == 2);
    cluster[promoted].say("SHUTDOWN");
    cluster[promoted].restart();
    eventually("that one too", || cli.say("HOTSPLIT.COUNT s") == "1");
    cli.expect("HOTSPLIT.CONFIRM s eve o => RELEASED\n HOTSPLIT.CONFIRM s bob o => OK");
}

#[test]
fn an_unreachable_part_is_an_error_that_names_it() {
    let mut cluster = Cluster::new(3, 0);
    let (mut cli, client) = (cluster.cli(), cluster.client());
    cli.expect(
        "HOTSPLIT.INCRBY k 1 => OK\n HOTSPLIT.ZADD {k}z 1 a => 1\n HOTSPLIT.STOCK {k}s 3 LIMIT 3 => OK",
    );
    let part = client.plan("k").unwrap().remove(1);
    let node = cluster.owner_of_slot(part.slot);
    cluster[node].kill();
    for command in [
        "COUNT k",
        "ZRANGE {k}z 0 -1",
        "ZCARD {k}z",
        &format!("CLAIM {{k}}s {} o UNITS 3", names_in_row(0).next().unwrap()),
    ] {
        assert_starts!(
            cluster.cli().say(&format!("HOTSPLIT.{command}")),
            format!("-TRYAGAIN the part in slot {}", part.slot)
        );
    }
    assert!(matches!(client.leaderboard("{k}z").top(5), Err(hotsplit::Error::TryAgain(_))));
    assert_eq!(client.info("k").unwrap().unwrap().places[1].state, "unreachable");
    assert_starts!(cluster.cli().say("HOTSPLIT.REPAIR k"), "-TRYAGAIN");
}

/// Has a node with no data of its own run `command`, and kills it after 0, 1, 2... of its relay's
/// writes, until one run gets through. `setup` and `check` are scripts for the key `$`.
fn kill_the_relay_at_each_step(setup: &str, command: &str, check: &str, keys_left: usize) {
    let (mut cluster, tap) = proxied(Spec::default());
    let coordinator = cluster.add_node();
    for allowed in 0.. {
        let for_key = |text: &str| text.replace('$', &format!("k{allowed}"));
        let mut cli = cluster[0].cli();
        cli.expect(&for_key(setup));
        let writes = Arc::new(AtomicUsize::new(0));
        let seen = writes.clone();
        tap.set(move |request| {
            let is_write = contains(request, "HOTSPLIT.PEER")
                && ["WRITE", "SETTLE", "CONVERT"].iter().any(|class| contains(request, class));
            if is_write && seen.fetch_add(1, SeqCst) >= allowed { Verdict::Detain } else { Verdict::Pass }
        });
        let node = &cluster[coordinator];
        let relayed = node.stat("relayed_calls");
        let mut caller = Wire::open(node.port, false);
        caller.send(&words(&for_key(command)));
        eventually("the call ends or is cut", || {
            writes.load(SeqCst) > allowed
                || (node.stat("relayed_calls") > relayed && node.stat("blocked_callers") == 0)
        });
        let was_cut = writes.load(SeqCst) > allowed;
        cluster[coordinator].kill();
        tap.clear();
        cli.expect(&for_key(check));
        eventually("no stray part is left", || cluster.keys().len() == keys_left * (allowed + 1));
        if !was_cut {
            return assert!(allowed >= 2);
        }
        cluster[coordinator].restart();
    }
}

#[test]
fn a_create_is_finished_by_the_next_caller() {
    kill_the_relay_at_each_step(
        "",
        "HOTSPLIT.ANY STOCK $ 10",
        "HOTSPLIT.ANY STOCK $ 10 => ...\n HOTSPLIT.ANY COUNT $ => 10",
        4,
    );
}

#[test]
fn a_transfer_is_finished_by_the_next_caller() {
    let check = "HOTSPLIT.ANY RELEASE $ ada o => ...\n HOTSPLIT.ANY COUNT $ => 3\n HOTSPLIT.ANY CLAIM $ bob o UNITS 3 => GRANTED";
    kill_the_relay_at_each_step(
        "HOTSPLIT.ANY STOCK $ 3 LIMIT 3 => OK",
        "HOTSPLIT.ANY CLAIM $ ada o UNITS 3",
        check,
        4,
    );
}

#[test]
fn a_delete_is_finished_by_the_next_caller() {
    let check = "HOTSPLIT.ANY DEL $ => ...\n HOTSPLIT.ANY COUNT $ => nil";
    kill_the_relay_at_each_step("HOTSPLIT.ANY INCRBY $ 3 => OK", "HOTSPLIT.ANY DEL $", check, 0);
}

#[test]
fn a_merge_leaves_the_key_usable_and_is_finished_by_the_next_caller() {
    let setup = "HOTSPLIT.ANY ZADD $ 1 a 2 b 3 c 4 d 5 e 6 f 7 g => 7";
    let check = "HOTSPLIT.ANY SPLIT $ PARTS 2 => OK\n HOTSPLIT.ANY ZRANGE $ 0 -1 => [a b c d e f g]";
    kill_the_relay_at_each_step(setup, "HOTSPLIT.ANY MERGE $", check, 3);
}

#[test]
fn a_split_leaves_the_key_usable_and_is_finished_by_the_next_caller() {
    let setup = "HOTSPLIT.ANY ZADD $ PARTS 1 1 a 2 b 3 c 4 d 5 e 6 f 7 g => 7";
    let check = "HOTSPLIT.ANY ZADD $ CH 1 a 2 b 3 c 4 d 5 e 6 f 7 g => 0\n HOTSPLIT.ANY ZRANGE $ 0 -1 => [a b c d e f g]\n HOTSPLIT.ANY SPLIT $ => OK";
    kill_the_relay_at_each_step(setup, "HOTSPLIT.ANY SPLIT $", check, 4);
}
