//! Memory, idle waiters, and what large keys, floods and a failover do to other callers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::future::try_join_all;
use hotsplit::Claim;
use hotsplit_tests::cli::Wire;
use hotsplit_tests::{Cluster, Spec, eventually, in_parallel, ms};

use crate::drive::RUNTIME;
use crate::interfaces::{our_tasks, plain_tasks};
use crate::jobs::{Blocking, Data, Job, id};
use crate::report::Metric::Latency;
use crate::report::{Bench, Target, cpu_time};

pub fn run(bench: &mut Bench) {
    idle_waiters(bench);
    let cluster = Cluster::new(6, 0);
    stock(bench, &cluster);
    floods(bench, &cluster);
    for members in [100_000, 2_000_000].into_iter().take(if bench.options.quick { 1 } else { 2 }) {
        let data = Data::with_boards(&cluster, members, "PARTS 5");
        resplit(bench, &cluster, data);
        board(bench, &cluster, data);
    }
    drop(cluster);
    failover(bench);
}

/// Callers that wait on one node, each for a key of its own that another caller is loading.
fn idle_waiters(bench: &mut Bench) {
    const WAITERS: usize = 3000;
    allow_more_files();
    let cluster = Cluster::new(3, 0);
    let (home, other) = (&cluster[cluster.owner("k")], &cluster[(cluster.owner("k") + 1) % 3]);
    for (place, node, command) in
        [("home", home, "HOTSPLIT.GET"), ("another node", other, "HOTSPLIT.ANY GET")]
    {
        let case = format!("{WAITERS} idle LOAD waiters on {WAITERS} keys, at {place}: all three nodes' CPU");
        if !bench.wants(&case) {
            continue;
        }
        let load = |command, key| format!("{command} {{k}}{}:{key} LOAD 600000", node.port);
        let turns = home.cli().pipeline((0..WAITERS).map(|key| load("HOTSPLIT.GET", key)));
        assert!(turns.iter().all(|reply| reply == "nil"));
        let mut waiters: Vec<_> = (0..WAITERS).map(|_| Wire::open(node.port, false)).collect();
        waiters
            .iter_mut()
            .zip(0..)
            .for_each(|(waiter, key)| waiter.send(&hotsplit_tests::cli::words(&load(command, key))));
        eventually("all wait", || node.stat("blocked_callers") >= WAITERS as u64);
        // Long enough to take in the one request in ten seconds that a waiter makes in case it was not woken.
        let (used, began) = (|| cluster.running().map(cpu_time).sum::<f64>(), Instant::now());
        let before = used();
        std::thread::sleep(ms(11_000));
        bench.note(
            &case,
            "% of a core",
            (used() - before) / began.elapsed().as_secs_f64() * 100.0,
            None,
            Target::AtMost(5.0),
        );
        home.cli().pipeline((0..WAITERS).map(|key| format!("SET {{k}}{}:{key} v", node.port)));
        assert!(waiters.iter_mut().all(|waiter| waiter.run(&["PING"]).starts_with(r"$1\r\nv\r\n")));
    }
}

/// The usual limit is 1,024.
fn allow_more_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls use only the place that they are given.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
    }
}

/// From the moment that a killed home's replica is a primary, until a write and reads through every shard work.
fn failover(bench: &mut Bench) {
    let mut cluster = Spec { replicas: 1, node_timeout_ms: 2000, ..Spec::default() }.start();
    let (client, home) = (cluster.client(), cluster.owner("k"));
    let sub_keys = cluster.warm("k");
    cluster.crash(home);
    let (promoted_at, mut cli) = (Instant::now(), cluster.cli());
    eventually("service resumes", || {
        client.set("k", "v").is_ok()
            && sub_keys.iter().all(|name| cli.say(&format!("HOTSPLIT.GET {name}")) == "v")
    });
    bench.note(
        "Service resumes after a promotion",
        "ms",
        promoted_at.elapsed().as_secs_f64() * 1e3,
        None,
        Target::AtMost(1000.0),
    );
}

fn stored_bytes(cluster: &Cluster, names: Vec<String>) -> f64 {
    let bytes = |name: &String| {
        cluster[cluster.owner(name)].cli().query::<f64>(&format!("MEMORY USAGE {name} SAMPLES 0"))
    };
    names.iter().map(bytes).sum()
}

fn stock(bench: &mut Bench, cluster: &Cluster) {
    let client = RUNTIME.block_on(cluster.async_client());
    for winners in [100_000, 1_000_000] {
        let stock = client.stock("sale");
        let claim_all = |buyers: std::ops::Range<u64>, wanted| {
            for first in buyers.step_by(2000) {
                let claims = RUNTIME.block_on(try_join_all(
                    (first..first + 2000).map(|buyer| stock.claim(id(buyer), id(!buyer))),
                ));
                assert!(claims.unwrap().iter().all(|claim| *claim == wanted));
            }
        };

        RUNTIME.block_on(stock.create(winners)).unwrap();
        claim_all(0..winners, Claim::Granted);
        let bytes = stored_bytes(cluster, cluster.cli().sub_keys("sale")) / winners as f64;
        bench.note(
            &format!("Memory of a winner, {winners} winners"),
            "bytes",
            bytes,
            None,
            Target::AtMost(120.0),
        );
        if winners == 100_000 {
            let fields = |part: &String| cluster.cli().query::<f64>(&format!("HLEN {part}"));
            let stored = || cluster.cli().sub_keys("sale").iter().map(fields).sum::<f64>();
            claim_all(winners..winners + 20_000, Claim::SoldOut);
            let (before, relayed) = (stored(), cluster.stat("relayed_calls"));
            claim_all(winners..winners + 1_000_000, Claim::SoldOut);
            let relayed = cluster.stat("relayed_calls") - relayed;
            bench.note(
                "A million buyers after sell-out: calls relayed",
                "calls",
                relayed as f64,
                None,
                Target::AtMost(0.0),
            );
            bench.note(
                "A million buyers after sell-out: stored",
                "fields",
                stored() - before,
                None,
                Target::AtMost(0.0),
            );
        }
        assert!(RUNTIME.block_on(client.del("sale")).unwrap());
        eventually("the stock is freed", || {
            cluster.running().all(|node| node.info("memory", "lazyfree_pending_objects") == "0")
        });
    }
}

/// The longest that any of `calls` took while `disturbance` ran, in milliseconds.
fn longest_wait(calls: Vec<Box<dyn FnMut() + Send + '_>>, disturbance: impl FnOnce()) -> f64 {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let watch = |mut call: Box<dyn FnMut() + Send>, is_over: &AtomicBool| {
            let mut longest = 0.0_f64;
            while !is_over.load(Relaxed) {
                let began = Instant::now();
                call();
                longest = longest.max(began.elapsed().as_secs_f64() * 1e3);
                std::thread::sleep(ms(1));
            }
            longest
        };
        let is_over = &is_over;
        let watchers: Vec<_> =
            calls.into_iter().map(|call| scope.spawn(move || watch(call, is_over))).collect();
        disturbance();
        is_over.store(true, Relaxed);
        watchers.into_iter().map(|watcher| watcher.join().unwrap()).fold(0.0, f64::max)
    })
}

fn pings(cluster: &Cluster) -> Vec<Box<dyn FnMut() + Send>> {
    let ping = |mut cli: hotsplit_tests::Cli| Box::new(move || assert_eq!(cli.say("PING"), "PONG")) as _;
    cluster.running().map(|node| ping(node.cli())).collect()
}

fn floods(bench: &mut Bench, cluster: &Cluster) {
    let (holder, keys) =
        (&cluster[cluster.owner("{a}")], if bench.options.quick { 100_000 } else { 1_000_000 });
    let (before, mut most) = (holder.used_memory(), 0);
    let wait = longest_wait(pings(cluster), || {
        for first in (0..keys).step_by(12_500) {
            in_parallel(50, |caller| {
                holder
                    .cli()
                    .pipeline((0..250).map(|key| format!("HOTSPLIT.GET {first}:{caller}:{key}#hs{{a}}")))
            });
            most = most.max(holder.used_memory());
        }
    });
    bench.note(
        &format!("{keys} cold keys read once: holder's growth"),
        "MB",
        (most - before) as f64 / 1e6,
        None,
        Target::None,
    );
    bench.note(&format!("{keys} cold keys read once: longest PING"), "ms", wait, None, Target::None);

    let (mut cli, size) = (cluster.cli(), 100 << 20);
    cli.say(&format!("SETRANGE big {} x", size - 1));
    let sub_key = cli.sub_keys("big").remove(1);
    let mut read =
        |line: &str| longest_wait(pings(cluster), || assert_eq!(cli.query::<Vec<u8>>(line).len(), size));
    let (plain, ours) = (read("GET big"), read(&format!("HOTSPLIT.GET {sub_key}")));
    bench.note(
        "A 100 MB value through a sub-key: longest PING",
        "ms",
        ours,
        Some(("GET", plain)),
        Target::None,
    );
    cli.say("DEL big");
}

fn resplit(bench: &mut Bench, cluster: &Cluster, data: Data) {
    let (client, ours) = (cluster.client(), Blocking::new(cluster.client()));
    let call = |job| {
        let ours = ours.clone();
        Box::new(move || ours.call(data, job, rand::random())) as _
    };
    cluster.everywhere("CONFIG SET slowlog-log-slower-than 500 slowlog-max-len 100000");
    cluster.everywhere("SLOWLOG RESET");
    let began = Instant::now();
    let wait = longest_wait([Job::Score, Job::Score, Job::Rank, Job::FirstPage].map(call).into(), || {
        client.split("board", None).unwrap()
    });
    let (elapsed, moved) = (began.elapsed(), client.info("board").unwrap().unwrap().places[5].size.unwrap());
    assert_eq!(client.leaderboard("board").count(), Ok(data.members));
    let entries = cluster.running().flat_map(|node| node.cli().query::<Vec<redis::Value>>("SLOWLOG GET -1"));
    let longest = entries
        .map(|entry| redis::from_redis_value_ref::<f64>(&entry.as_sequence().unwrap()[2]).unwrap())
        .fold(0.0, f64::max);
    cluster.everywhere("CONFIG SET slowlog-log-slower-than 10000");
    let case = |figure| format!("Re-split from 5 to 6 parts, {} members: {figure}", data.members);
    bench.note(&case("longest command"), "ms", longest / 1e3, None, Target::AtMost(5.0));
    bench.note(&case("longest call"), "ms", wait, None, Target::AtMost(100.0));
    bench.note(
        &case("time per member moved"),
        "us",
        elapsed.as_secs_f64() * 1e6 / moved as f64,
        None,
        Target::None,
    );
}

fn board(bench: &mut Bench, cluster: &Cluster, data: Data) {
    let case = |what| format!("{what}, {} members, 6 shards", data.members);
    let (ours, plain) = (
        stored_bytes(cluster, cluster.cli().sub_keys("board")),
        stored_bytes(cluster, vec!["plain-board".into()]),
    );
    bench.note(
        &case("Memory of a leaderboard"),
        "bytes",
        ours,
        Some(("one key", plain)),
        Target::AtMost(1.15),
    );
    let first_page = ("its first page", Target::AtMost(5.0), our_tasks(cluster, data, Job::FirstPage, 1));
    bench.compare(
        &case("Deep page"),
        &cluster.nodes,
        Latency,
        our_tasks(cluster, data, Job::DeepPage, 1),
        vec![first_page],
    );
    let plain = ("ZREVRANK", Target::AtMost(5.0), plain_tasks(cluster, data, Job::Rank, 1));
    bench.compare(
        &case("Rank"),
        &cluster.nodes,
        Latency,
        our_tasks(cluster, data, Job::Rank, 1),
        vec![plain],
    );
}
