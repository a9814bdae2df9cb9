//! A part's side of counting units, adding them, and moving them between parts.

use hotsplit_core::kinds::stock::{Account, Audit, Credit, Give, MAX_UNITS, NetQuery, Restock};
use hotsplit_core::placement::{slot, sub_key};
use hotsplit_core::wire::{PartReply, Record};
use hotsplit_core::{Error, ErrorExt, Result};

use super::shelf::with_shelf;
use super::stored::Stocks;
use crate::engine::holder::{self, CopyName, Topic};
use crate::engine::leases::Leasable;
use crate::engine::parts::{Apply, Site};
use crate::engine::{Ctx, Needs};
use crate::ports::Store;
use crate::stored::OpenPart;

impl Apply for Restock {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        site.with_part(self, store, |part| {
            part.require_target()?;
            with_shelf(part, |shelf| {
                if self.0 == 0 || shelf.books.units.saturating_add(self.0) > MAX_UNITS {
                    return Err(Error::invalid(format_args!(
                        "the stock would overflow: a part holds from 1 to {MAX_UNITS} units"
                    )));
                }
                shelf.books.put_back(self.0);
                site.must_revoke.set(true);
                Ok(())
            })
        })
    }
}

impl Apply for Audit {
    /// After a release or restock, other nodes say "sold out" until their leases are revoked. Until then, nobody may
    /// see the new units.
    const WAITS_FOR_ROUND: bool = true;

    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Account>> {
        site.with_part(self, store, |part| {
            with_shelf(part, |shelf| {
                let (books, transfers) = (shelf.books, shelf.transfers().collect());
                let has_due_holds = books.has_due_holds(site.ctx.unix_ms());
                Ok(Account { units: books.units, raises: books.raises, has_due_holds, transfers })
            })
        })
    }
}

/// A repeat gives more, which is harmless: the reply is the running total, and the next credit carries all of it.
impl Apply for Give {
    const WAITS_FOR_ROUND: bool = true;

    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<u64>> {
        site.with_part(self, store, |part| {
            with_shelf(part, |shelf| {
                let is_taker = self.to != shelf.part.me && shelf.part.manifest.targets().contains(&self.to);
                let units = if is_taker { self.units.min(shelf.books.units) } else { 0 };
                if units > 0 {
                    shelf.books.units -= units;
                    let flow = shelf.part.header_mut().flow_mut(self.to);
                    flow.units_given = flow.units_given.saturating_add(units);
                }
                Ok(shelf.part.header.flow_with(self.to).units_given)
            })
        })
    }
}

/// Takes in whatever of the running total is new, so a repeat or a late credit adds nothing.
impl Apply for Credit {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        site.with_part(self, store, |part| {
            with_shelf(part, |shelf| {
                let new = self.total.saturating_sub(shelf.part.header.flow_with(self.from).units_received);
                if new > 0 {
                    shelf.part.header_mut().flow_mut(self.from).units_received = self.total;
                    shelf.books.units = shelf.books.units.saturating_add(new);
                }
                Ok(())
            })
        })
    }
}

impl Leasable for NetQuery {
    const IS_OF_PART: bool = true;

    fn needs(&self) -> Needs<'_> {
        Needs::Node(&["hotsplit.info"])
    }

    /// The lease ends with the part's next hold, since that may raise the net.
    fn content(
        &self,
        ctx: &Ctx,
        sub_key: &[u8],
        mut store: Box<dyn Store + '_>,
    ) -> Result<(i64, Option<i64>)> {
        // No bound is known: a net that rules nothing out, and no lease.
        let unbounded = (i64::MAX, Some(0));
        let Ok(mut part) = OpenPart::open(&Stocks, &mut *store, &self.0.0, slot(sub_key))? else {
            return Ok(unbounded);
        };
        with_shelf(&mut part, |shelf| {
            let net = i64::try_from(shelf.net()).ok().filter(|_| !shelf.books.has_due_holds(ctx.unix_ms()));
            Ok(net.map_or(unbounded, |net| (net, shelf.books.holds.next_deadline)))
        })
    }
}

/// The sum of the other parts' nets, if leases that are valid together put it below `bound`. Otherwise it asks
/// for new ones: claims lower a net without revoking it.
pub fn other_nets_below(&Site { ctx, manifest, key, slot, .. }: &Site, bound: i128) -> Option<i128> {
    if manifest.parts.len() > 1 && !ctx.flags().is_cluster {
        return None;
    }
    let version = [manifest.generation.to_le_bytes(), manifest.revision.to_le_bytes()];
    let others = manifest.parts.iter().filter(|part| part.slot != slot);
    let names =
        others.map(|part| CopyName::new(0, &sub_key(key, part.slot), Topic::Part, &[version.as_flattened()]));
    let (at, query) = (ctx.now(), NetQuery(Record(manifest.clone())));
    let nets = names.clone().map(|name| holder::peek(ctx, &name, at, None, &query).map(i128::from));
    let sum = nets.sum::<Option<i128>>().filter(|&sum| sum < bound);
    if sum.is_none() {
        names.for_each(|name| holder::ask_for(ctx, &name, &query));
    }
    sum
}
