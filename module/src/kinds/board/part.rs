//! What a leaderboard's part answers.

use std::ops::Bound;

use hotsplit_core::kinds::board::{
    AddFlags, AddMember, AddToScore, Added, Cut, Probe, Probes, Rank, ReadScore, RemoveMember, Row, Rows,
    Span, Window, check_ranks,
};
use hotsplit_core::split::{ForNames, Item, ItemOp, Outcome, Reports, ScanPart};
use hotsplit_core::wire::{Fault, PartReply};
use hotsplit_core::{Error, ErrorExt, Result};

use super::stored::{len, put, scan_entries, score, trim_sentinel};
use crate::engine::parts::{Apply, Site};
use crate::ports::Store;
use crate::stored::{damaged, parse};

/// Serves each item with `serve`, which is given the member's present score.
#[inline]
fn each_member<O: ItemOp>(
    items: &ForNames<O>,
    store: &mut dyn Store,
    site: &Site,
    serve: impl Fn(&mut dyn Store, &Item<O>, Option<f64>) -> Result<O::Reply>,
) -> Result<PartReply<Reports<O>>> {
    site.with_part(items, store, |part| {
        part.require_own(&items.0)?;
        let outcome = |item: &Item<O>| {
            let old = score(part.store, &item.name);
            let elsewhere = old.is_none().then(|| part.elsewhere(&item.name)).flatten();
            elsewhere.unwrap_or_else(|| Outcome::Done(serve(part.store, item, old).map_err(Fault)))
        };
        Ok(items.0.iter().map(outcome).collect())
    })
}

impl Apply for ForNames<AddMember> {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        each_member(self, store, site, |store, Item { name, op }, old| {
            add(store, name, old, op.score, op.flags)
        })
    }
}

impl Apply for ForNames<AddToScore> {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        let flags = AddFlags { incr: true, ..AddFlags::default() };
        each_member(self, store, site, |store, item, old| {
            add(store, &item.name, old, item.op.0, flags)?.score.ok_or_else(Error::bug)
        })
    }
}

impl Apply for ForNames<RemoveMember> {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        each_member(self, store, site, |store, item, old| {
            Ok(old.inspect(|_| put(store, &item.name, None)).is_some())
        })
    }
}

impl Apply for ForNames<ReadScore> {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        each_member(self, store, site, |_, _, score| Ok(score))
    }
}

impl Apply for Window {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Rows>> {
        site.with_part(self, store, |part| window(part.store, self))
    }
}

impl Apply for Probes {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        check_ranks(self.probes.len())?;
        site.with_part(self, store, |part| {
            self.probes.iter().map(|probe| rank(part.store, probe, self.reverse)).collect()
        })
    }
}

impl Apply for Cut {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<u64>> {
        site.with_part(self, store, |part| {
            let first = position(part.store, &self.0, false)?;
            let count = position(part.store, &self.1, true)?.saturating_sub(first);
            if count > 0 {
                part.store.remove_rows(first, count)?;
                trim_sentinel(part.store);
            }
            Ok(count)
        })
    }
}

impl Apply for ScanPart<Row> {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        site.with_part(self, store, |part| {
            let (position, entries) =
                scan_entries(part.store, self.0.cursor, self.count(), self.0.pattern.as_deref())?;
            let rows = entries
                .into_iter()
                .map(|(member, score)| Ok(Row { score: parse(&score).ok_or_else(damaged)?, member }));
            Ok((site.cursor(position), rows.collect::<Result<_>>()?))
        })
    }
}

fn add(store: &mut dyn Store, member: &[u8], old: Option<f64>, given: f64, flags: AddFlags) -> Result<Added> {
    if if old.is_some() { flags.nx } else { flags.xx } {
        return Ok(Added::default());
    }
    let score = old.filter(|_| flags.incr).map_or(given, |old| old + given);
    if score.is_nan() {
        return Err(Error::invalid("resulting score is not a number (NaN)"));
    }
    if old.is_some_and(|old| (flags.gt && score <= old) || (flags.lt && score >= old)) {
        return Ok(Added::default());
    }
    let changed = old != Some(score);
    if changed {
        put(store, member, Some(score));
    }
    Ok(Added { new: old.is_none(), changed, score: Some(score) })
}

fn count_below(store: &mut dyn Store, score: f64, or_equal: bool) -> Result<u64> {
    if score.is_nan() {
        return Err(Error::invalid("min or max is not a float"));
    }
    Ok(store.count_below(score, or_equal)?.min(len(store)))
}

/// The members before `row`, or also equal to it. Redis cannot rank a name that is not in the set,
/// so ties are searched by halves.
fn position(store: &mut dyn Store, row: &Row, or_equal: bool) -> Result<u64> {
    let mut low = count_below(store, row.score, false)?;
    let mut high = if store.has_score(row.score) { count_below(store, row.score, true)? } else { low };
    while low < high {
        let middle = low + (high - low) / 2;
        let order = store.rows(middle, 1)?.first().ok_or_else(damaged)?.member.cmp(&row.member);
        if order.is_lt() || (or_equal && order.is_eq()) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    Ok(low)
}

fn window(store: &mut dyn Store, window: &Window) -> Result<Rows> {
    let Span { min, max, reverse } = window.span;
    let low = match min {
        Bound::Unbounded => 0,
        Bound::Included(score) => count_below(store, score, false)?,
        Bound::Excluded(score) => count_below(store, score, true)?,
    };
    let high = match max {
        Bound::Unbounded => len(store),
        Bound::Included(score) => count_below(store, score, true)?,
        Bound::Excluded(score) => count_below(store, score, false)?,
    };
    let high = high.max(low);
    let len = high - low;
    let before = match &window.pivot {
        None => 0,
        Some(pivot) if reverse => high - position(store, pivot, true)?.clamp(low, high),
        Some(pivot) => position(store, pivot, false)?.clamp(low, high) - low,
    };
    if window.count == 0 || len == 0 {
        return Ok(Rows { len, before, start: 0, rows: Vec::new() });
    }
    // A window that misses the span still gets the nearest row, which bounds the part for the reader.
    let from = i128::from(before) + i128::from(window.offset);
    let start = from.clamp(0, i128::from(len) - 1);
    let count = ((from + i128::from(window.count)).clamp(start + 1, len.into()) - start) as u64;
    let start = start as u64;
    let mut rows = store.rows(if reverse { high - start - count } else { low + start }, count)?;
    if reverse {
        rows.reverse();
    }
    Ok(Rows { len, before, start, rows })
}

fn rank(store: &mut dyn Store, probe: &Probe, reverse: bool) -> Result<Option<Rank>> {
    let Some(score) = probe.score.or_else(|| score(store, &probe.member)) else { return Ok(None) };
    let lower = match probe.score {
        Some(_) => position(store, &Row { score, member: probe.member.clone() }, reverse)?,
        None => store.rank(&probe.member)? + u64::from(reverse),
    };
    Ok(Some(Rank { before: if reverse { len(store).saturating_sub(lower) } else { lower }, score }))
}
