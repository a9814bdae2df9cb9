//! Runs the real lease logic under lost, late, repeated and reordered messages, clock drift and takeovers.
//!
//! A seed decides a whole run. `HOTSPLIT_SEEDS` says how many to try, from `HOTSPLIT_FIRST_SEED`.

mod history;
mod node;
mod world;

use self::history::Violation;
use self::node::Takeover;

const DEFAULT_SEEDS: u64 = 3000;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn reads_are_linearizable_and_everyone_is_answered() {
    let first = setting("HOTSPLIT_FIRST_SEED", 0);
    let seeds = first..first + setting("HOTSPLIT_SEEDS", DEFAULT_SEEDS);
    let failures: Vec<_> =
        seeds.filter_map(|seed| Some((seed, world::run(seed, Takeover::Whole).err()?))).take(10).collect();
    assert!(failures.is_empty(), "failing seeds: {failures:?}");
}

fn is_caught(takeover: Takeover) -> bool {
    (0..DEFAULT_SEEDS).any(|seed| {
        world::run(seed, takeover) == Err(Violation::NotLinearizable)
            && world::run(seed, Takeover::Whole).is_ok()
    })
}

#[test]
fn fails_without_the_takeover_rule() {
    assert!(is_caught(Takeover::Removed));
}

#[test]
fn fails_without_clearing_before_the_first_read() {
    assert!(is_caught(Takeover::WithoutClearing));
}

#[test]
fn a_clearing_does_not_count_once_the_slot_has_gone_and_come_back() {
    assert_eq!(world::run(15, Takeover::Whole), Ok(()));
}
