//! A stock: a buyer's own part decides their claim, and units move to the part that runs short.

mod orders;
mod units;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub use self::orders::*;
pub use self::units::{Account, Audit, Credit, Give, NetQuery, Reap, Transfers, net};
use crate::manifest::Manifest;
use crate::split::{Attempt, Call, Creation, Job, Kind, Net, OnParts, Run, Session, lifecycle};
use crate::wire::{Holding, part_op, request};
use crate::{Error, ErrorExt, Result};

pub const KIND: &str = "stock";
/// Low enough that the sum over all parts fits in 64 bits.
pub const MAX_UNITS: u64 = 1_000_000_000_000_000;

pub struct StockKind;

impl Kind for StockKind {
    fn name(&self) -> &'static str {
        KIND
    }

    fn commands(&self) -> &'static str {
        "HOTSPLIT.CLAIM and HOTSPLIT.COUNT"
    }

    fn why_no_plain_form(&self) -> Option<&'static str> {
        Some("a stock has no plain form: HOTSPLIT.CLAIMS lists its orders")
    }

    fn count<'a>(
        &self,
        net: &'a dyn Net,
        key: &'a [u8],
        manifest: Arc<Manifest>,
    ) -> Option<BoxFuture<'a, Attempt<i64>>> {
        Some(Box::pin(async { units::count(&Session::new(net, key, manifest)).await }))
    }

    fn end_move<'a>(
        &self,
        net: &'a dyn Net,
        key: &'a [u8],
        manifest: Arc<Manifest>,
    ) -> BoxFuture<'a, Attempt<()>> {
        Box::pin(async { units::evacuate(&Session::new(net, key, manifest)).await })
    }
}

fn no_stock<T>() -> Result<T> {
    Err(Error::invalid("no such stock: HOTSPLIT.STOCK creates one"))
}

fn check_units(what: &str, units: u64) -> Result<()> {
    match units {
        1..=MAX_UNITS => Ok(()),
        _ => Err(Error::invalid(format_args!("{what} must be from 1 to {MAX_UNITS}"))),
    }
}

/// `HOTSPLIT.STOCK`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateStock {
    pub creation: Creation,
    pub units: u64,
    pub limit: u64,
    pub replicas: Option<u32>,
}
request!(CreateStock, "stock.create", (), Effect(Class::Write, Resend::Never, Delay::Replicas));

impl Call for CreateStock {
    fn command(&self) -> &'static str {
        "hotsplit.stock"
    }

    fn validate(&self) -> Result<()> {
        check_units("units", self.units).and(check_units("LIMIT", self.limit))
    }

    fn creation(&self) -> Creation {
        self.creation
    }
}

impl Run for CreateStock {
    async fn run(&self, &mut Job { net, key, .. }: &mut Job<'_>) -> Result<()> {
        let Self { creation, units, limit, replicas } = *self;
        let manifest =
            Manifest { seed_units: units, limit, replicas, ..lifecycle::draft(net, key, KIND, creation)? };
        let exists = Err(Error::invalid("the key exists: HOTSPLIT.RESTOCK adds units to a stock"));
        if lifecycle::advance(net, key, net.find(key).await?, Manifest::is_usable).await?.holding
            != Holding::Missing
        {
            return exists;
        }
        let generation = manifest.generation;
        match lifecycle::create(net, key, manifest, creation).await?.holding {
            Holding::Split(manifest) if manifest.generation != generation => exists,
            Holding::Plain(_) => exists,
            Holding::Split(_) | Holding::Missing => Ok(()),
        }
    }
}

/// `HOTSPLIT.RESTOCK`, and also what it asks of one part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restock(pub u64);
request!(Restock, "stock.restock", (), Effect(Class::Write, Resend::Never, Delay::Replicas));
part_op!(Restock, Some(KIND), Caller("hotsplit.restock"));

impl Call for Restock {
    fn command(&self) -> &'static str {
        "hotsplit.restock"
    }

    fn kind(&self) -> Option<&str> {
        Some(KIND)
    }

    fn validate(&self) -> Result<()> {
        check_units("units", self.0)
    }
}

impl OnParts for Restock {
    fn if_missing(&self) -> Result<()> {
        no_stock()
    }

    async fn attempt(&self, session: &Session<'_>) -> Attempt<()> {
        session.ask(session.any_part(), self.clone()).await
    }
}
