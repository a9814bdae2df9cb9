//! Reads and writes of a value, and whether one key with an expiry could have shown what they saw.

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures_util::future::{join, join_all, join3};
use hotsplit_core::placement::slot;

use super::app::{self, fair, is_refused, repeat};
use super::chart::SERVERS;
use super::faults::{self, FAILURES, Mishap};
use super::world::{KEY, LEASE, MS, NEVER, any_server, below, chance, now, pick, unix_ms, world};
use crate::ports::Micros;
use crate::stored::parse;

/// A value is the last millisecond of its life, and then a number that no other has.
type Stamp = Option<(u64, u64)>;

fn stamp(text: &str) -> Stamp {
    text.split_once(':').map(|(life, id)| (life.parse().unwrap(), id.parse().unwrap()))
}

fn is_expired(value: Stamp, at: Micros) -> bool {
    value.is_some_and(|(last_ms, _)| last_ms < at / MS)
}

#[derive(Clone, Copy, Debug)]
struct Observed {
    began: Micros,
    ended: Micros,
    is_write: bool,
    value: Stamp,
}

/// Whether the calls have an order that fits their times, and in which each read gives the latest value.
/// A read that can come next and fits is never better left for later, so only changes are tried in turn.
fn is_linearizable(
    mut calls: Vec<Observed>,
    state: Stamp,
    tried: &mut BTreeSet<(Stamp, Vec<Micros>)>,
) -> bool {
    let first_end = loop {
        let (count, first_end) = (calls.len(), calls.iter().map(|call| call.ended).min().unwrap_or(NEVER));
        calls.retain(|call| call.is_write || call.value != state || call.began > first_end);
        if calls.len() == count {
            break first_end;
        }
    };
    let is_change =
        |call: &Observed| call.is_write || (call.value.is_none() && is_expired(state, call.ended));
    let mut changes =
        (0..calls.len()).filter(|&next| calls[next].began < first_end && is_change(&calls[next]));
    let rest = |next: usize| [&calls[..next], &calls[next + 1..]].concat();
    calls.iter().all(|call| call.is_write)
        || (tried.insert((state, calls.iter().map(|call| call.began).collect()))
            && changes.any(|next| is_linearizable(rest(next), calls[next].value, tried)))
}

#[derive(Default)]
struct History(RefCell<Vec<Observed>>);

impl History {
    async fn read(&self, server: usize) -> bool {
        let began = now();
        let Ok(reply) = fair(app::command_at(server, "get", false).await) else { return false };
        let value = stamp(&app::words(reply).concat());
        assert!(!is_expired(value, began), "{value:?} has outlived its expiry");
        if !faults::may_be_stale(began) {
            self.0.borrow_mut().push(Observed { began, ended: now(), is_write: false, value });
        }
        true
    }

    async fn read_everywhere(&self) -> bool {
        join_all((0..SERVERS).map(|server| self.read(server)))
            .await
            .into_iter()
            .all(|is_answered| is_answered)
    }

    async fn write(&self) -> bool {
        let last_ms = if chance(0.3) { unix_ms() as u64 + below(2 * LEASE / MS) } else { NEVER };
        let (began, is_plain, is_delete) = (now(), chance(0.15), chance(0.1));
        let expiry = if last_ms == NEVER { String::new() } else { format!("PXAT {last_ms}") };
        let (verb, rest) =
            if is_delete { ("DEL", String::new()) } else { ("SET", format!("{last_ms}:{began} {expiry}")) };
        let outcome = fair(match is_plain {
            true => app::plain(verb, KEY, &rest).await,
            false => app::write(&format!("{verb} {rest}")).await,
        });
        if !is_refused(&outcome) {
            // Copies follow a plain write within a lease at worst. No fence stops one at a former primary,
            // so it may never show.
            let is_open = outcome.is_err() || (is_plain && faults::may_be_lost(began, now()));
            let ended = if is_open { NEVER } else { now() + u64::from(is_plain) * LEASE };
            let value = (!is_delete).then_some((last_ms, began));
            self.0.borrow_mut().push(Observed { began, ended, is_write: true, value });
        }
        self.read_everywhere().await && outcome.is_ok()
    }

    /// The faults that matter are those near a write, so that is where they are aimed.
    async fn write_amid_faults(&self) {
        self.read_everywhere().await;
        if chance(0.6) {
            faults::deafen(any_server(), 0..SERVERS);
        }
        let strike = async {
            repeat(pick(&[1, 1, 2, 3]), pick(&[2 * MS, 10 * MS, LEASE / 2]), async || {
                faults::strike(if chance(0.1) { Mishap::Rollback } else { pick(FAILURES) }, slot(KEY)).await
            })
            .await;
            repeat(2, 20 * MS, async || _ = self.read_everywhere().await).await;
        };
        join(repeat(1, 10 * MS, async || _ = self.write().await), strike).await;
    }

    fn check(&self) {
        let mut calls = self.0.take();
        // To readers, a loss is one more write, of the value that was kept.
        for loss in world().losses.borrow().iter() {
            let value = loss.kept.as_ref().map(|kept| stamp(&parse::<String>(&kept.text).unwrap()));
            calls.extend(value.map(|value| Observed {
                began: loss.at,
                ended: loss.at + LEASE,
                is_write: true,
                value,
            }));
        }
        let mut tried = BTreeSet::new();
        if !is_linearizable(calls.clone(), None, &mut tried) {
            let (_, left) = tried.iter().min_by_key(|(_, left)| left.len()).unwrap();
            let unfit = calls.iter().filter(|call| left.contains(&call.began)).min_by_key(|call| call.ended);
            panic!("the reads are not linearizable: no order gets past {unfit:?}");
        }
    }
}

pub async fn read_and_write() {
    let history = History::default();
    faults::roughen(0.1);
    let read = async || _ = history.read(any_server()).await;
    join3(
        repeat(4, 3 * LEASE, async || history.write_amid_faults().await),
        repeat(5, 2 * LEASE, async || _ = history.write().await),
        join(repeat(40, LEASE / 3, read), repeat(40, LEASE / 3, read)),
    )
    .await;
    faults::heal().await;
    assert!(history.read_everywhere().await && history.write().await, "a call fails with no fault left");
    history.check();
}
