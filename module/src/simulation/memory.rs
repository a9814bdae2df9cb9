//! A [`Store`] in memory, which panics where Redis would refuse.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use hotsplit_core::Result;
use hotsplit_core::kinds::board::Row;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::host::SimHost;
use crate::ports::{Access, Entries, Host, Shape, Store};
use crate::stored::score_text;

/// A server's keys. A copy shares their contents, so it serves as a snapshot, and as a replication message.
pub type Keyspace = BTreeMap<Vec<u8>, Rc<Memory>>;

/// At most one of the three values is not empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    pub text: Bytes,
    fields: BTreeMap<Bytes, Bytes>,
    /// In order.
    pub rows: Vec<Row>,
    pub expires_at: Option<i64>,
}

impl Memory {
    pub fn shape(&self) -> Shape {
        match (self.text.len(), self.fields.len(), self.rows.len()) {
            (0, 0, 0) => Shape::Missing,
            (_, 0, 0) => Shape::String,
            (_, _, 0) => Shape::Hash,
            _ => Shape::SortedSet,
        }
    }
}

pub struct SimKey<'a> {
    host: &'a SimHost,
    name: Vec<u8>,
    access: Access,
    is_changed: bool,
    /// What [`Store::text`] has lent out.
    text: Bytes,
}

impl<'a> SimKey<'a> {
    pub fn new(host: &'a SimHost, name: &[u8], access: Access) -> Self {
        Self { host, name: name.into(), access, is_changed: false, text: Bytes::new() }
    }

    fn value(&self) -> Rc<Memory> {
        self.host.look_up(&self.name, self.access != Access::Peek)
    }

    fn change(&mut self, shape: Shape, change: impl FnOnce(&mut Memory)) {
        let mut value = (*self.value()).clone();
        assert!(self.access == Access::Write && self.host.may_write, "a read has written");
        assert!([shape, Shape::Missing].contains(&value.shape()), "{value:?} is no {}", shape.name());
        change(&mut value);
        self.host.put(&self.name, value);
        self.is_changed = true;
    }
}

#[rustfmt::skip]
impl Store for SimKey<'_> {
    fn shape(&mut self) -> Shape { self.value().shape() }
    fn is_changed(&self) -> bool { self.is_changed }
    fn expires_at(&mut self) -> Option<i64> { self.value().expires_at }
    fn has_score(&mut self, score: f64) -> bool { self.value().rows.iter().any(|row| row.score == score) }

    fn size(&mut self) -> u64 {
        let value = self.value();
        (value.text.len() + value.fields.len() + value.rows.len()) as u64
    }

    fn set_expires_at(&mut self, at: Option<i64>) {
        if self.shape() != Shape::Missing && self.expires_at() != at {
            self.change(self.value().shape(), |key| key.expires_at = at);
        }
    }

    fn delete(&mut self) {
        if self.shape() != Shape::Missing {
            self.change(self.value().shape(), |key| *key = Memory::default());
        }
    }

    fn vacate(&mut self) -> Vec<u8> {
        self.is_changed = true;
        self.name.clone()
    }

    fn rename(&mut self, to: &[u8]) -> Result<()> {
        assert_ne!(self.shape(), Shape::Missing);
        self.host.put(to, (*self.value()).clone());
        self.delete();
        self.host.notify("rename_from", &self.name);
        self.host.notify("rename_to", to);
        Ok(())
    }

    fn text(&mut self) -> &[u8] {
        self.text = self.value().text.clone();
        &self.text
    }

    fn get(&mut self) -> Result<Option<Bytes>> {
        Ok(Some(self.value().text.clone()).filter(|text| !text.is_empty()))
    }

    fn reply_text(&mut self) -> Result<()> {
        self.host.reply_bulk(&self.value().text);
        Ok(())
    }

    fn set_text(&mut self, text: &[u8]) {
        self.change(Shape::String, |key| key.text = text.to_vec().into());
    }

    fn patch_text(&mut self, start: &[u8]) {
        self.change(Shape::String, |key| key.text = [start, &key.text[start.len()..]].concat().into());
    }

    fn field(&mut self, name: &[u8], read: &mut dyn FnMut(&[u8])) {
        self.value().fields.get(name).inspect(|value| read(value));
    }

    fn set_field(&mut self, name: &[u8], value: Option<&[u8]>) {
        self.change(Shape::Hash, |key| {
            key.fields.remove(name);
            key.fields.extend(value.map(|value| (name.to_vec().into(), value.to_vec().into())));
        });
    }

    fn score(&mut self, member: &[u8]) -> Option<f64> {
        self.value().rows.iter().find(|row| row.member == member).map(|row| row.score)
    }

    fn set_score(&mut self, member: &[u8], score: Option<f64>) {
        self.change(Shape::SortedSet, |key| {
            key.rows.retain(|row| row.member != member);
            key.rows.extend(score.map(|score| Row { score, member: member.to_vec().into() }));
            key.rows.sort_by(Row::order);
        });
    }

    fn last_member(&mut self, read: &mut dyn FnMut(&[u8])) {
        self.value().rows.last().inspect(|row| read(&row.member));
    }

    fn rank(&mut self, member: &[u8]) -> Result<u64> {
        Ok(self.value().rows.iter().position(|row| row.member == member).expect("the member is there") as u64)
    }

    fn count_below(&mut self, score: f64, or_equal: bool) -> Result<u64> {
        let is_below = |row: &Row| row.score < score || (or_equal && row.score == score);
        Ok(self.value().rows.partition_point(is_below) as u64)
    }

    fn rows(&mut self, first: u64, count: u64) -> Result<Vec<Row>> {
        Ok(self.value().rows.iter().skip(first as usize).take(count as usize).cloned().collect())
    }

    fn remove_rows(&mut self, first: u64, count: u64) -> Result<()> {
        self.change(Shape::SortedSet, |key| drop(key.rows.drain(first as usize..(first + count) as usize)));
        Ok(())
    }

    /// A position is a hash of a name, which differs from one process to the next. The only patterns are
    /// prefixes, and they apply after the count.
    fn scan(&mut self, position: u64, count: u64, pattern: Option<&[u8]>) -> Result<(u64, Entries)> {
        let prefix = pattern.map_or(&[][..], |pattern| pattern.strip_suffix(b"*").expect("a prefix"));
        let (value, seed) = (self.value(), self.host.service.engine.process);
        let scores = value.rows.iter().map(|row| (row.member.clone(), score_text(row.score).into()));
        let entries = value.fields.clone().into_iter().chain(scores);
        let placed = entries.map(|entry| (xxh3_64_with_seed(&entry.0, seed) >> 32, entry));
        let mut rest = placed.collect::<BTreeMap<_, _>>().split_off(&position).into_iter();
        let page = rest.by_ref().take(count as usize).map(|(_, entry)| entry);
        let found = page.filter(|(name, _)| name.starts_with(prefix)).collect();
        Ok((rest.next().map_or(0, |(position, _)| position), found))
    }
}
