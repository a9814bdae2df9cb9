use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, ErrorExt, Result};

/// A Redis reply, with every distinction that RESP2 and RESP3 make.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Null,
    NullArray,
    Integer(i64),
    Double(f64),
    Bool(bool),
    Simple(Bytes),
    Error(String),
    Bulk(Bytes),
    BigNumber(Bytes),
    Verbatim([u8; 3], Bytes),
    Array(#[serde(deserialize_with = "nested")] Vec<Reply>),
    Set(#[serde(deserialize_with = "nested")] Vec<Reply>),
    /// Keys and values in turn.
    Map(#[serde(deserialize_with = "nested")] Vec<Reply>),
}

const MAX_DEPTH: u8 = 32;

/// Bounds the recursion, so that no message can overflow the stack.
fn nested<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Reply>, D::Error> {
    thread_local!(static DEPTH: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });
    let depth = DEPTH.get();
    if depth == MAX_DEPTH {
        return Err(serde::de::Error::custom("nested too deeply"));
    }
    DEPTH.set(depth + 1);
    let items = Vec::deserialize(input);
    DEPTH.set(depth);
    items
}

impl Reply {
    pub fn word(word: &'static str) -> Self {
        Self::Simple(Bytes::from_static(word.as_bytes()))
    }

    pub fn text(text: impl ToString) -> Self {
        Self::Bulk(text.to_string().into())
    }

    pub fn number(number: impl TryInto<i64>) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }

    pub fn map(fields: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        Self::Map(fields.into_iter().flat_map(|(name, value)| [Self::text(name), value]).collect())
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Simple(bytes)
                | Self::Bulk(bytes)
                | Self::BigNumber(bytes)
                | Self::Verbatim(_, bytes) => bytes.len(),
                Self::Error(text) => text.len(),
                Self::Array(items) | Self::Set(items) | Self::Map(items) => {
                    items.iter().map(Self::bytes).sum()
                }
                _ => 0,
            }
    }

    /// Turns an error reply into an error.
    pub fn into_result(self) -> Result<Self> {
        if let Self::Error(line) = &self { Err(parse_error(line)) } else { Ok(self) }
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::Error(error.to_string())
    }
}

fn parse_error(line: &str) -> Error {
    let (code, detail) = line.split_once(' ').unwrap_or((line, ""));
    Error::from_reply(code, detail)
}

/// An error within a message. It travels as the line that an error reply would have, so a new sort of
/// error needs no change here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Fault(pub Error);

impl From<String> for Fault {
    fn from(line: String) -> Self {
        Self(parse_error(&line))
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        fault.0.to_string()
    }
}
