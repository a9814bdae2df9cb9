//! One key of the keyspace.

use bytes::Bytes;
use hotsplit_core::Result;
use hotsplit_core::wire::Row;

/// What opening a key is for, which decides its side effects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// As `Look`, from within a keyspace event. A key that has expired reads as missing, and is not deleted.
    Peek,
    /// To see what it is. That counts as no use of it.
    Look,
    /// Counts as a use for eviction, but as no keyspace hit or miss.
    Use,
    /// For the one look that stands for the caller's read: it has the effects of a plain read.
    Read,
    /// Only in a command that is flagged as a write.
    Write,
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
pub type Entries = Vec<(Bytes, Bytes)>;

/// Every change is replicated as a native command, and fires no keyspace event. Callers check the shape first.
pub trait Store {
    fn shape(&mut self) -> Shape;
    fn size(&mut self) -> u64;
    fn is_changed(&self) -> bool;
    /// Unix time in milliseconds.
    fn expires_at(&mut self) -> Option<i64>;
    fn set_expires_at(&mut self, at: Option<i64>);
    fn delete(&mut self);
    /// Readies this key to be replaced by [`Store::rename`], and returns its name.
    fn vacate(&mut self) -> Vec<u8>;
    /// As `RENAME`, with its events, to a name in the same slot.
    fn rename(&mut self, to: &[u8]) -> Result<()>;

    /// For a part. It turns a short string into its largest encoding, for good.
    fn text(&mut self) -> &[u8];
    /// For a user's own string, which keeps its encoding. It has the effects of one `GET`, on a key that was
    /// opened with [`Access::Look`]. `None` if it is no string.
    fn get(&mut self) -> Result<Option<Bytes>>;
    /// Replies to the running command with a user's string.
    fn reply_text(&mut self) -> Result<()>;
    /// Keeps the expiry.
    fn set_text(&mut self, text: &[u8]);
    /// Overwrites the start of the text.
    fn patch_text(&mut self, start: &[u8]);

    /// Calls `read` if the field exists.
    fn field(&mut self, name: &[u8], read: &mut dyn FnMut(&[u8]));
    fn set_field(&mut self, name: &[u8], value: Option<&[u8]>);

    fn score(&mut self, member: &[u8]) -> Option<f64>;
    fn set_score(&mut self, member: &[u8], score: Option<f64>);
    /// Calls `read` if it is a sorted set.
    fn last_member(&mut self, read: &mut dyn FnMut(&[u8]));
    fn has_score(&mut self, score: f64) -> bool;
    /// How many members come before this one, which must exist.
    fn rank(&mut self, member: &[u8]) -> Result<u64>;
    /// The members with a lower score, or also with this one.
    fn count_below(&mut self, score: f64, or_equal: bool) -> Result<u64>;
    fn rows(&mut self, first: u64, count: u64) -> Result<Vec<Row>>;
    fn remove_rows(&mut self, first: u64, count: u64) -> Result<()>;

    /// As `HSCAN` or `ZSCAN`.
    fn scan(&mut self, position: u64, count: u64, pattern: Option<&[u8]>) -> Result<(u64, Entries)>;
}

impl dyn Store + '_ {
    #[inline]
    pub fn with_field<T>(&mut self, name: &[u8], mut read: impl FnMut(&[u8]) -> T) -> Option<T> {
        let mut result = None;
        self.field(name, &mut |value| result = Some(read(value)));
        result
    }

    #[inline]
    pub fn with_last_member<T>(&mut self, mut read: impl FnMut(&[u8]) -> T) -> Option<T> {
        let mut result = None;
        self.last_member(&mut |member| result = Some(read(member)));
        result
    }
}
