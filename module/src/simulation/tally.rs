//! Increments of a counter or of a leaderboard's members, and the model that reads must fit.
//!
//! A name's nth increment adds 4 to the nth, so each digit of a value says how often one was applied.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_util::future::{join, join_all, join3};
use hotsplit_core::kinds::board::{AddToScore, ReadScore};
use hotsplit_core::kinds::counter::{self, AddToShare, Increment};
use hotsplit_core::placement::slot;
use hotsplit_core::split::{Count, Creation};
use hotsplit_core::{Error, Result};

use super::app::{self, any_parts, fair, is_refused, repeat, words};
use super::chart::SHARDS;
use super::faults::{self, FAILURES, may_be_lost};
use super::world::{KEY, LEASE, MS, NEVER, below, chance, now, sleep, world};
use crate::ports::{Micros, Shape};
use crate::stored::parse;

const MEMBERS: u64 = 16;
/// More would not fit in a score.
const MAX_INCREMENTS: usize = 26;

#[derive(Clone, Copy, Debug)]
struct Effort {
    began: Micros,
    acknowledged: Micros,
    is_refused: bool,
}

impl Effort {
    /// Whether it had taken effect, for good, by then.
    fn stands_at(&self, at: Micros) -> bool {
        self.acknowledged < at && !may_be_lost(self.began, self.acknowledged)
    }
}

#[derive(Default)]
struct Tally {
    is_counter: bool,
    /// The increments of each name, where a counter has one that is empty. Under `None`, the key's deletions.
    efforts: RefCell<BTreeMap<Option<String>, Vec<Effort>>>,
}

impl Tally {
    fn any_name(&self) -> String {
        if self.is_counter { String::new() } else { below(MEMBERS).to_string() }
    }

    /// `write` is told how many came before it.
    async fn record(&self, name: Option<String>, write: impl AsyncFnOnce(usize) -> Result<()>) {
        let mut effort = Effort { began: now(), acknowledged: NEVER, is_refused: false };
        let index = self.efforts.borrow_mut().entry(name.clone()).or_default().len();
        if index < MAX_INCREMENTS {
            self.efforts.borrow_mut().get_mut(&name).unwrap().push(effort);
            let outcome = fair(write(index).await);
            (effort.acknowledged, effort.is_refused) =
                (outcome.as_ref().map_or(NEVER, |()| now()), is_refused(&outcome));
            self.efforts.borrow_mut().get_mut(&name).unwrap()[index] = effort;
        }
    }

    /// With `is_plain`, by Redis's own command.
    async fn increment(&self, is_plain: bool) {
        let (name, parts, verb) =
            (self.any_name(), any_parts(), if self.is_counter { "INCRBY" } else { "ZINCRBY" });
        self.record(Some(name.clone()), async |digit| {
            let (by, creation) = (1_i64 << (2 * digit), Creation { ttl_s: None, parts: Some(parts) });
            match chance(0.5) {
                _ if is_plain => app::plain(verb, KEY, &format!("{by} {name}")).await.map(drop),
                true => app::write(&format!("{verb} {by} {name} PARTS {parts}")).await.map(drop),
                false if self.is_counter => app::call(Increment { creation, by: AddToShare(by) }).await,
                false => app::call_for(&name, AddToScore(by as f64)).await.map(drop),
            }
        })
        .await;
    }

    async fn fill(&self, is_plain: bool) {
        repeat(if self.is_counter { 6 } else { 12 }, MS, async || self.increment(is_plain).await).await;
        sleep(30 * MS).await;
    }

    async fn delete(&self) {
        self.record(None, async |_| app::write("del").await.map(drop)).await;
    }

    /// Reads the whole key, split or plain, and checks what it shows.
    async fn read(&self) -> Result<()> {
        let began = now();
        let total = |total: Option<i64>| total.map(|total| (String::new(), total)).into_iter().collect();
        let row = |pair: &[String]| (pair[0].clone(), pair[1].parse().unwrap());
        let rows: Result<Vec<(String, i64)>> = match self.is_counter {
            true if chance(0.5) => app::call(Count(None)).await.map(total),
            true => app::read("count").await.map(|reply| total(words(reply).concat().parse().ok())),
            false => app::read("zrange 0 -1 WITHSCORES")
                .await
                .map(|reply| words(reply).chunks(2).map(row).collect()),
        };
        let plain = faults::owner(slot(KEY)).keys.borrow().get(KEY).cloned().unwrap_or_default();
        let rows = match (fair(rows), plain.shape()) {
            (Err(Error::WrongType(_)), Shape::String) => total(parse(&plain.text)),
            (Err(Error::WrongType(_)), Shape::SortedSet) => {
                plain.rows.iter().map(|row| (parse(&row.member).unwrap(), row.score as i64)).collect()
            }
            (rows, _) => rows?,
        };
        assert!(rows.is_sorted_by_key(|(name, value)| (value, name)), "{rows:?} is out of order");
        let mut seen: BTreeMap<_, _> = rows.iter().cloned().collect();
        assert_eq!(seen.len(), rows.len(), "{rows:?} has a member twice");
        for name in self.efforts.borrow().keys().flatten() {
            self.check(name, seen.remove(name).unwrap_or(0), began);
        }
        assert!(seen.values().all(|&value| value == 0), "nobody has added {seen:?}");
        Ok(())
    }

    /// Reads one member of a leaderboard, or else the whole key.
    async fn read_some(&self) {
        let (name, began) = (self.any_name(), now());
        if self.is_counter || chance(0.6) {
            _ = self.read().await;
        } else if let Ok(score) = fair(app::call_for(&name, ReadScore).await) {
            self.check(&name, score.unwrap_or(0.0) as i64, began);
        }
    }

    /// For a read that has just returned.
    fn check(&self, name: &str, mut value: i64, began: Micros) {
        let (efforts, is_fresh) = (self.efforts.borrow(), !faults::may_be_stale(began));
        let deletes = || efforts.get(&None).into_iter().flatten().filter(|delete| !delete.is_refused);
        for write in efforts.get(&Some(name.into())).into_iter().flatten() {
            let may_be_deleted = deletes().any(|delete| write.began <= delete.acknowledged);
            let is_deleted =
                deletes().any(|delete| write.acknowledged < delete.began && delete.stands_at(began));
            let least = i64::from(is_fresh && write.stands_at(began) && !may_be_deleted);
            let most = i64::from(!(write.is_refused || (is_fresh && is_deleted)));
            let times = value & 3;
            assert!((least..=most).contains(&times), "{write:?} to {name:?} counts {times} times at {began}");
            value >>= 2;
        }
        assert_eq!(value, 0, "{name:?} has more than was added to it");
    }

    async fn close(&self) {
        app::settle().await;
        self.read().await.unwrap();
        if chance(0.5) {
            self.delete().await
        } else {
            _ = fair(app::write("merge").await)
        }
        self.read().await.unwrap();
        app::check_no_part_is_left();
    }
}

pub async fn count(kind: &str) {
    let tally = Tally { is_counter: kind == counter::KIND, ..Tally::default() };
    let (may_merge, may_delete) = (chance(0.5), chance(0.3));
    tally.fill(chance(0.3)).await;
    faults::roughen(0.04);
    let caller = |_| {
        join3(
            repeat(10, 100 * MS, async || {
                tally.increment(may_merge && chance(0.2)).await;
                if chance(0.5) {
                    _ = tally.read().await;
                }
            }),
            repeat(6, 150 * MS, async || tally.read_some().await),
            repeat(3, 200 * MS, async || match below(4) {
                0 if may_merge => _ = fair(app::write("merge").await),
                1 if may_delete => tally.delete().await,
                _ => app::split().await,
            }),
        )
    };
    join(join_all((0..2).map(caller)), faults::keep_striking(FAILURES, below(2 * LEASE))).await;
    tally.close().await;
}

pub async fn crash_during(kind: &str, change: &str, step: u64) {
    let tally = Tally { is_counter: kind == counter::KIND, ..Tally::default() };
    if change != "create" {
        tally.fill(change == "adopt").await;
    }
    let parts = world().manifests.borrow().last().map_or(0, |manifest| manifest.parts.len());
    world().steps_to_crash.set(Some(step));
    match change {
        "create" => tally.increment(false).await,
        "merge" => _ = fair(app::write("merge").await),
        "delete" => tally.delete().await,
        "adopt" => _ = fair(app::write("split").await),
        _ => _ = fair(app::write(&format!("split PARTS {}", parts % SHARDS + 1)).await),
    }
    world().steps_to_crash.set(None);
    // Either the next caller meets the unfinished change, or home must finish it alone.
    if step.is_multiple_of(2) {
        tally.increment(false).await;
        _ = tally.read().await;
    }
    tally.close().await;
}
