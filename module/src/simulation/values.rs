//! Reads and writes of a value, and whether one key with an expiry could have shown what they saw.

use std::cell::RefCell;

use futures_util::future::{join, join_all, join3};
use hotsplit_core::placement::slot;
use porcupine_rs::{Model, Operation};

use super::app::{self, fair, is_refused, repeat};
use super::chart::SERVERS;
use super::faults::{self, FAILURES, Mishap};
use super::world::{KEY, LEASE, MS, NEVER, below, chance, now, pick, sleep, unix_ms, world};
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
struct Register {
    began: Micros,
    ended: Micros,
    is_write: bool,
    value: Stamp,
}

impl Model for Register {
    type State = Stamp;
    type Op = Self;
    type Metadata = ();

    fn init() -> Stamp {
        None
    }

    fn step(&state: &Stamp, op: &Self) -> (bool, Stamp) {
        (op.is_write || op.value == state || (op.value.is_none() && is_expired(state, op.ended)), op.value)
    }
}

#[derive(Default)]
struct History(RefCell<Vec<Register>>);

impl History {
    async fn read(&self, server: usize) -> bool {
        let began = now();
        let Ok(reply) = fair(app::command_at(server, "get", false).await) else { return false };
        let value = stamp(&app::words(reply).concat());
        assert!(!is_expired(value, began), "{value:?} has outlived its expiry");
        if !faults::may_be_stale(began) {
            self.0.borrow_mut().push(Register { began, ended: now(), is_write: false, value });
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
            // Copies follow a plain write within a lease at worst.
            let ended = if outcome.is_err() { NEVER } else { now() + u64::from(is_plain) * LEASE };
            let value = (!is_delete).then_some((last_ms, began));
            self.0.borrow_mut().push(Register { began, ended, is_write: true, value });
        }
        self.read_everywhere().await && outcome.is_ok()
    }

    /// The faults that matter are those near a write, so that is where they are aimed.
    async fn write_amid_faults(&self) {
        self.read_everywhere().await;
        if chance(0.6) {
            faults::deafen(below(SERVERS as u64) as usize);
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
        let mut ops = self.0.take();
        // To readers, a loss is one more write, of the value that was kept.
        for loss in world().losses.borrow().iter() {
            let value = loss.kept.as_ref().map(|kept| stamp(&parse::<String>(&kept.text).unwrap()));
            ops.extend(value.map(|value| Register {
                began: loss.at,
                ended: loss.at + LEASE,
                is_write: true,
                value,
            }));
        }
        let operation = |&op: &Register| Operation::<Register> {
            client_id: None,
            call_time: op.began as i64,
            return_time: op.ended as i64,
            op,
            metadata: None,
        };
        ops.sort_by_key(|op| op.began);
        let is_linearizable = porcupine_rs::check_operations(&ops.iter().map(operation).collect::<Vec<_>>());
        assert!(is_linearizable, "the reads are not linearizable");
    }
}

pub async fn read_and_write() {
    let history = History::default();
    faults::roughen(0.1);
    let read = async || _ = history.read(below(SERVERS as u64) as usize).await;
    join3(
        repeat(4, 3 * LEASE, async || history.write_amid_faults().await),
        repeat(5, 2 * LEASE, async || _ = history.write().await),
        join(repeat(40, LEASE / 3, read), repeat(40, LEASE / 3, read)),
    )
    .await;
    faults::heal().await;
    assert!(history.read_everywhere().await && history.write().await, "a call fails with no fault left");
    sleep(LEASE).await;
    history.check();
}
