//! A counter's part: a string of its share, as text of a fixed width, and then the header.

use hotsplit::Result;
use hotsplit::manifest::add_within_share;

use super::{Store, damaged, parse};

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

pub fn header(store: &mut impl Store) -> Option<&[u8]> {
    store.text().get(WIDTH..)
}

pub fn value(store: &mut impl Store) -> Result<i128> {
    store
        .text()
        .get(..WIDTH)
        .and_then(|text| {
            let digits = text.split(|&byte| byte == b' ').next()?;
            parse::<i64>(digits).map(i128::from).or_else(|| parse(digits))
        })
        .ok_or_else(damaged)
}

pub fn write(store: &mut impl Store, value: i128, header: &[u8]) {
    store.set_text(&[&padded(value), header].concat());
}

pub fn set(store: &mut impl Store, value: i128) {
    store.patch_text(&padded(value));
}

pub fn add(store: &mut impl Store, by: i64, parts: usize) -> Result<()> {
    add_within_share(value(store)?, by, parts).map(|new| set(store, new))
}
