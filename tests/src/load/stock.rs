//! A stock that is just large enough for its callers, so that parts keep running dry and `SOLDOUT` is always wrong.

use std::collections::{BTreeSet, VecDeque};

use hotsplit::blocking::Client;
use hotsplit::{Claim, ClaimOptions, Result};
use parking_lot::Mutex;
use rand::Rng;

use super::{Caller, STOCK, Workload, retried};
use crate::Cli;

const CALLERS: usize = 2;
const ORDERS_HELD: usize = 8;
const LIMIT: u64 = 3;
const UNITS: u64 = (CALLERS * (ORDERS_HELD + 1)) as u64 * LIMIT * 3 / 4;
/// No caller holds more, so together they always fit.
const UNITS_A_CALLER: u64 = UNITS / CALLERS as u64;

#[derive(Clone, Copy)]
enum Intent {
    Claim(u64, u64),
    Release(u64, u64),
}

#[derive(Default)]
struct Book {
    buyers: u64,
    /// Buyer and units, oldest first.
    held: VecDeque<(u64, u64)>,
    /// A call that failed, to repeat until it works.
    unsettled: Option<Intent>,
}

#[derive(Default)]
pub struct Stock([Mutex<Book>; CALLERS]);

impl Stock {
    pub fn create(cli: &mut Cli) -> Self {
        cli.ok(&format!("HOTSPLIT.STOCK {STOCK} {UNITS} LIMIT {LIMIT}"));
        Self::default()
    }
}

fn claim(client: &Client, raw: Option<&mut Caller>, buyer: &str, order: &str, units: u64) -> Result<String> {
    if let Some(caller) = raw {
        return caller.raw("CLAIM", STOCK, &format!("{buyer} {order} UNITS {units}"));
    }
    let claim = client.stock(STOCK).claim_with(buyer, order, ClaimOptions { units, hold: None })?;
    Ok(if claim == Claim::Granted { "GRANTED".into() } else { format!("{claim:?}").to_uppercase() })
}

impl Book {
    fn settle(
        &mut self,
        index: usize,
        client: &Client,
        raw: Option<&mut Caller>,
        is_repeat: bool,
    ) -> Result<()> {
        match self.unsettled {
            Some(Intent::Claim(buyer, units)) => {
                assert_eq!(claim(client, raw, &format!("{index}:{buyer}"), "first", units)?, "GRANTED");
                self.held.push_back((buyer, units));
            }
            Some(Intent::Release(buyer, units)) => {
                let name = format!("{index}:{buyer}");
                let released: u64 = match raw {
                    Some(caller) => caller.raw("RELEASE", STOCK, &format!("{name} first"))?,
                    None => client.stock(STOCK).release(name, "first")?,
                };
                assert!(
                    released == units || (is_repeat && released == 0),
                    "{released} of {units} were released"
                );
            }
            None => {}
        }
        self.unsettled = None;
        Ok(())
    }
}

impl Workload for Stock {
    fn callers(&self) -> usize {
        CALLERS
    }

    fn step(&self, caller: &mut Caller) -> Result<()> {
        let (mut book, index, client) = (self.0[caller.index].lock(), caller.index, caller.client.clone());
        let is_repeat = book.unsettled.is_some();
        if !is_repeat {
            if let Some((buyer, _)) = book.held.front().filter(|_| caller.rng.random_ratio(1, 5)) {
                let raw = caller.is_raw().then_some(&mut *caller);
                assert_eq!(claim(&client, raw, &format!("{index}:{buyer}"), "second", LIMIT)?, "LIMIT");
            }
            let units = caller.rng.random_range(1..=LIMIT);
            book.buyers += 1;
            book.unsettled =
                match book.held.iter().map(|order| order.1).sum::<u64>() + units <= UNITS_A_CALLER {
                    true => Some(Intent::Claim(book.buyers, units)),
                    false => book.held.pop_front().map(|(buyer, units)| Intent::Release(buyer, units)),
                };
        }
        book.settle(index, &client, caller.is_raw().then_some(caller), is_repeat)
    }

    fn check(&self, client: &Client) {
        let mut expected = BTreeSet::new();
        for (index, book) in self.0.iter().enumerate() {
            retried(|| book.lock().settle(index, client, None, true));
            expected.extend(
                book.lock()
                    .held
                    .iter()
                    .map(|(buyer, units)| (format!("{index}:{buyer}").into_bytes(), *units)),
            );
        }
        let stock = client.stock(STOCK);
        assert_eq!(
            retried(|| stock.orders())
                .into_iter()
                .map(|order| (order.buyer.to_vec(), order.units))
                .collect::<BTreeSet<_>>(),
            expected
        );
        assert_eq!(retried(|| stock.left()), Some(UNITS - expected.iter().map(|order| order.1).sum::<u64>()));
    }
}
