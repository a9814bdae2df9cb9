//! A scan over all parts, with the guarantees of `SCAN`.
//!
//! Parts are scanned givers first, so a name that moves meanwhile is met at one end or the other.
//! If the layout or the part's process has changed since the last call, the scan starts over from
//! there: `SCAN` allows repeats, but no gaps.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::call::{Call, OnParts};
use super::session::Session;
use crate::Result;
use crate::wire::{Cursor, Data, Effect, Origin, PartOp, Request};

const MAX_COUNT: u64 = 100_000;
/// The widths, in bits, of a cursor's fields: epoch, part, process and position.
const WIDTHS: [u32; 4] = [10, 11, 9, 33];

fn join(fields: [u64; 4]) -> u64 {
    WIDTHS.iter().zip(fields).fold(0, |cursor, (width, field)| cursor << width | field & ((1 << width) - 1))
}

fn split(mut cursor: u64) -> [u64; 4] {
    let mut fields = [0; 4];
    for (field, width) in fields.iter_mut().zip(WIDTHS).rev() {
        *field = cursor & ((1 << width) - 1);
        cursor >>= width;
    }
    fields
}

/// What a scan lists.
pub trait Scannable: Data {
    const NAME: &'static str;
    const KIND: &'static str;
    const COMMAND: &'static str;
}

/// One batch of a scan. The reply has the next cursor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan<T> {
    pub cursor: u64,
    pub count: u64,
    pub pattern: Option<Bytes>,
    of: std::marker::PhantomData<T>,
}

/// The same of one part. Its cursor is a position in that part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanPart<T>(pub Scan<T>);

impl<T> ScanPart<T> {
    /// The count to scan with, which bounds how long the part holds its server.
    pub fn count(&self) -> u64 {
        self.0.count.clamp(1, MAX_COUNT)
    }
}

impl<T> Scan<T> {
    pub const DEFAULT_COUNT: u64 = 10;

    pub fn new(cursor: u64, count: u64, pattern: Option<Bytes>) -> Self {
        Self { cursor, count, pattern, of: std::marker::PhantomData }
    }
}

impl<T: Scannable> Request for Scan<T> {
    const NAME: &'static str = T::NAME;
    type Reply = (u64, Vec<T>);

    fn effect(&self) -> Effect {
        Effect::READ
    }
}

impl<T: Scannable> Request for ScanPart<T> {
    const NAME: &'static str = T::NAME;
    type Reply = (Cursor, Vec<T>);

    fn effect(&self) -> Effect {
        Effect::READ
    }
}

impl<T: Scannable> PartOp for ScanPart<T> {
    const KIND: Option<&'static str> = Some(T::KIND);
    const SENDER: Origin = Origin::Caller(T::COMMAND);
}

impl<T: Scannable> Call for Scan<T> {
    fn command(&self) -> &'static str {
        T::COMMAND
    }

    fn kind(&self) -> Option<&str> {
        Some(T::KIND)
    }
}

impl<T: Scannable> OnParts for Scan<T> {
    fn if_missing(&self) -> Result<Self::Reply> {
        Ok((0, Vec::new()))
    }

    async fn attempt(&self, session: &Session<'_>) -> Attempt<Self::Reply> {
        let (live, epoch, cursor) = (session.manifest.live(), session.manifest.epoch, self.cursor);
        let [_, mut index, process, mut position] = split(cursor);
        if cursor != join([epoch, index, process, position]) || index as usize >= live.len() {
            (index, position) = (0, 0);
        }
        let (part, mut attempt) = (live[index as usize], 0);
        loop {
            let op = ScanPart(Self { cursor: position, ..self.clone() });
            let (transit, (next, found)) = session.exchange(part, op).await?;
            if transit.has_outbox {
                session.await_delivery(&[part], attempt).await?;
            } else if position != 0 && cursor != join([epoch, index, next.process, position]) {
                position = 0;
            } else if next.position != 0 {
                return Ok((join([epoch, index, next.process, next.position]), found));
            } else {
                let is_last = index as usize + 1 == live.len();
                return Ok((if is_last { 0 } else { join([epoch, index + 1, 0, 0]) }, found));
            }
            attempt += 1;
        }
    }
}
