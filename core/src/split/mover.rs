//! Moves data between parts, one parcel at a time.
//!
//! The old part takes a batch of names out of its data and into its outbox. Each new part accepts its
//! share once, by the parcel's number. Then the outbox is cleared. Every step is on the replicas
//! before the next, and anyone can repeat any of them.

use std::time::Duration;

use super::attempt::Attempt;
use super::session::Session;
use crate::manifest::Part;
use crate::wire::{CheckRoom, Cursor, EnterEpoch, Pack};

const MAX_REST: Duration = Duration::from_millis(20);

/// Moves everything that the manifest's next parts should hold.
pub async fn carry(session: &Session<'_>) -> Attempt<()> {
    let manifest = &session.manifest;
    session.tell_all(&manifest.live(), EnterEpoch).await?;
    let is_growing = manifest.next.len() > manifest.parts.len();
    let is_shrinking = manifest.next.len() < manifest.parts.len();
    let takers: Vec<Part> =
        manifest.next.iter().filter(|part| is_shrinking || !manifest.parts.contains(part)).copied().collect();
    for &part in &manifest.parts {
        if is_growing || !manifest.next.contains(&part) {
            drain(session, part, &takers).await?;
        }
    }
    session.kind()?.end_move(session.net, session.key, manifest.clone()).await
}

async fn drain(session: &Session<'_>, part: Part, takers: &[Part]) -> Attempt<()> {
    let mut cursor = Cursor::default();
    loop {
        // A node accepts a parcel even when it is out of memory, or the parcel would be stuck on its way. So
        // the takers are asked first, and a full one gets at most one parcel too many.
        session.tell_all(takers, CheckRoom).await?;
        let began = session.net.clock();
        match session.ship(part, Pack::From(cursor.position)).await? {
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
