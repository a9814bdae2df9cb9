//! Checks a stock after every step, from what is stored.

use std::collections::BTreeSet;

use hotsplit::manifest::Part;
use hotsplit::wire::{ItemOp, Order, Outcome, Parcel, PartOp, PartReply, Scanned, flow_with};

use super::cluster::Cluster;
use crate::lease::Micros;
use crate::stored::header::{Header, MAGIC};
use crate::stored::memory::Memory;
use crate::stored::{Store, buyer, decode, stock};

#[derive(Default)]
pub struct Audit {
    pub stocked: u64,
    /// Units that were put back, and when their round ends. Until then they need not count as left.
    unannounced: Vec<(u64, Micros)>,
    /// The units left, at each check so far.
    pub left: Vec<u64>,
    /// The orders that held units at the last check.
    pub orders: Vec<Order>,
}

impl Audit {
    pub fn note(&mut self, op: &PartOp, reply: &PartReply, round_ends_at: Micros) {
        match (op, reply) {
            (PartOp::Restock(units), _) => {
                self.stocked += units;
                self.unannounced.push((*units, round_ends_at));
            }
            (PartOp::Items(items), PartReply::Outcomes(outcomes)) => {
                for (item, outcome) in items.iter().zip(outcomes) {
                    if let (ItemOp::Release { .. }, Outcome::Units(units)) = (&item.op, outcome) {
                        self.unannounced.push((*units, round_ends_at));
                    }
                }
            }
            _ => {}
        }
    }
}

fn orders(buyers: &mut Memory, now_ms: i64) -> Vec<Order> {
    let Ok((0, Scanned::Orders(orders))) = buyer::scan(buyers, 0, u64::MAX, now_ms) else { unreachable!() };
    orders
}

fn units<'a>(orders: impl IntoIterator<Item = &'a Order>) -> u64 {
    orders.into_iter().map(|order| order.units).sum()
}

impl Cluster {
    /// The stock's parts that may hold units or buyers, even if a failover took back the latest manifest.
    fn stock_parts(&mut self) -> Vec<(Part, Header)> {
        let Some(manifest) = self.manifest.clone() else { return Vec::new() };
        let open = |listed: &Part| {
            let read = |bytes: &[u8]| decode::<Header>(&bytes[MAGIC.len() + 1..]).unwrap();
            let header = self.slot(listed.slot).primary.part.with_field(stock::HEADER_FIELD, read)?;
            let is_newborn = listed.id == 0 && (header.generation, header.born) == manifest.version();
            (is_newborn || header.id == listed.id).then_some((Part { id: header.id, ..*listed }, header))
        };
        let named = manifest.all().into_iter().filter(|part| !manifest.retired.contains(part));
        let mut parts: Vec<_> = named.collect::<Vec<_>>().iter().filter_map(open).collect();
        if manifest.moving && parts.iter().any(|(_, header)| header.epoch > manifest.epoch) {
            parts.retain(|(part, _)| manifest.next.contains(part));
        }
        parts
    }

    pub fn check_stock(&mut self) {
        let stock = self.manifest.clone().filter(|manifest| manifest.limit > 0 && manifest.is_usable());
        let Some(manifest) = stock else { return };
        let parts = self.stock_parts();
        let (mut free, mut buyers, mut names) = (0, Memory::default(), BTreeSet::new());
        for (part, header) in &parts {
            free += header.stock.units;
            let (_, mut entries) =
                buyer::scan_entries(&mut self.slot(part.slot).primary.part, 0, u64::MAX).unwrap();
            let parcel = decode::<Parcel>(&header.outbox).unwrap_or_default();
            for (peer, theirs) in &parts {
                let (given, taken) = (flow_with(&header.flows, *peer), flow_with(&theirs.flows, *part));
                free += given.units_given.checked_sub(taken.units_received).expect("a credit has no debit");
                if taken.parcel_received < parcel.number {
                    let share = parcel.entries.iter().filter(|(name, _)| manifest.target(name) == *peer);
                    entries.extend(share.cloned());
                }
            }
            for (name, orders) in entries {
                buyers.set_field(&[b"b", &*name].concat(), Some(&orders));
                assert!(names.insert(name), "a buyer is in two parts");
            }
        }
        let (now, now_ms, audit) = (self.now, self.now_ms(), &mut self.audit);
        assert_eq!(free + units(&orders(&mut buyers, i64::MIN)), audit.stocked, "units are not conserved");
        audit.orders = orders(&mut buyers, now_ms);
        for of_one_buyer in audit.orders.chunk_by(|one, other| one.buyer == other.buyer) {
            assert!(units(of_one_buyer) <= manifest.limit, "a buyer is over the limit");
        }
        audit.unannounced.retain(|&(_, until)| now <= until);
        let unannounced = audit.unannounced.iter().map(|(units, _)| units).sum();
        audit.left.push((audit.stocked - units(&audit.orders)).saturating_sub(unannounced));
    }
}
