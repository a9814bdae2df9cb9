//! A value with two writers and four readers, whose history must be linearizable.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use hotsplit::Result;
use hotsplit::blocking::Client;

use super::{Caller, VALUE, Workload, is_sure};
use crate::Cli;
use crate::history::History;

const WRITERS: usize = 2;

#[derive(Default)]
pub struct Value {
    history: History,
    last_written: AtomicU64,
}

impl Value {
    pub fn create(cli: &mut Cli) -> Self {
        cli.ok(&format!("HOTSPLIT.SET {VALUE} 0"));
        Self::default()
    }
}

impl Workload for Value {
    fn callers(&self) -> usize {
        WRITERS + 4
    }

    fn step(&self, caller: &mut Caller) -> Result<()> {
        if caller.index < WRITERS {
            // Readers need time between writes to take leases.
            std::thread::sleep(crate::ms(25));
            let (value, began) = (self.last_written.fetch_add(1, SeqCst) + 1, Instant::now());
            let outcome = if caller.is_raw() {
                caller.raw("SET", VALUE, &value.to_string())
            } else {
                caller.client.set(VALUE, value)
            };
            is_sure(&outcome)
                .into_iter()
                .for_each(|is_sure| self.history.write(caller.index, began, value, is_sure));
            return outcome;
        }
        let began = Instant::now();
        let value: Option<u64> =
            if caller.is_raw() { caller.raw("GET", VALUE, "") } else { caller.client.get(VALUE) }?;
        self.history.read(caller.index, began, value.expect("the key is never missing"));
        Ok(())
    }

    fn check(&self, _: &Client) {
        assert!(self.history.is_linearizable(), "a read was stale");
    }
}
