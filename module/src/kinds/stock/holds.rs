//! A stock part's buyers by the deadlines of their holds, in fields of the part's own hash.
//!
//! Deadlines are rounded up to a tick. Each tick has a stack of buyers, and the ticks form a binary
//! heap. An entry is only a reminder to look at that buyer: confirming or releasing leaves it be.

use serde::{Deserialize, Serialize};

use crate::ports::Store;
use crate::stored::{damaged, parse};
use hotsplit_core::Result;

const TICK_MS: i64 = 100;

/// The deadline of a hold that starts now.
pub fn deadline(now_ms: i64, hold_ms: u64) -> i64 {
    (now_ms.saturating_add_unsigned(hold_ms).min(i64::MAX / 2) + TICK_MS - 1) / TICK_MS * TICK_MS
}

/// Part of the stored header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holds {
    ticks: u64,
    pub next_deadline: Option<i64>,
}

fn number<T: std::str::FromStr>(store: &mut dyn Store, field: &str) -> Option<T> {
    store.with_field(field.as_bytes(), parse).flatten()
}

fn set_number(store: &mut dyn Store, field: &str, number: Option<impl ToString>) {
    store.set_field(field.as_bytes(), number.map(|number| number.to_string()).as_ref().map(String::as_bytes));
}

fn tick_at(store: &mut dyn Store, index: u64) -> Result<i64> {
    number(store, &format!("h{index}")).ok_or_else(damaged)
}

fn set_tick_at(store: &mut dyn Store, index: u64, tick: Option<i64>) {
    set_number(store, &format!("h{index}"), tick);
}

impl Holds {
    pub fn push(&mut self, store: &mut dyn Store, deadline: i64, buyer: &[u8]) -> Result<()> {
        let height: u64 = number(store, &format!("t{deadline}")).unwrap_or(0);
        store.set_field(format!("t{deadline}:{height}").as_bytes(), Some(buyer));
        set_number(store, &format!("t{deadline}"), Some(height + 1));
        if height > 0 {
            return Ok(());
        }
        let mut index = self.ticks;
        while index > 0 {
            let parent = tick_at(store, (index - 1) / 2)?;
            if parent <= deadline {
                break;
            }
            set_tick_at(store, index, Some(parent));
            index = (index - 1) / 2;
        }
        set_tick_at(store, index, Some(deadline));
        self.ticks += 1;
        self.next_deadline = Some(self.next_deadline.map_or(deadline, |next| next.min(deadline)));
        Ok(())
    }

    /// A buyer who had a hold that is due by now.
    pub fn pop(&mut self, store: &mut dyn Store, now_ms: i64) -> Result<Option<Vec<u8>>> {
        let Some(deadline) = self.next_deadline.filter(|&deadline| deadline <= now_ms) else {
            return Ok(None);
        };
        let height: u64 = number(store, &format!("t{deadline}")).ok_or_else(damaged)?;
        let top = height.checked_sub(1).ok_or_else(damaged)?;
        let field = format!("t{deadline}:{top}");
        let buyer = store.with_field(field.as_bytes(), <[u8]>::to_vec).ok_or_else(damaged)?;
        store.set_field(field.as_bytes(), None);
        set_number(store, &format!("t{deadline}"), Some(top).filter(|&top| top > 0));
        if top == 0 {
            self.pop_tick(store)?;
        }
        Ok(Some(buyer))
    }

    fn pop_tick(&mut self, store: &mut dyn Store) -> Result<()> {
        self.ticks = self.ticks.checked_sub(1).ok_or_else(damaged)?;
        let last = tick_at(store, self.ticks)?;
        set_tick_at(store, self.ticks, None);
        let mut index = 0;
        while index < self.ticks {
            let mut least = (last, index);
            for child in (2 * index + 1..=2 * index + 2).filter(|&child| child < self.ticks) {
                least = least.min((tick_at(store, child)?, child));
            }
            set_tick_at(store, index, Some(least.0));
            if least.1 == index {
                break;
            }
            index = least.1;
        }
        self.next_deadline = (self.ticks > 0).then(|| tick_at(store, 0)).transpose()?;
        Ok(())
    }
}
