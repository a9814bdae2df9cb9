//! Moves data between parts, one parcel at a time.
//!
//! The old part takes a batch of names out of its data and into its outbox. Each new part accepts its
//! share once, by the parcel's number. Then the outbox is cleared. Every step is on the replicas
//! before the next, and anyone can repeat any of them.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::session::{Attempt, Session};
use super::stock;
use crate::Error;
use crate::manifest::{Kind, Part};
use crate::net::Net;
use crate::wire::{Cursor, Pack, Parcel, PartReply, Step};

const MAX_REST: Duration = Duration::from_millis(20);

/// Moves everything that the manifest's next parts should hold.
pub async fn carry(session: &Session<'_, impl Net>) -> Attempt<()> {
    let manifest = &session.manifest;
    session.step_every(&manifest.live(), Step::Fence).await?;
    let is_growing = manifest.next.len() > manifest.parts.len();
    let is_shrinking = manifest.next.len() < manifest.parts.len();
    let takers: Vec<Part> =
        manifest.next.iter().filter(|part| is_shrinking || !manifest.parts.contains(part)).copied().collect();
    for &part in &manifest.parts {
        if is_growing || !manifest.next.contains(&part) {
            drain(session, part, &takers).await?;
        }
    }
    if manifest.kind == Kind::Stock {
        stock::evacuate(session).await?;
    }
    Ok(())
}

async fn drain(session: &Session<'_, impl Net>, part: Part, takers: &[Part]) -> Attempt<()> {
    let mut cursor = Cursor::default();
    loop {
        // A parcel is accepted even without memory, so that none is ever stuck. This keeps it to one.
        session.step_every(takers, Step::Room).await?;
        let began = session.net.clock();
        match ship(session, part, Pack::From(cursor.position)).await? {
            Some(next) if cursor.position != 0 && next.process != cursor.process => {
                cursor = Cursor::default()
            }
            Some(Cursor { position: 0, .. }) => return Ok(()),
            Some(next) => cursor = next,
            None => {}
        }
        session.net.progressed();
        // Reads of the whole key need a moment with no parcel under way.
        session.net.pause(session.net.clock().saturating_sub(began).min(MAX_REST)).await?;
    }
}

/// Delivers the part's outbox, or else a new parcel. Returns where its scan stands, if it got further.
pub async fn ship(session: &Session<'_, impl Net>, from: Part, pack: Pack) -> Attempt<Option<Cursor>> {
    let PartReply::Packed(parcel, cursor) = session.step(from, Step::Pack(pack)).await? else {
        return Err(Error::unexpected().into());
    };
    let Some(Parcel { number, entries }) = parcel else { return Ok(cursor) };
    let mut shares: Vec<(Part, Parcel)> = Vec::new();
    for entry in entries {
        let to = session.manifest.target(&entry.0);
        match shares.iter_mut().find(|share| share.0 == to) {
            Some(share) => share.1.entries.push(entry),
            None => shares.push((to, Parcel { number, entries: vec![entry] })),
        }
    }
    let accepts: Vec<_> =
        shares.into_iter().map(|(to, parcel)| session.step(to, Step::Accept { from, parcel })).collect();
    try_join_all(accepts).await?;
    session.step(from, Step::Clear { number }).await?;
    Ok(cursor)
}
