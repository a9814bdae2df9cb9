//! What a buyer can do.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{KIND, no_stock, units};
use crate::Result;
use crate::manifest::Part;
use crate::split::{Attempt, Item, ItemOp, Scannable, Session};
use crate::wire::{Class, Delay, Effect, Pack, Resend};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClaimOrder {
    pub order: Bytes,
    pub units: u64,
    pub hold_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ruling {
    Granted,
    Limit,
    SoldOut,
    Released,
}

impl ItemOp for ClaimOrder {
    const NAME: &'static str = "stock.claim";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.claim";
    /// The order's id makes a repeat harmless.
    const EFFECT: Effect = Effect(Class::Write, Resend::Safe, Delay::Replicas);
    const CAN_BE_SHORT: bool = true;
    type Reply = Ruling;

    fn if_missing() -> Result<Ruling> {
        no_stock()
    }

    async fn supply(
        session: &Session<'_>,
        part: Part,
        claims: &[&Item<Self>],
        attempt: u32,
    ) -> Attempt<Option<u64>> {
        session.require_node(part)?;
        let buyers = claims.iter().map(|claim| claim.name.clone());
        let leaving: Vec<_> = buyers.filter(|buyer| session.manifest.target(buyer) != part).collect();
        if leaving.is_empty() {
            let wants: Vec<u64> = claims.iter().map(|claim| claim.op.units).collect();
            return units::refill(session, part, &wants, attempt).await;
        }
        // A part that a move retires is given no units. So the buyer moves now, to the part that will be theirs.
        session.ship(part, Pack::Names(leaving)).await.map(|_| None)
    }

    fn if_short(&self, left: u64) -> Option<Ruling> {
        (self.units > left).then_some(Ruling::SoldOut)
    }
}

/// Makes the order with this id final. The reply is false if it has been released.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfirmOrder(pub Bytes);

impl ItemOp for ConfirmOrder {
    const NAME: &'static str = "stock.confirm";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.confirm";
    const EFFECT: Effect = Effect(Class::Settle, Resend::Safe, Delay::Replicas);
    type Reply = bool;

    fn if_missing() -> Result<bool> {
        no_stock()
    }
}

/// Puts back the units of the order with this id, and replies how many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReleaseOrder(pub Bytes);

impl ItemOp for ReleaseOrder {
    const NAME: &'static str = "stock.release";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.release";
    /// A repeat would put back nothing more, but it would report 0 for the units that the first did put back.
    const EFFECT: Effect = Effect(Class::Write, Resend::Never, Delay::Replicas);
    type Reply = u64;

    fn if_missing() -> Result<u64> {
        no_stock()
    }
}

/// The units that the buyer holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claimed;

impl ItemOp for Claimed {
    const NAME: &'static str = "stock.claimed";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.claimed";
    const EFFECT: Effect = Effect::READ;
    type Reply = u64;

    fn if_missing() -> Result<u64> {
        Ok(0)
    }
}

/// An order that holds units, as a scan lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedOrder {
    pub buyer: Bytes,
    pub order: Bytes,
    pub units: u64,
    pub confirmed: bool,
}

impl Scannable for ListedOrder {
    const NAME: &'static str = "stock.scan";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.claims";
}
