//! A split key that expires, goes, loses a part, has one on two primaries, or comes back from a snapshot.

use std::collections::BTreeSet;
use std::ops::Range;

use futures_util::future::{join, join3};
use hotsplit_core::kinds::{counter, stock};
use hotsplit_core::placement::{slot, sub_key};
use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, Result};

use super::app::{self, fair, repeat, words};
use super::faults::{self, Mishap, PLANNED, owner};
use super::world::{KEY, LEASE, MS, TIMEOUT, below, chance, pick, servers, sleep, unix_ms, world};
use crate::engine::events;

/// So many that no part runs short, and no unit moves.
const UNITS: u64 = 1000;

/// Adds the number as a bit, a buyer or a member.
async fn add_to_part(kind: &str, number: u64, part: u16) -> Result<Reply> {
    let (verb, rest) = match kind {
        counter::KIND => ("hotsplit.incrby", (1 << number).to_string()),
        stock::KIND => ("hotsplit.claim", format!("{number} order")),
        _ => ("hotsplit.zadd", format!("0 {number}")),
    };
    app::send(owner(part).id, verb, &sub_key(KEY, part), &rest, true).await
}

/// Returns each number with the slot of its part.
async fn add(kind: &str, numbers: Range<u64>) -> Vec<(u64, u16)> {
    if kind == stock::KIND && numbers.start == 0 {
        app::write(&format!("stock {UNITS} LIMIT {UNITS}")).await.unwrap();
    } else if numbers.start == 0 {
        app::write(if kind == counter::KIND { "incrby 0" } else { "zadd 0 0" }).await.unwrap();
    }
    let mut placed = Vec::new();
    for number in numbers {
        let part = words(app::read(&format!("plan ID {number}")).await.unwrap())[1].parse().unwrap();
        add_to_part(kind, number, part).await.unwrap();
        placed.push((number, part));
    }
    placed
}

/// The numbers that the key holds.
async fn contents(kind: &str) -> Result<BTreeSet<u64>> {
    let numbers = |words: Vec<String>| words.iter().map(|word| word.parse().unwrap()).collect();
    Ok(match kind {
        counter::KIND => {
            let total: u64 = words(app::read("count").await?).concat().parse().unwrap_or(0);
            (0..64).filter(|bit| total >> bit & 1 == 1).collect()
        }
        stock::KIND => numbers(app::scan("claims", 4).await?.into_iter().map(|row| row[0].clone()).collect()),
        _ => numbers(words(app::read("zrange 0 -1").await?)),
    })
}

/// Parts expire a minute after their key. A change that was cut short may leave them longer, or
/// shorter by no more than the call took.
async fn check_parts_follow(was_cut_short: bool) {
    app::settle().await;
    let wanted = owner(slot(KEY)).keys.borrow()[KEY].expires_at.map_or(i64::MAX, |at| at + 60_000);
    for (name, part) in servers().flat_map(|server| server.keys.borrow().clone()) {
        let at = part.expires_at.unwrap_or(i64::MAX);
        assert!(
            name == KEY || at == wanted || (was_cut_short && at > wanted - (TIMEOUT / MS) as i64),
            "{at} is not {wanted}"
        );
    }
}

async fn change(verb: &str, rest: &str) -> Result<Reply> {
    let is_plain = chance(0.5);
    fair(if is_plain {
        app::plain(verb, KEY, rest).await
    } else {
        app::write(&format!("{verb} {rest}")).await
    })
}

pub async fn crash_during(line: &str, step: u64) {
    app::write("incrby 1 EX 200").await.unwrap();
    world().steps_to_crash.set(Some(step));
    _ = fair(app::write(line).await);
    check_parts_follow(world().steps_to_crash.take().is_none()).await;
}

/// The key is whole until its expiry, and gone with all its parts after that.
pub async fn expire(kind: &str) {
    let all: BTreeSet<_> = add(kind, 0..8).await.into_iter().map(|(number, _)| number).collect();
    let any_change = async || {
        let (verb, rest) = pick(&[("PERSIST", ""), ("EXPIRE", "100"), ("EXPIRE", "200")]);
        _ = change(verb, rest).await;
    };
    let mishaps = faults::keep_striking(PLANNED, LEASE);
    join3(repeat(3, 100 * MS, any_change), repeat(2, 100 * MS, app::split), mishaps).await;
    check_parts_follow(world().last_silence.get() > 0).await;
    if chance(0.3) {
        app::plain("DEL", KEY, "").await.unwrap();
    } else {
        change("EXPIRE", "1").await.unwrap();
        let expiry = owner(slot(KEY)).keys.borrow()[KEY].expires_at.unwrap();
        while unix_ms() < expiry + 100 {
            let (began, seen) = (unix_ms(), contents(kind).await.unwrap());
            // A scan takes several calls, so the key can expire halfway.
            let is_gone = unix_ms() > expiry && (seen.is_empty() || kind == stock::KIND);
            let is_right = if began > expiry { seen.is_empty() } else { seen == all || is_gone };
            assert!(is_right, "{seen:?} at {began}, of a key that expires at {expiry}");
            sleep(below(200 * MS)).await;
        }
    }
    app::settle().await;
    assert_eq!(contents(kind).await, Ok(BTreeSet::new()));
    app::check_no_part_is_left();
}

/// A part that is deleted, or that a snapshot lacks, gives an error until it is written off.
pub async fn lose_a_part(kind: &str) {
    let placed = add(kind, 0..12).await;
    let (_, lost) = pick(&placed);
    if lost == slot(KEY) || chance(0.5) {
        app::plain("DEL", &sub_key(KEY, lost), "").await.unwrap();
    } else {
        faults::restore(&owner(lost), Default::default());
    }
    faults::roughen(0.04);
    let is_reported = |error| matches!(error, Error::PartLost(_) | Error::TryAgain(_) | Error::Unknown(_));
    repeat(4, 50 * MS, async || {
        assert!(is_reported(contents(kind).await.unwrap_err()));
        if kind == stock::KIND {
            assert!(is_reported(
                app::write(&format!("claim all order UNITS {}", UNITS - 12)).await.unwrap_err()
            ));
        }
    })
    .await;
    faults::heal().await;
    assert!(matches!(contents(kind).await, Err(Error::PartLost(_))));
    let repaired = words(app::write("repair").await.unwrap());
    assert_eq!((repaired.len(), &repaired[1]), (4, &lost.to_string()), "one row, for the lost part");
    let kept = placed.iter().filter(|(_, part)| *part != lost).map(|(number, _)| *number);
    assert_eq!(contents(kind).await, Ok(kept.collect()));
}

/// Only that server's later writes are lost. Nothing moves between parts after the snapshot: a part or
/// manifest from before a move or a transfer of units is not detected.
pub async fn restore_a_snapshot(kind: &str) {
    let early = add(kind, 0..6).await;
    let server = owner(pick(&early).1);
    let snapshot = server.keys.borrow().clone();
    let late = add(kind, 6..14).await;
    faults::restore(&server, snapshot);
    let kept = early.iter().chain(late.iter().filter(|(_, part)| owner(*part).id != server.id));
    let kept: BTreeSet<_> = kept.map(|(number, _)| *number).collect();
    assert_eq!(contents(kind).await.as_ref(), Ok(&kept));
    if kind == stock::KIND {
        assert_eq!(words(app::read("count").await.unwrap()), [(UNITS - kept.len() as u64).to_string()]);
    }
}

/// Once a part's new primary has acknowledged a write, its former one no longer answers without that.
pub async fn hand_over_a_part(kind: &str) {
    add(kind, 0..2).await;
    for number in 2..5 {
        let part = words(app::read(&format!("plan ID {number}")).await.unwrap())[1].parse().unwrap();
        world().roughness.set(0.001);
        faults::strike(Mishap::Handover, part).await;
        if fair(add_to_part(kind, number, part).await).is_ok() {
            let check =
                async || assert!(fair(contents(kind).await).map_or(true, |seen| seen.contains(&number)));
            repeat(4, MS, check).await;
        }
        faults::heal().await;
    }
}

/// A deletion that a merge left queued would destroy the key, if a failover took back the merge.
pub async fn merge_queues_no_deletion() {
    app::write("incrby 1").await.unwrap();
    app::settle().await;
    let home = owner(slot(KEY)).process().unwrap();
    let watch = async {
        for _ in 0..LEASE / MS {
            assert!(home.with_engine(events::info).unwrap().contains(&("chores", 0)));
            sleep(MS).await;
        }
    };
    join(app::write("merge"), watch).await.0.unwrap();
}

/// Another key takes a stock's name in the middle of its creation, and is deleted at once.
pub async fn create_during_deletion() {
    let come_and_go = async {
        sleep(below(4 * MS)).await;
        // If the stock is there first, this is refused. So only the other key is ever deleted.
        if app::plain("INCRBY", KEY, "1").await.is_ok() {
            app::plain("DEL", KEY, "").await.unwrap();
        }
    };
    if fair(join(app::write("stock 5"), come_and_go).await.0).is_ok() {
        assert_eq!(words(app::read("count").await.unwrap()), ["5"]);
    }
}
