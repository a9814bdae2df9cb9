//! Runs the real logic of split keys, of both ends, under lost, late and repeated messages, crashes
//! and failovers.
//!
//! A seed decides a whole run. `HOTSPLIT_SEEDS` says how many to try, from `HOTSPLIT_FIRST_SEED`.

mod audit;
mod client;
mod cluster;
mod executor;
mod net;
mod sale;
mod tally;

use std::panic::{RefUnwindSafe, catch_unwind};

use hotsplit::manifest::Kind;
use hotsplit::wire::Call;

use self::client::Client;
use self::net::{Faults, World};
use self::sale::Sale;
use self::tally::Tally;

const DEFAULT_SEEDS: u64 = 800;
/// Crashing at every step takes about this many runs a seed.
const RUNS_A_CRASH_SEED: u64 = 50;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn for_each_seed(runs_a_seed: u64, run: impl Fn(u64) + RefUnwindSafe) {
    let first = setting("HOTSPLIT_FIRST_SEED", 0);
    let seeds = first..first + setting("HOTSPLIT_SEEDS", DEFAULT_SEEDS).div_ceil(runs_a_seed);
    let failures: Vec<_> = seeds.filter(|&seed| catch_unwind(|| run(seed)).is_err()).take(10).collect();
    assert!(failures.is_empty(), "failing seeds: {failures:?}");
}

/// A relay, in a world where each kind of fault is absent, rare or common.
fn relay_amid_faults(seed: u64) -> Client {
    let world = World::new(seed);
    let rate = |common: f64| [0.0, common / 4.0, common][world.below(3) as usize];
    world.faults.set(Faults { message: rate(0.05), crash: rate(0.4), failover: rate(0.05) });
    Client::new(&world, true)
}

/// Starts a caller that takes `turns`, with pauses of up to `pause_ms` before each.
fn repeat(client: &Client, turns: u32, pause_ms: u64, turn: impl AsyncFn(&mut Client) + 'static) {
    client.spawn(async move |mut client| {
        for _ in 0..turns {
            client.world.sleep_below(1000 * pause_ms).await;
            turn(&mut client).await;
        }
    });
}

fn sell(seed: u64) {
    let relay = relay_amid_faults(seed);
    let sale = Sale::new(&relay.world, 1 + relay.world.below(20));
    for _ in 0..2 {
        let sale = sale.clone();
        repeat(&relay, 2, 3, async move |relay| drop(sale.create(relay).await));
        repeat(&relay, relay.world.below(3) as u32, 80, async |relay| drop(relay.split().await));
    }
    for is_node in [true, true, false, false] {
        let sale = sale.clone();
        repeat(&Client::new(&relay.world, is_node), 6, 30, async move |client| sale.shop(client).await);
    }
    relay.world.executor.run();
    relay.run(async move |relay| close_sale(&sale, relay).await);
}

async fn close_sale(sale: &Sale, mut relay: Client) {
    relay.heal().await;
    _ = sale.create(&mut relay).await;
    sale.check(&mut relay).await;
    relay.delete().await.unwrap();
    relay.check_no_part_is_left();
}

fn count(seed: u64, kind: Kind) {
    let (relay, tally) = (relay_amid_faults(seed), Tally::new(kind));
    let world = &relay.world;
    let (is_plain, may_merge, may_delete) = (world.chance(0.5), world.chance(0.5), world.chance(0.3));
    fill(&relay, &tally, is_plain);
    for is_node in [true, false] {
        let (client, writer, reader, admin) =
            (Client::new(world, is_node), tally.clone(), tally.clone(), tally.clone());
        repeat(&client, 10, 20, async move |client| {
            writer.increment(client, may_merge && client.world.chance(0.2)).await
        });
        repeat(&client, 8, 25, async move |client| reader.read_some(client).await);
        repeat(&relay, 3, 40, async move |relay| match relay.world.below(4) {
            0 if may_merge => drop(relay.call(Call::Merge).await),
            1 if may_delete => admin.delete(relay).await,
            _ => drop(relay.split().await),
        });
    }
    world.executor.run();
    relay.run(async move |relay| close_tally(&tally, relay).await);
}

fn fill(relay: &Client, tally: &Tally, is_plain: bool) {
    let (tally, turns) = (tally.clone(), if tally.kind == Kind::Counter { 6 } else { 16 });
    repeat(relay, turns, 1, async move |relay| tally.increment(relay, is_plain).await);
    relay.world.executor.run();
}

async fn close_tally(tally: &Tally, mut relay: Client) {
    relay.heal().await;
    tally.read(&mut relay).await.unwrap();
    if relay.world.chance(0.5) {
        tally.delete(&mut relay).await;
    } else {
        _ = relay.call(Call::Merge).await;
    }
    tally.read(&mut relay).await.unwrap();
    relay.check_no_part_is_left();
}

/// Runs `scenario` with a relay that crashes at its first step, then its second, until it gets through.
fn crash_at_every_step(scenario: impl Fn(&Client, u64) + RefUnwindSafe) {
    for_each_seed(RUNS_A_CRASH_SEED, |seed| {
        for step in 0.. {
            let relay = Client::new(&World::new(seed), true);
            scenario(&relay, step);
            if !relay.world.has_crashed.get() {
                break;
            }
        }
    });
}

#[test]
fn a_stock_stays_exact() {
    for_each_seed(1, sell);
}

#[test]
fn a_counter_stays_exact() {
    for_each_seed(1, |seed| count(seed, Kind::Counter));
}

#[test]
fn a_leaderboard_stays_exact() {
    for_each_seed(1, |seed| count(seed, Kind::Leaderboard));
}

#[test]
fn a_stock_survives_a_crash_at_every_step() {
    for change in ["create", "transfer", "split", "delete"] {
        crash_at_every_step(|relay, step| {
            relay.run(async move |mut relay| {
                let sale = Sale::new(&relay.world, 5);
                if change != "create" {
                    sale.create(&mut relay).await.unwrap();
                    sale.shop(&mut relay).await;
                }
                relay.crash_at = Some(step);
                match change {
                    "create" => drop(sale.create(&mut relay).await),
                    "transfer" => drop(sale.claim(&mut relay, ("buyer", &"order".into()), 3, None).await),
                    "split" => drop(relay.split().await),
                    _ => {
                        _ = relay.delete().await;
                        relay.delete().await.unwrap();
                        return relay.check_no_part_is_left();
                    }
                }
                _ = sale.create(&mut relay).await;
                sale.shop(&mut relay).await;
                close_sale(&sale, relay).await;
            })
        });
    }
}

#[test]
fn a_counter_or_leaderboard_survives_a_crash_at_every_step() {
    for kind in [Kind::Counter, Kind::Leaderboard] {
        for change in ["create", "adopt", "split", "merge", "delete"] {
            crash_at_every_step(|relay, step| {
                let tally = Tally::new(kind);
                if change != "create" {
                    fill(relay, &tally, change == "adopt");
                }
                relay.run(async move |mut relay| {
                    relay.crash_at = Some(step);
                    match change {
                        "create" => tally.increment(&mut relay, false).await,
                        "merge" => drop(relay.call(Call::Merge).await),
                        "delete" => tally.delete(&mut relay).await,
                        _ => drop(relay.split().await),
                    }
                    tally.increment(&mut relay, false).await;
                    tally.read(&mut relay).await.unwrap();
                    close_tally(&tally, relay).await;
                });
            });
        }
    }
}

#[test]
fn a_count_includes_a_joining_part_after_a_failover_takes_back_the_start_of_the_move() {
    count(1407, Kind::Counter);
}
