//! What a stock's part does for its buyers. A buyer's part alone decides their claim.

use hotsplit_core::kinds::stock::{
    ClaimOrder, Claimed, ConfirmOrder, ListedOrder, Reap, ReleaseOrder, Ruling,
};
use hotsplit_core::split::{ForNames, Item, ItemOp, Outcome, Reports, ScanPart};
use hotsplit_core::wire::{Fault, PartReply};
use hotsplit_core::{Error, ErrorExt, Result};
use smallvec::SmallVec;

use super::buyer::{self, Buyer, OrderState, StoredOrder};
use super::shelf::{Shelf, with_shelf};
use super::{holds, units};
use crate::engine::parts::{Apply, Site};
use crate::ports::Store;

const MAX_REAPS_A_COMMAND: usize = 256;

fn reap(shelf: &mut Shelf, now_ms: i64) -> Result<()> {
    for _ in 0..MAX_REAPS_A_COMMAND {
        let Some(name) = shelf.books.holds.pop(shelf.part.store, now_ms)? else { break };
        let mut buyer = Buyer::load(shelf.part.store, &name)?;
        buyer.release_due(shelf, now_ms);
        buyer.save(shelf);
    }
    Ok(())
}

fn done<T>(reply: T) -> Result<Outcome<T>> {
    Ok(Outcome::Done(Ok(reply)))
}

/// Serves each item with `serve`, which is given the Unix time in milliseconds. For a write, the holds that
/// have run out are released first.
#[inline]
fn each_buyer<O: ItemOp>(
    items: &ForNames<O>,
    store: &mut dyn Store,
    site: &Site,
    mut serve: impl FnMut(&mut Shelf, &mut Buyer, &O, i64) -> Result<Outcome<O::Reply>>,
) -> Result<PartReply<Reports<O>>> {
    let (now_ms, is_write) = (site.ctx.unix_ms(), O::EFFECT.is_write());
    site.with_part(items, store, |part| {
        part.require_own(&items.0)?;
        with_shelf(part, |shelf| {
            if is_write {
                reap(shelf, now_ms)?;
            }
            // Each buyer is read and written once, however many of the items are theirs.
            let (mut buyers, mut indexes) = (SmallVec::<[Buyer; 1]>::new(), foldhash::HashMap::default());
            let mut outcomes = Reports::<O>::with_capacity(items.0.len());
            for Item { name, op } in &items.0 {
                let mut serve_one = || {
                    let index = match indexes.get(name) {
                        Some(&index) => index,
                        None => {
                            buyers.push(Buyer::load(shelf.part.store, name)?);
                            indexes.extend((items.0.len() > 1).then_some((name, buyers.len() - 1)));
                            buyers.len() - 1
                        }
                    };
                    let buyer = &mut buyers[index];
                    if let Some(elsewhere) = (!buyer.is_stored).then(|| shelf.part.elsewhere(name)).flatten()
                    {
                        return Ok(elsewhere);
                    }
                    if is_write {
                        buyer.release_due(shelf, now_ms);
                    }
                    serve(shelf, buyer, op, now_ms)
                };
                outcomes.push(serve_one().unwrap_or_else(|error| Outcome::Done(Err(Fault(error)))));
            }
            buyers.into_iter().for_each(|buyer| buyer.save(shelf));
            Ok(outcomes)
        })
    })
}

fn has_reply<T>(outcomes: &[Outcome<T>]) -> bool {
    outcomes.iter().any(|outcome| matches!(outcome, Outcome::Done(Ok(_))))
}

impl Apply for ForNames<ClaimOrder> {
    /// While some node may still say "sold out", nobody may claim the units that were put back.
    const WAITS_FOR_ROUND: bool = true;

    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        // The leases are looked at once for all the claims.
        let mut other_nets = None;
        let mut are_others_below = |bound| {
            other_nets
                .get_or_insert_with(|| units::other_nets_below(site, bound))
                .is_some_and(|sum| sum < bound)
        };
        each_buyer(self, store, site, |shelf, buyer, order, now_ms| {
            claim(shelf, buyer, order, now_ms, &mut are_others_below)
        })
    }

    fn is_promise(outcomes: &Self::Reply) -> bool {
        outcomes
            .iter()
            .any(|outcome| matches!(outcome, Outcome::Done(Ok(Ruling::Granted | Ruling::Released))))
    }
}

/// `are_others_below` says whether the other parts' nets surely add up to less than its argument.
fn claim(
    shelf: &mut Shelf,
    buyer: &mut Buyer,
    &ClaimOrder { ref order, units, hold_ms }: &ClaimOrder,
    now_ms: i64,
    are_others_below: impl FnOnce(i128) -> bool,
) -> Result<Outcome<Ruling>> {
    if units == 0 || hold_ms == Some(0) {
        return Err(Error::invalid("the units and the hold must be more than zero"));
    }
    if let Some(index) = buyer.find(order) {
        return done(resend(&buyer.orders[index], units, hold_ms.is_some())?);
    }
    if buyer.held(now_ms).saturating_add(units) > shelf.part.manifest.limit {
        return done(Ruling::Limit);
    }
    if shelf.books.units < units {
        if shelf.books.has_due_holds(now_ms) {
            return Ok(Outcome::Busy);
        }
        let is_sold_out = !shelf.part.manifest.moving && are_others_below(i128::from(units) - shelf.net());
        return if is_sold_out { done(Ruling::SoldOut) } else { Ok(Outcome::Short) };
    }
    let deadline = hold_ms.map(|hold_ms| holds::deadline(now_ms, hold_ms));
    buyer.add(StoredOrder {
        id: order.clone(),
        units,
        state: deadline.map_or(OrderState::Confirmed, OrderState::Held),
    })?;
    shelf.books.units -= units;
    if let Some(deadline) = deadline {
        shelf.books.holds.push(shelf.part.store, deadline, buyer.name)?;
    }
    done(Ruling::Granted)
}

/// `GRANTED` tells the caller that it has what it asked for, so a resend must ask for no other.
/// A confirmed order may be resent with its hold, since the confirmation may have overtaken the resend.
fn resend(order: &StoredOrder, units: u64, asks_for_hold: bool) -> Result<Ruling> {
    match order.state {
        OrderState::Released => Ok(Ruling::Released),
        _ if order.units != units => Err(Error::invalid(format_args!(
            "the order was granted with UNITS {}, not {units}: resend it as it was, or use a new order id",
            order.units
        ))),
        OrderState::Held(_) if !asks_for_hold => Err(Error::invalid(
            "the order is only held: resend it with HOLD, or make it final with HOTSPLIT.CONFIRM",
        )),
        _ => Ok(Ruling::Granted),
    }
}

impl Apply for ForNames<ConfirmOrder> {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        each_buyer(self, store, site, |_, buyer, ConfirmOrder(order), _| {
            let index = buyer.find(order).ok_or_else(|| Error::invalid("no such order"))?;
            let state = &mut buyer.orders[index].state;
            if matches!(state, OrderState::Held(_)) {
                (*state, buyer.is_changed) = (OrderState::Confirmed, true);
            }
            done(*state == OrderState::Confirmed)
        })
    }

    fn is_promise(outcomes: &Self::Reply) -> bool {
        has_reply(outcomes)
    }
}

impl Apply for ForNames<ReleaseOrder> {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        each_buyer(self, store, site, |shelf, buyer, ReleaseOrder(order), _| {
            let Some(index) = buyer.find(order) else {
                // Its claim may still be on its way, and must then take nothing.
                buyer.add(StoredOrder { id: order.clone(), units: 0, state: OrderState::Released })?;
                return done(0);
            };
            let units = buyer.release(index, shelf);
            site.must_revoke.set(site.must_revoke.get() || units > 0);
            done(units)
        })
    }

    fn is_promise(outcomes: &Self::Reply) -> bool {
        has_reply(outcomes)
    }
}

impl Apply for ForNames<Claimed> {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        each_buyer(self, store, site, |_, buyer, Claimed, now_ms| done(buyer.held(now_ms)))
    }
}

impl Apply for Reap {
    const IS_VISIBLE: bool = true;

    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        site.with_part(self, store, |part| with_shelf(part, |shelf| reap(shelf, site.ctx.unix_ms())))
    }

    /// After a failover, the same holds are simply due again.
    fn is_promise((): &()) -> bool {
        false
    }
}

impl Apply for ScanPart<ListedOrder> {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        site.with_part(self, store, |part| {
            let (position, orders) =
                buyer::scan(part.store, self.0.cursor, self.count(), site.ctx.unix_ms())?;
            Ok((site.cursor(position), orders))
        })
    }
}
