//! Runs a cluster of real engines, with their real commands, on a stand-in for Redis and the network. A
//! seed decides a whole run.
//!
//! | Module | Job |
//! |---|---|
//! | `world`, `chart` | Time, chance, and who owns which slot |
//! | `memory`, `host`, `server` | The stand-in for Redis: one key, the module API, and one process |
//! | `network`, `app` | How relays and applications reach a server |
//! | `faults` | Slot moves, failovers and crashes, and the healing after them |
//! | `values`, `sale`, `tally`, `ranks`, `upkeep` | The scenarios, each with the promises that it checks |
//!
//! `HOTSPLIT_SEEDS` says how many seeds to try, from `HOTSPLIT_FIRST_SEED`. With `HOTSPLIT_TRACE` set, a
//! failing test shows every command and fault.

mod app;
mod chart;
mod faults;
mod host;
mod memory;
mod network;
mod ranks;
mod sale;
mod server;
mod tally;
mod upkeep;
mod values;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use hotsplit_core::kinds::{board, counter, stock};

use self::world::{run, world};

const DEFAULT_SEEDS: u64 = 200;

/// A scenario that is slow, or that varies little, takes only one seed in `share`.
fn for_each_seed(share: u64, test: impl Fn(u64)) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let first = setting("HOTSPLIT_FIRST_SEED", 0);
    let seeds = first..first + setting("HOTSPLIT_SEEDS", DEFAULT_SEEDS).div_ceil(share);
    let fails = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| test(seed))).is_err();
    let failures: Vec<_> = seeds.filter(fails).take(5).collect();
    assert!(failures.is_empty(), "failing seeds: {failures:?}");
}

/// Runs `scenario` once for each message that relays send in it, and crashes the sender there.
fn crash_at_every_step(scenario: impl AsyncFn(u64)) {
    for_each_seed(DEFAULT_SEEDS, |seed| {
        let has_crashed = |&step: &u64| {
            run(seed, async {
                scenario(step).await;
                world().has_crashed_at_step.get()
            })
        };
        assert!((0..).take_while(has_crashed).count() > 0, "no relay took a step");
    });
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    let history = |seed| {
        run(seed, async {
            match seed % 3 {
                0 => values::read_and_write().await,
                1 => sale::sell().await,
                _ => tally::count(board::KIND).await,
            }
            world().fingerprint.get()
        })
    };
    for_each_seed(10, |seed| assert_eq!(history(seed), history(seed)));
}

#[test]
fn reads_of_a_value_are_linearizable() {
    for_each_seed(1, |seed| run(seed, values::read_and_write()));
}

#[test]
fn a_stock_stays_exact() {
    for_each_seed(1, |seed| run(seed, sale::sell()));
}

#[test]
fn a_counter_stays_exact() {
    for_each_seed(1, |seed| run(seed, tally::count(counter::KIND)));
}

#[test]
fn a_leaderboard_stays_exact() {
    for_each_seed(1, |seed| run(seed, tally::count(board::KIND)));
}

#[test]
fn ranks_and_scans_are_exact_during_moves() {
    for_each_seed(4, |seed| run(seed, ranks::read_during_moves()));
}

#[test]
fn parts_expire_and_fail_as_promised() {
    for_each_seed(10, |seed| {
        for kind in [counter::KIND, stock::KIND, board::KIND] {
            run(seed, upkeep::expire(kind));
            run(seed, upkeep::lose_a_part(kind));
            run(seed, upkeep::hand_over_a_part(kind));
            run(seed, upkeep::restore_a_snapshot(kind));
        }
    });
}

#[test]
fn a_key_that_goes_takes_nothing_else_with_it() {
    for_each_seed(10, |seed| run(seed, upkeep::merge_queues_no_deletion()));
    for_each_seed(1, |seed| run(seed, upkeep::create_during_deletion()));
}

#[test]
fn a_change_survives_a_crash_at_every_step() {
    for line in ["expire 100", "expire 300", "persist"] {
        crash_at_every_step(async |step| upkeep::crash_during(line, step).await);
    }
    for change in ["create", "transfer", "split", "delete"] {
        crash_at_every_step(async |step| sale::crash_during(change, step).await);
    }
    for kind in [counter::KIND, board::KIND] {
        for change in ["create", "adopt", "split", "merge", "delete"] {
            crash_at_every_step(async |step| tally::crash_during(kind, change, step).await);
        }
    }
}
