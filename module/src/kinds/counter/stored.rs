//! A counter's part: a string of its share, as text of a fixed width, and then the header.

use bytes::Bytes;
use hotsplit_core::kinds::counter::{KIND, add_within_share};
use hotsplit_core::split::narrow_total;
use hotsplit_core::{Error, ErrorExt, Result};

use crate::ports::{Shape, Store};
use crate::stored::{Header, Layout, OpenPart, damaged, parse};

const WIDTH: usize = 32;

fn padded(value: i128) -> [u8; WIDTH] {
    let mut buffer = itoa::Buffer::new();
    let digits = match i64::try_from(value) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(value.clamp(-(1 << 100), 1 << 100)),
    };
    let mut text = [b' '; WIDTH];
    text[..digits.len()].copy_from_slice(digits.as_bytes());
    text
}

pub fn header(store: &mut dyn Store) -> Option<&[u8]> {
    store.text().get(WIDTH..)
}

pub fn value(store: &mut dyn Store) -> Result<i128> {
    store
        .text()
        .get(..WIDTH)
        .and_then(|text| {
            let digits = text.split(|&byte| byte == b' ').next()?;
            parse::<i64>(digits).map(i128::from).or_else(|| parse(digits))
        })
        .ok_or_else(damaged)
}

fn write(store: &mut dyn Store, value: i128, header: &[u8]) {
    store.set_text(&[&padded(value), header].concat());
}

fn set(store: &mut dyn Store, value: i128) {
    store.patch_text(&padded(value));
}

pub fn add(store: &mut dyn Store, by: i64, parts: usize) -> Result<()> {
    add_within_share(value(store)?, by, parts).map(|new| set(store, new))
}

/// The value of a user's plain string, if Redis would take it for an integer.
fn plain_integer(store: &mut dyn Store) -> Result<i64> {
    let text = store.get()?.unwrap_or_default();
    let count = parse::<i64>(&text).filter(|count| count.to_string() == text);
    count.ok_or_else(|| Error::invalid("value is not an integer or out of range"))
}

pub struct Counters;

impl Layout for Counters {
    fn kind(&self) -> &'static str {
        KIND
    }

    fn read_header(&self, store: &mut dyn Store) -> Result<Option<Header>> {
        header(store).map_or(Ok(None), Header::from_bytes)
    }

    fn write_header(&self, store: &mut dyn Store, header: &[u8]) -> Result<()> {
        value(store).map(|value| write(store, value, header))
    }

    fn create(&self, store: &mut dyn Store, header: Header, _: u64) {
        write(store, 0, &header.to_bytes());
    }

    fn takes(&self, store: &mut dyn Store) -> Result<bool> {
        if store.shape() == Shape::String { plain_integer(store).map(|_| true) } else { Ok(false) }
    }

    fn adopt(&self, store: &mut dyn Store, header: &[u8]) -> Result<()> {
        let count = parse(store.text()).ok_or_else(damaged)?;
        write(store, count, header);
        Ok(())
    }

    fn dissolve(&self, store: &mut dyn Store) -> Result<()> {
        narrow_total(value(store)?).map(|total| store.set_text(total.to_string().as_bytes()))
    }

    fn size(&self, part: &mut OpenPart) -> Result<(i128, u64)> {
        Ok((value(part.store)?, 0))
    }

    /// The share of a part that retires travels as one name, which is the part's id.
    fn names(&self, part: &mut OpenPart, _: u64, _: u64) -> Result<(u64, Vec<Bytes>)> {
        let is_leaving = !part.manifest.next.contains(&part.me);
        Ok((0, is_leaving.then(|| part.me.id.to_string().into()).into_iter().collect()))
    }

    fn take(&self, part: &mut OpenPart, _: &[u8]) -> Result<Option<Bytes>> {
        let share = value(part.store)?;
        set(part.store, 0);
        Ok((share != 0).then(|| share.to_string().into()))
    }

    fn put(&self, part: &mut OpenPart, _: &[u8], share: &[u8]) -> Result<()> {
        let sum = value(part.store)?.saturating_add(parse(share).ok_or_else(damaged)?);
        set(part.store, sum);
        Ok(())
    }
}
