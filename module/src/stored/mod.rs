//! The stored format, and what parts of every kind have in common. `docs/format.md` describes the bytes.
//!
//! No type that is stored is also sent, so a change to a message cannot change a file.

mod header;
pub mod manifest;
pub mod parcel;
mod part;

use hotsplit_core::{Error, ErrorExt, Result};

pub use self::header::{Flow, Header};
pub use self::part::{Layout, OpenPart, create, delete, part_expiry};

/// The version of the stored format, of manifests and parts alike.
pub const FORMAT: u8 = 1;

fn newer_format() -> Error {
    Error::invalid(format_args!(
        "the key was stored by a newer hotsplit: this module reads format {FORMAT}, so upgrade it"
    ))
}

pub fn damaged() -> Error {
    Error::invalid("the part's data is damaged: delete its sub-key, then run HOTSPLIT.REPAIR")
}

pub fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(96)).unwrap_or_default()
}

pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| damaged())
}

pub fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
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
