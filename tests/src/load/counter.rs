//! A counter whose total must lie between what was acknowledged and what may have been added.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use hotsplit::Result;
use hotsplit::blocking::Client;
use rand::Rng;

use super::{COUNTER, Caller, Workload, is_sure, retried};
use crate::Cli;

#[derive(Default)]
pub struct Counter {
    acknowledged: AtomicI64,
    /// Also what is in flight, or ended in an unknown outcome.
    possible: AtomicI64,
}

impl Counter {
    pub fn create(cli: &mut Cli) -> Self {
        cli.ok(&format!("HOTSPLIT.INCRBY {COUNTER} 0"));
        Self::default()
    }

    fn check_total(&self, total: impl FnOnce() -> Result<Option<i64>>) -> Result<()> {
        let (least, total, most) = (self.acknowledged.load(SeqCst), total()?, self.possible.load(SeqCst));
        // A write that is refused leaves `possible` again, but was never counted either.
        assert!(
            total.is_some_and(|total| (least..=most).contains(&total)),
            "{total:?} is not within {least}..={most}"
        );
        Ok(())
    }
}

impl Workload for Counter {
    fn callers(&self) -> usize {
        2
    }

    fn step(&self, caller: &mut Caller) -> Result<()> {
        let counter = caller.client.counter(COUNTER);
        if caller.rng.random_ratio(1, 4) {
            return self.check_total(|| {
                if caller.is_raw() { caller.raw("COUNT", COUNTER, "") } else { counter.total() }
            });
        }
        let by = caller.rng.random_range(1..10);
        self.possible.fetch_add(by, SeqCst);
        let outcome =
            if caller.is_raw() { caller.raw("INCRBY", COUNTER, &by.to_string()) } else { counter.incr(by) };
        match is_sure(&outcome) {
            Some(true) => _ = self.acknowledged.fetch_add(by, SeqCst),
            Some(false) => {}
            None => _ = self.possible.fetch_sub(by, SeqCst),
        }
        outcome
    }

    fn check(&self, client: &Client) {
        retried(|| self.check_total(|| client.counter(COUNTER).total()));
    }
}
