//! A leaderboard's part: a sorted set of its members as they are, and one sentinel that holds the header.
//!
//! The sentinel has score +inf and starts with more 0xFF bytes than any member that could tie with
//! it, so it is always last. Ranks from the bottom need no correction, no name is reserved, and a
//! plain sorted set becomes a part without being rewritten.

use std::ops::Bound;

use hotsplit::wire::{
    AddFlags, Item, ItemOp, Outcome, Probe, Rank, Row, Rows, Scanned, Span, Window, check_ranks,
};
use hotsplit::{Error, Result};

use super::part::OpenPart;
use super::{Store, damaged, parse};

const MIN_PADDING: usize = 4;

fn padding(name: &[u8]) -> usize {
    name.iter().take_while(|&&byte| byte == 0xff).count()
}

pub fn header(sentinel: &[u8]) -> &[u8] {
    &sentinel[padding(sentinel)..]
}

/// Adds a sentinel with at least this much padding, under a name that no member has.
fn insert_sentinel(store: &mut impl Store, header: &[u8], padding: usize) {
    let mut name = [&vec![0xff; padding.max(MIN_PADDING)], header].concat();
    while store.score(&name).is_some() {
        name.insert(0, 0xff);
    }
    store.set_score(&name, Some(f64::INFINITY));
}

pub fn add_sentinel(store: &mut impl Store, header: &[u8]) {
    let last = store.with_last_member(padding).unwrap_or(0);
    insert_sentinel(store, header, last + 1);
}

/// Changes the sentinel's header, its padding, or both.
pub fn replace_sentinel(store: &mut impl Store, new_header: Option<&[u8]>, new_padding: Option<usize>) {
    let old = store.with_last_member(<[u8]>::to_vec).unwrap_or_default();
    let (new_header, new_padding) =
        (new_header.unwrap_or(header(&old)), new_padding.unwrap_or(padding(&old)));
    if (new_header, new_padding.max(MIN_PADDING)) != (header(&old), padding(&old)) {
        // In this order the set is never empty, which would delete the key and its expiry.
        insert_sentinel(store, new_header, new_padding);
        store.set_score(&old, None);
    }
}

pub fn remove_sentinel(store: &mut impl Store) {
    if let Some(sentinel) = store.with_last_member(<[u8]>::to_vec) {
        store.set_score(&sentinel, None);
    }
}

fn is_sentinel(store: &mut impl Store, name: &[u8]) -> bool {
    padding(name) >= MIN_PADDING && store.with_last_member(|sentinel| sentinel == name) == Some(true)
}

pub fn len(store: &mut impl Store) -> u64 {
    store.size().saturating_sub(1)
}

pub fn score(store: &mut impl Store, member: &[u8]) -> Option<f64> {
    store.score(member).filter(|_| !is_sentinel(store, member))
}

/// Sets a member's score, or removes the member.
pub fn put(store: &mut impl Store, member: &[u8], score: Option<f64>) {
    let own = padding(member);
    if own < MIN_PADDING {
        return store.set_score(member, score);
    }
    let sentinels = store.with_last_member(padding).unwrap_or(0);
    if own >= sentinels && (score == Some(f64::INFINITY) || is_sentinel(store, member)) {
        replace_sentinel(store, None, Some(own + 1));
    }
    store.set_score(member, score);
    if own < sentinels && score != Some(f64::INFINITY) {
        trim_sentinel(store);
    }
}

/// Every request reads the sentinel, so it keeps no more padding than the last member calls for.
fn trim_sentinel(store: &mut impl Store) {
    if store.with_last_member(padding) > Some(MIN_PADDING) {
        let last = len(store).checked_sub(1).map_or(Ok(Vec::new()), |index| store.rows(index, 1));
        if let Ok(last) = last {
            let tied = last.first().filter(|row| row.score == f64::INFINITY);
            replace_sentinel(store, None, Some(tied.map_or(0, |row| padding(&row.member) + 1)));
        }
    }
}

pub fn serve(part: &mut OpenPart<impl Store>, item: &Item) -> Outcome {
    let old = score(part.store, &item.name);
    if let Some(elsewhere) = old.is_none().then(|| part.elsewhere(&item.name)).flatten() {
        return elsewhere;
    }
    match item.op {
        ItemOp::Add { score, flags } => add(part.store, &item.name, old, score, flags),
        ItemOp::Remove => {
            if old.is_some() {
                put(part.store, &item.name, None);
            }
            Outcome::Removed(old.is_some())
        }
        _ => Outcome::Score(old),
    }
}

fn add(store: &mut impl Store, member: &[u8], old: Option<f64>, given: f64, flags: AddFlags) -> Outcome {
    let unchanged = Outcome::Added { new: false, changed: false, score: None };
    if if old.is_some() { flags.nx } else { flags.xx } {
        return unchanged;
    }
    let score = old.filter(|_| flags.incr).map_or(given, |old| old + given);
    if score.is_nan() {
        return Outcome::Failed(Error::invalid("resulting score is not a number (NaN)"));
    }
    if old.is_some_and(|old| (flags.gt && score <= old) || (flags.lt && score >= old)) {
        return unchanged;
    }
    let changed = old != Some(score);
    if changed {
        put(store, member, Some(score));
    }
    Outcome::Added { new: old.is_none(), changed, score: Some(score) }
}

fn count_below(store: &mut impl Store, score: f64, or_equal: bool) -> Result<u64> {
    if score.is_nan() {
        return Err(Error::invalid("min or max is not a float"));
    }
    Ok(store.count_below(score, or_equal)?.min(len(store)))
}

/// The members before `row`, or also equal to it. Redis cannot rank a name that is not in the set,
/// so ties are searched by halves.
fn position(store: &mut impl Store, row: &Row, or_equal: bool) -> Result<u64> {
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

pub fn window(store: &mut impl Store, window: &Window) -> Result<Rows> {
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

fn rank(store: &mut impl Store, probe: &Probe, reverse: bool) -> Result<Option<Rank>> {
    let Some(score) = probe.score.or_else(|| score(store, &probe.member)) else { return Ok(None) };
    let lower = match probe.score {
        Some(_) => position(store, &Row { score, member: probe.member.clone() }, reverse)?,
        None => store.rank(&probe.member)? + u64::from(reverse),
    };
    Ok(Some(Rank { before: if reverse { len(store).saturating_sub(lower) } else { lower }, score }))
}

pub fn ranks(store: &mut impl Store, probes: &[Probe], reverse: bool) -> Result<Vec<Option<Rank>>> {
    check_ranks(probes.len())?;
    probes.iter().map(|probe| rank(store, probe, reverse)).collect()
}

pub fn cut(store: &mut impl Store, from: &Row, to: &Row) -> Result<u64> {
    let first = position(store, from, false)?;
    let count = position(store, to, true)?.saturating_sub(first);
    if count > 0 {
        store.remove_rows(first, count)?;
        trim_sentinel(store);
    }
    Ok(count)
}

/// Members, with their scores as text.
pub fn scan_entries(
    store: &mut impl Store,
    position: u64,
    count: u64,
    pattern: Option<&[u8]>,
) -> Result<(u64, super::Scanned)> {
    let (position, mut entries) = store.scan(position, count, pattern)?;
    entries.retain(|(member, _)| !is_sentinel(store, member));
    Ok((position, entries))
}

pub fn scan(
    store: &mut impl Store,
    position: u64,
    count: u64,
    pattern: Option<&[u8]>,
) -> Result<(u64, Scanned)> {
    let (position, entries) = scan_entries(store, position, count, pattern)?;
    let rows = entries
        .into_iter()
        .map(|(member, score)| Ok(Row { score: parse(&score).ok_or_else(damaged)?, member }));
    Ok((position, Scanned::Rows(rows.collect::<Result<_>>()?)))
}
