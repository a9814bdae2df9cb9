//! A leaderboard's part: a sorted set of its members as they are, and one sentinel that holds the header.
//!
//! The sentinel has score +inf and starts with more 0xFF bytes than any member that could tie with
//! it, so it is always last. Ranks from the bottom need no correction, no name is reserved, and a
//! plain sorted set becomes a part without being rewritten.

use bytes::Bytes;
use hotsplit_core::Result;
use hotsplit_core::kinds::board::KIND;

use crate::ports::{Entries, Shape, Store};
use crate::stored::{Header, Layout, OpenPart, damaged, parse, score_text};

const MIN_PADDING: usize = 4;

fn padding(name: &[u8]) -> usize {
    name.iter().take_while(|&&byte| byte == 0xff).count()
}

fn header(sentinel: &[u8]) -> &[u8] {
    &sentinel[padding(sentinel)..]
}

/// Adds a sentinel with at least this much padding, under a name that no member has.
fn insert_sentinel(store: &mut dyn Store, header: &[u8], padding: usize) {
    let mut name = [&vec![0xff; padding.max(MIN_PADDING)], header].concat();
    while store.score(&name).is_some() {
        name.insert(0, 0xff);
    }
    store.set_score(&name, Some(f64::INFINITY));
}

fn add_sentinel(store: &mut dyn Store, header: &[u8]) {
    let last = store.with_last_member(padding).unwrap_or(0);
    insert_sentinel(store, header, last + 1);
}

/// Changes the sentinel's header, its padding, or both.
fn replace_sentinel(store: &mut dyn Store, new_header: Option<&[u8]>, new_padding: Option<usize>) {
    let old = store.with_last_member(<[u8]>::to_vec).unwrap_or_default();
    let (new_header, new_padding) =
        (new_header.unwrap_or(header(&old)), new_padding.unwrap_or(padding(&old)));
    if (new_header, new_padding.max(MIN_PADDING)) != (header(&old), padding(&old)) {
        // In this order the set is never empty, which would delete the key and its expiry.
        insert_sentinel(store, new_header, new_padding);
        store.set_score(&old, None);
    }
}

fn is_sentinel(store: &mut dyn Store, name: &[u8]) -> bool {
    padding(name) >= MIN_PADDING && store.with_last_member(|sentinel| sentinel == name) == Some(true)
}

pub fn len(store: &mut dyn Store) -> u64 {
    store.size().saturating_sub(1)
}

pub fn score(store: &mut dyn Store, member: &[u8]) -> Option<f64> {
    store.score(member).filter(|_| !is_sentinel(store, member))
}

/// Sets a member's score, or removes the member.
pub fn put(store: &mut dyn Store, member: &[u8], score: Option<f64>) {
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
pub fn trim_sentinel(store: &mut dyn Store) {
    if store.with_last_member(padding) > Some(MIN_PADDING) {
        let last = len(store).checked_sub(1).map_or(Ok(Vec::new()), |index| store.rows(index, 1));
        if let Ok(last) = last {
            let tied = last.first().filter(|row| row.score == f64::INFINITY);
            replace_sentinel(store, None, Some(tied.map_or(0, |row| padding(&row.member) + 1)));
        }
    }
}

/// Members, with their scores as text.
pub fn scan_entries(
    store: &mut dyn Store,
    position: u64,
    count: u64,
    pattern: Option<&[u8]>,
) -> Result<(u64, Entries)> {
    let (position, mut entries) = store.scan(position, count, pattern)?;
    entries.retain(|(member, _)| !is_sentinel(store, member));
    Ok((position, entries))
}

pub struct Boards;

impl Layout for Boards {
    fn kind(&self) -> &'static str {
        KIND
    }

    fn read_header(&self, store: &mut dyn Store) -> Result<Option<Header>> {
        store.with_last_member(|last| Header::from_bytes(header(last))).unwrap_or(Ok(None))
    }

    fn write_header(&self, store: &mut dyn Store, header: &[u8]) -> Result<()> {
        replace_sentinel(store, Some(header), None);
        Ok(())
    }

    fn create(&self, store: &mut dyn Store, header: Header, _: u64) {
        add_sentinel(store, &header.to_bytes());
    }

    fn takes(&self, store: &mut dyn Store) -> Result<bool> {
        Ok(store.shape() == Shape::SortedSet)
    }

    fn adopt(&self, store: &mut dyn Store, header: &[u8]) -> Result<()> {
        add_sentinel(store, header);
        Ok(())
    }

    fn dissolve(&self, store: &mut dyn Store) -> Result<()> {
        let sentinel = store.with_last_member(<[u8]>::to_vec).ok_or_else(damaged)?;
        store.set_score(&sentinel, None);
        Ok(())
    }

    fn size(&self, part: &mut OpenPart) -> Result<(i128, u64)> {
        Ok((len(part.store).into(), len(part.store)))
    }

    fn names(&self, part: &mut OpenPart, position: u64, count: u64) -> Result<(u64, Vec<Bytes>)> {
        let (position, members) = scan_entries(part.store, position, count, None)?;
        Ok((position, members.into_iter().map(|(name, _)| name).collect()))
    }

    fn take(&self, part: &mut OpenPart, member: &[u8]) -> Result<Option<Bytes>> {
        Ok(score(part.store, member)
            .inspect(|_| put(part.store, member, None))
            .map(|score| score_text(score).into()))
    }

    fn put(&self, part: &mut OpenPart, member: &[u8], score: &[u8]) -> Result<()> {
        put(
            part.store,
            member,
            Some(parse(score).filter(|score: &f64| !score.is_nan()).ok_or_else(damaged)?),
        );
        Ok(())
    }
}
