//! A [`Store`] in memory, which panics where Redis would refuse.

use std::collections::BTreeMap;

use bytes::Bytes;
use hotsplit::Result;
use hotsplit::wire::Row;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Scanned, Shape, Store, score_text};

/// At most one of the three values is not empty.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    text: Vec<u8>,
    fields: BTreeMap<Bytes, Bytes>,
    /// In order.
    rows: Vec<Row>,
    expires_at: Option<i64>,
    /// Decides the order of a scan, which differs from one server process to the next.
    pub scan_seed: u64,
    pub is_changed: bool,
}

impl Memory {
    fn change(&mut self, shape: Shape, change: impl FnOnce(&mut Self)) {
        assert!([shape, Shape::Missing].contains(&self.shape()), "{self:?} is no {}", shape.name());
        change(self);
        self.is_changed = true;
        if self.shape() == Shape::Missing {
            self.expires_at = None;
        }
    }
}

impl Store for Memory {
    fn shape(&mut self) -> Shape {
        match (self.text.len(), self.fields.len(), self.rows.len()) {
            (0, 0, 0) => Shape::Missing,
            (_, 0, 0) => Shape::String,
            (_, _, 0) => Shape::Hash,
            _ => Shape::SortedSet,
        }
    }

    fn size(&mut self) -> u64 {
        (self.text.len() + self.fields.len() + self.rows.len()) as u64
    }

    fn expires_at(&mut self) -> Option<i64> {
        self.expires_at
    }

    fn set_expires_at(&mut self, at: Option<i64>) {
        let shape = self.shape();
        self.change(shape, |key| key.expires_at = at);
    }

    fn delete(&mut self) {
        *self = Self { is_changed: true, ..Self::default() };
    }

    fn move_to(&mut self, other: &mut Self) -> Result<()> {
        assert_ne!(self.shape(), Shape::Missing);
        *other = Self { is_changed: true, ..self.clone() };
        self.delete();
        Ok(())
    }

    fn text(&mut self) -> &[u8] {
        &self.text
    }

    fn set_text(&mut self, text: &[u8]) {
        self.change(Shape::String, |key| key.text = text.to_vec());
    }

    fn patch_text(&mut self, start: &[u8]) {
        self.change(Shape::String, |key| key.text[..start.len()].copy_from_slice(start));
    }

    fn with_field<T>(&mut self, name: &[u8], read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.fields.get(name).map(|value| read(value))
    }

    fn set_field(&mut self, name: &[u8], value: Option<&[u8]>) {
        self.change(Shape::Hash, |key| {
            key.fields.remove(name);
            key.fields.extend(value.map(|value| (name.to_vec().into(), value.to_vec().into())));
        });
    }

    fn score(&mut self, member: &[u8]) -> Option<f64> {
        self.rows.iter().find(|row| row.member == member).map(|row| row.score)
    }

    fn set_score(&mut self, member: &[u8], score: Option<f64>) {
        self.change(Shape::SortedSet, |key| {
            key.rows.retain(|row| row.member != member);
            key.rows.extend(score.map(|score| Row { score, member: member.to_vec().into() }));
            key.rows.sort_by(Row::order);
        });
    }

    fn with_last_member<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.rows.last().map(|row| read(&row.member))
    }

    fn has_score(&mut self, score: f64) -> bool {
        self.rows.iter().any(|row| row.score == score)
    }

    fn rank(&mut self, member: &[u8]) -> Result<u64> {
        Ok(self.rows.iter().position(|row| row.member == member).expect("the member is there") as u64)
    }

    fn count_below(&mut self, score: f64, or_equal: bool) -> Result<u64> {
        Ok(self.rows.partition_point(|row| row.score < score || (or_equal && row.score == score)) as u64)
    }

    fn rows(&mut self, first: u64, count: u64) -> Result<Vec<Row>> {
        Ok(self.rows.iter().skip(first as usize).take(count as usize).cloned().collect())
    }

    fn remove_rows(&mut self, first: u64, count: u64) -> Result<()> {
        self.change(Shape::SortedSet, |key| drop(key.rows.drain(first as usize..(first + count) as usize)));
        Ok(())
    }

    /// A position is a hash of a name. The only patterns are prefixes, and they apply after the count.
    fn scan(&mut self, position: u64, count: u64, pattern: Option<&[u8]>) -> Result<(u64, Scanned)> {
        let prefix = pattern.map_or(&[][..], |pattern| pattern.strip_suffix(b"*").expect("a prefix"));
        let scores = self.rows.iter().map(|row| (row.member.clone(), score_text(row.score).into()));
        let entries = self.fields.clone().into_iter().chain(scores);
        let placed = entries.map(|entry| (xxh3_64_with_seed(&entry.0, self.scan_seed), entry));
        let mut rest = placed.collect::<BTreeMap<_, _>>().split_off(&position).into_iter();
        let page = rest.by_ref().take(count as usize).map(|(_, entry)| entry);
        let found = page.filter(|(name, _)| name.starts_with(prefix)).collect();
        Ok((rest.next().map_or(0, |(position, _)| position), found))
    }
}
