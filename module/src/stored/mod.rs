//! What split keys store, and every change to it. `docs/format.md` describes the bytes.
//!
//! All of it works on a [`Store`], which is one Redis key in the module and a map in the simulation.

mod board;
mod buyer;
mod counter;
mod header;
mod holds;
pub mod manifest;
#[cfg(test)]
mod memory;
mod parcel;
mod part;
#[cfg(test)]
mod simulation;
mod stock;

use bytes::Bytes;
use hotsplit::wire::Row;
use hotsplit::{Error, Result};

pub use self::part::{World, apply};
pub use self::stock::{MAX_UNITS, leased_net};

/// The version of the stored format, of manifests and parts alike.
pub const FORMAT: u8 = 1;

fn newer_format() -> Error {
    Error::invalid(format_args!(
        "the key was stored by a newer hotsplit: this module reads format {FORMAT}, so upgrade it"
    ))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Missing,
    String,
    Hash,
    SortedSet,
    Other(&'static str),
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "none",
            Self::String => "string",
            Self::Hash => "hash",
            Self::SortedSet => "zset",
            Self::Other(name) => name,
        }
    }
}

/// Names, with their field values or their scores as text.
pub type Scanned = Vec<(Bytes, Bytes)>;

/// One key. Every change is replicated as a native command. Callers check the shape first.
pub trait Store {
    fn shape(&mut self) -> Shape;
    fn size(&mut self) -> u64;
    /// Unix time in milliseconds.
    fn expires_at(&mut self) -> Option<i64>;
    fn set_expires_at(&mut self, at: Option<i64>);
    fn delete(&mut self);
    /// Moves the value and its expiry to a key in the same slot, over whatever is there.
    fn move_to(&mut self, other: &mut Self) -> Result<()>;

    /// For a part. It turns a short string into its largest encoding, for good.
    fn text(&mut self) -> &[u8];
    /// For a user's own string, which keeps its encoding.
    fn plain_text(&mut self) -> Result<Bytes> {
        Ok(Bytes::copy_from_slice(self.text()))
    }
    /// Keeps the expiry.
    fn set_text(&mut self, text: &[u8]);
    /// Overwrites the start of the text.
    fn patch_text(&mut self, start: &[u8]);

    fn with_field<T>(&mut self, name: &[u8], read: impl FnOnce(&[u8]) -> T) -> Option<T>;
    fn set_field(&mut self, name: &[u8], value: Option<&[u8]>);

    fn score(&mut self, member: &[u8]) -> Option<f64>;
    fn set_score(&mut self, member: &[u8], score: Option<f64>);
    fn with_last_member<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T>;
    fn has_score(&mut self, score: f64) -> bool;
    /// The members before one that is there.
    fn rank(&mut self, member: &[u8]) -> Result<u64>;
    /// The members with a lower score, or also with this one.
    fn count_below(&mut self, score: f64, or_equal: bool) -> Result<u64>;
    fn rows(&mut self, first: u64, count: u64) -> Result<Vec<Row>>;
    fn remove_rows(&mut self, first: u64, count: u64) -> Result<()>;

    /// As `HSCAN` or `ZSCAN`.
    fn scan(&mut self, position: u64, count: u64, pattern: Option<&[u8]>) -> Result<(u64, Scanned)>;
}

fn damaged() -> Error {
    Error::invalid("the part's data is damaged: delete its sub-key, then run HOTSPLIT.REPAIR")
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(96)).unwrap_or_default()
}

fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| damaged())
}

fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// A score as text that Redis reads back to the same number.
pub fn score_text(score: f64) -> String {
    let whole = score as i64;
    if whole != 0 && whole.unsigned_abs() < 1 << 53 && whole as f64 == score {
        return itoa::Buffer::new().format(whole).into();
    }
    let text = format!("{score:?}");
    text.strip_suffix(".0").map(Into::into).unwrap_or(text)
}
