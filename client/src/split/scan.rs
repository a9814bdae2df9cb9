//! A scan over all parts, with the guarantees of `SCAN`.
//!
//! Parts are scanned givers first, so a name that moves meanwhile is met at one end or the other.
//! If the layout or the part's process has changed since the last call, the scan starts over from
//! there: `SCAN` allows repeats, but no gaps.

use bytes::Bytes;

use super::session::{Attempt, Session};
use crate::Error;
use crate::net::Net;
use crate::wire::{Answer, PartOp, PartReply};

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

pub async fn next(
    session: &Session<'_, impl Net>,
    cursor: u64,
    count: u64,
    pattern: &Option<Bytes>,
) -> Attempt<Answer> {
    let (live, epoch) = (session.manifest.live(), session.manifest.epoch);
    let [_, mut index, process, mut position] = split(cursor);
    if cursor != join([epoch, index, process, position]) || index as usize >= live.len() {
        (index, position) = (0, 0);
    }
    let part = live[index as usize];
    for attempt in 0.. {
        let (transit, reply) =
            session.ask(part, PartOp::Scan { position, count, pattern: pattern.clone() }).await?;
        let PartReply::Scanned(next, found) = reply else { break };
        if transit.has_outbox {
            session.await_delivery(&[part], attempt).await?;
        } else if position != 0 && cursor != join([epoch, index, next.process, position]) {
            position = 0;
        } else if next.position != 0 {
            return Ok(Answer::Scanned(join([epoch, index, next.process, next.position]), found));
        } else {
            let is_last = index as usize + 1 == live.len();
            return Ok(Answer::Scanned(if is_last { 0 } else { join([epoch, index + 1, 0, 0]) }, found));
        }
    }
    Err(Error::unexpected().into())
}
