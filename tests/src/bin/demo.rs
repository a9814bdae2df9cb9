//! `scripts/demo`.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use hotsplit::Claim;
use hotsplit::blocking::Client;
use hotsplit_tests::{Cluster, in_parallel, ms};

const SHARDS: usize = 6;
const KEY: &str = "product:42";
const CALLERS: usize = 4;
const READS: usize = 40_000;
const WRITES: u64 = 500;
const COUPONS: usize = 1000;
const BUYERS: usize = 5000;
const PLAYERS: usize = 2000;
const BAR_WIDTH: f64 = 48.0;

fn main() {
    hotsplit_tests::server::clean_up_on_signal();
    println!("Starting a Redis Cluster of {SHARDS} shards, with the module loaded.");
    let cluster = Cluster::new(SHARDS, 0);
    let client = cluster.client();
    hot_value(&cluster, &client);
    fresh_reads(&client);
    flash_sale(&client);
    leaderboard(&client);
    println!("\nTo try the commands yourself: scripts/cluster start");
}

/// Runs `work`, and shows how the calls of a command fell on the shards, by the servers' own counts.
fn show_shares(cluster: &Cluster, command: &str, work: impl FnOnce()) {
    cluster.everywhere("CONFIG RESETSTAT");
    work();
    let counts: Vec<u64> = cluster.running().map(|node| node.calls(command)).collect();
    let total: u64 = counts.iter().sum();
    for (node, count) in cluster.running().zip(counts) {
        let share = count as f64 / total as f64;
        let bar = "#".repeat((share * BAR_WIDTH).round() as usize);
        println!("  127.0.0.1:{:<5} {count:>7} {:>6.1}%  {bar}", node.port, share * 100.0);
    }
}

fn hot_value(cluster: &Cluster, client: &Client) {
    const VALUE: &str = "teapot";
    cluster.cli().ok(&format!("SET {KEY} {VALUE}"));

    println!("\nHOTSPLIT.PLAN {KEY} gives one sub-key on each shard:");
    for row in client.plan(KEY).unwrap() {
        println!("  {:<15} slot {:>5}  {}", row.address, row.slot, row.sub_key.escape_ascii());
    }

    println!("\nBefore: {READS} reads with plain GET");
    show_shares(cluster, "get", || {
        in_parallel(CALLERS, |_| {
            let (mut cli, get) = (cluster.cli(), format!("GET {KEY}"));
            (0..READS / CALLERS).for_each(|_| assert_eq!(cli.say(&get), VALUE));
        });
    });

    println!("\nAfter: {READS} reads of the same key with the hotsplit client");
    show_shares(cluster, "hotsplit.get", || {
        // A client each, since callers that share one would merge their reads into fewer requests.
        in_parallel(CALLERS, |_| {
            let client = cluster.client();
            (0..READS / CALLERS).for_each(|_| assert_eq!(client.get::<String>(KEY).unwrap(), VALUE));
        });
    });
}

/// A read is stale if it is older than a write or another read that had returned before it began.
fn fresh_reads(client: &Client) {
    println!("\n{CALLERS} readers, while a writer changes the key {WRITES} times:");
    client.set(KEY, 0).unwrap();
    let (newest, reads, stale) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
    let is_done = AtomicBool::new(false);
    let write = || {
        let outcome = (1..=WRITES).try_for_each(|version| {
            client.set(KEY, version)?;
            newest.fetch_max(version, SeqCst);
            std::thread::sleep(ms(2));
            Ok::<_, hotsplit::Error>(())
        });
        is_done.store(true, SeqCst);
        outcome.unwrap();
    };
    let read = || {
        while !is_done.load(SeqCst) {
            let floor = newest.load(SeqCst);
            let version: u64 = client.get(KEY).unwrap();
            newest.fetch_max(version, SeqCst);
            reads.fetch_add(1, SeqCst);
            stale.fetch_add((version < floor).into(), SeqCst);
        }
    };
    in_parallel(CALLERS + 1, |caller| if caller == 0 { write() } else { read() });
    let (reads, stale) = (reads.into_inner(), stale.into_inner());
    println!("  {reads} reads, {stale} stale");
    assert_eq!(stale, 0, "a reader saw an old value");
}

fn flash_sale(client: &Client) {
    println!("\nA flash sale: {BUYERS} buyers claim {COUPONS} coupons, stocked over all shards:");
    let coupons = client.stock("coupons");
    coupons.create(COUPONS as u64).unwrap();
    let claim = |buyer| coupons.claim(format!("buyer:{buyer}"), "order:1").unwrap();
    let buy = |first| (first..BUYERS).step_by(CALLERS).map(claim).collect::<Vec<_>>();
    let claims = in_parallel(CALLERS, buy).concat();
    let count = |outcome| claims.iter().filter(|&&claim| claim == outcome).count();
    let (granted, refused) = (count(Claim::Granted), count(Claim::SoldOut));
    let left = coupons.left().unwrap().expect("the stock exists");
    println!("  {granted} granted, {refused} sold out, {left} left");
    assert_eq!((granted, refused, left), (COUPONS, BUYERS - COUPONS, 0), "the stock is not exact");
}

fn leaderboard(client: &Client) {
    println!("\nA leaderboard of {PLAYERS} players over all shards, with exact ranks:");
    let board = client.leaderboard("scores");
    // The factor shares no divisor with the number of players, so each score occurs once.
    let score = |player: usize| player * 733 % PLAYERS;
    for player in 0..PLAYERS {
        board.set(format!("player:{player}"), score(player) as f64).unwrap();
    }
    for entry in board.top(3).unwrap().into_iter().chain(board.rank("player:42").unwrap()) {
        let (place, member) = (entry.rank + 1, String::from_utf8_lossy(&entry.member));
        println!("  {place:>4}. {member:<12} {:>5}", entry.score);
        assert_eq!(place as f64, PLAYERS as f64 - entry.score, "a rank is wrong");
    }
}
