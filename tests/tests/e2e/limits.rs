use hotsplit_core::kinds::board::ReadRanks;
use hotsplit_core::kinds::stock::ReleaseOrder;
use hotsplit_core::split::{Item, Items};
use hotsplit_core::wire::{Addressee, Message};
use hotsplit_tests::cli::{Wire, show};
use hotsplit_tests::{Cluster, Server, assert_starts, eventually};

use crate::configured;

#[test]
fn copy_memory_is_capped_counted_and_given_back() {
    let cluster = configured("hotsplit.copy-memory 4mb");
    let (client, mut cli, holder) = (cluster.client(), cluster.cli(), &cluster[cluster.owner("{a}")]);
    let keys: Vec<String> = (0..)
        .map(|number| format!("k{number}"))
        .filter(|key| cluster.owner(key) != cluster.owner("{a}"))
        .take(40)
        .collect();
    keys.iter().for_each(|key| client.set(key, vec![1_u8; 400_000]).unwrap());
    let (before, mut most_counted) = (holder.used_memory(), 0);
    for key in keys.iter().chain(&keys) {
        assert_eq!(cli.query::<Vec<u8>>(&format!("HOTSPLIT.GET {key}#hs{{a}}")).len(), 400_000);
        assert!(holder.stat("copy_bytes") <= 4 << 20);
        most_counted = most_counted.max(holder.used_memory().saturating_sub(before));
    }
    assert!(most_counted > 2 << 20 && holder.stat("limit_copy_memory") > 0);
    eventually("idle copies are freed", || {
        holder.stat("copy_bytes") == 0 && cluster.stat("leased_keys") == 0
    });
}

#[test]
fn a_value_too_large_to_keep_is_still_read() {
    let cluster = configured("hotsplit.timeout-ms 30000");
    let (mut cli, size) = (cluster.cli(), 100 << 20);
    cli.expect(&format!("SETRANGE big {} x => {size}", size - 1));
    let sub_key = cli.sub_keys("big").remove(1);
    let holder = &cluster[cluster.owner(&sub_key)];
    assert_eq!(cli.query::<Vec<u8>>(&format!("HOTSPLIT.GET {sub_key}")).len(), size);
    assert_eq!((holder.stat("copy_bytes"), cluster.stat("leases_granted")), (0, 0));
    eventually("the holder's memory is back", || holder.used_memory() < 20 << 20);
}

#[test]
fn cold_keys_leave_nothing_behind() {
    let cluster = Cluster::new(3, 0);
    let holder = &cluster[cluster.owner("{a}")];
    let before = holder.used_memory();
    // Short pipelines: Valkey 9.1 stalls one of over 16 KB in which any command blocks, its own included.
    hotsplit_tests::in_parallel(64, |caller| {
        let replies =
            holder.cli().pipeline((0..250).map(|key| format!("HOTSPLIT.GET {caller}:{key}#hs{{a}}")));
        assert!(replies.iter().all(|reply| reply == "nil"));
    });
    eventually("all is freed", || {
        cluster.stat("copies") + cluster.stat("leased_keys") == 0 && holder.used_memory() < before + (3 << 20)
    });
}

#[test]
fn waiting_callers_are_bounded_and_answered_by_a_deadline() {
    let cluster = configured("hotsplit.timeout-ms 60000\ntcp-backlog 4096");
    let (home, holder) = (&cluster[cluster.owner("k")], &cluster[(cluster.owner("k") + 1) % 3]);
    home.freeze();
    // Each hangs up at once, so the server's own limit on clients never bites.
    let mut asked = 0;
    while holder.stat("limit_waiting") == 0 {
        assert!(asked < 30_000, "there is no limit");
        (0..500).for_each(|_| Wire::abandon(holder.port, &["HOTSPLIT.ANY", "GET", "k"]));
        asked += 500;
    }
    assert_eq!(holder.stat("blocked_callers"), 16_384);
    assert_starts!(holder.say("HOTSPLIT.ANY INCRBY k 1"), "-TRYAGAIN 16384 callers are already waiting");
    home.thaw();
    eventually("they are all answered", || holder.stat("blocked_callers") == 0);

    home.freeze();
    holder.ok("CONFIG SET hotsplit.timeout-ms 200");
    assert_starts!(holder.say("HOTSPLIT.ANY GET {k}2"), "-TRYAGAIN");
}

#[test]
fn callers_that_hang_up_stop_waiting_for_a_load() {
    let server = Server::standalone("");
    let load = ["HOTSPLIT.GET", "k", "LOAD", "600000"];
    server.cli().run(&load);
    (0..50).for_each(|_| Wire::abandon(server.port, &load));
    eventually("they are gone", || server.stat("relayed_calls") == 50 && server.stat("blocked_callers") == 0);
}

#[test]
fn large_names_and_batches_cost_no_more_than_their_size() {
    let server = Server::standalone("");
    let (mut cli, before) = (server.cli(), server.used_memory());
    (0..40).for_each(|key| drop(cli.run(&[&b"HOTSPLIT.GET"[..], &[key; 1 << 20], b"LOAD", b"600000"])));

    cli.ok("HOTSPLIT.STOCK s 1");
    let release = |order: u32| Item { name: "ada".into(), op: ReleaseOrder(format!("{order:0100}").into()) };
    let call = Items::new((0..10_001).map(release), Default::default());
    let message = Message::new(&Addressee::Node { max_age_ms: None }, &call).bytes;
    assert!(
        show(&cli.run(&[&b"HOTSPLIT.PEER"[..], b"WRITE", b"s", &message]))
            .contains("a buyer can have at most 10000 orders")
    );
    assert!(server.info("memory", "used_memory_peak").parse::<u64>().unwrap() < before + (25 << 20));

    let padded = vec![0xff; 1 << 20];
    cli.run(&[&b"HOTSPLIT.ZADD"[..], b"z", b"inf", &padded]);
    cli.run(&[&b"HOTSPLIT.ZREM"[..], b"z", &padded]);
    let part = cli.sub_keys("z").remove(0);
    assert!(cli.query::<u64>(&format!("MEMORY USAGE {part}")) < 5000);

    let call = ReadRanks { members: vec!["ada".into(); 129].into(), reverse: false };
    let message = Message::new(&Addressee::Node { max_age_ms: None }, &call).bytes;
    assert!(
        show(&cli.run(&[&b"HOTSPLIT.PEER"[..], b"READ", b"z", &message]))
            .contains("a request takes at most 128 ranks")
    );
    assert_starts!(
        cli.say(&format!("HOTSPLIT.ZREM z {}", "a ".repeat(1_000_000))),
        "-ERR a hotsplit command can have at most 1000000 words"
    );
}
