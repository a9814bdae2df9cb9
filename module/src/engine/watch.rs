//! Passes a plain `DEL`, `EXPIRE` or `PERSIST` of a split key on to its parts.

use hotsplit_core::placement::parse_sub_key;

use super::ctx::Ctx;
use super::{chores, parts};
use crate::ports::Access;
use crate::state::Chore;
use crate::stored::manifest;

/// Whether the key is a manifest. If so, it is remembered.
fn probe(ctx: &Ctx, db: usize, key: &[u8]) -> bool {
    let manifest = manifest::read(&mut *ctx.open(key, Access::Peek)).unwrap_or_default();
    manifest
        .inspect(|manifest| ctx.engine.manifests.borrow_mut().saw(db, key, Some(manifest), || ctx.now()))
        .is_some()
}

#[inline]
pub fn key_changed(ctx: &Ctx, db: usize, event: &[u8], key: &[u8]) {
    let manifests = &ctx.engine.manifests;
    // A part changes by a plain command on a replica, and when it is evicted or deleted by hand.
    if key.ends_with(b"}")
        && !matches!(event, b"expire" | b"persist" | b"loaded")
        && let Some((whole, _)) = parse_sub_key(key)
        && manifests.borrow_mut().has(db, &whole)
    {
        parts::signal_key(ctx, &whole);
    }
    let follows_set = std::mem::replace(&mut manifests.borrow_mut().was_last_event_set, event == b"set");
    match event {
        // `SET ... EX` fires `set` and then `expire`. That key is a string, so it need not be opened.
        b"expire" if follows_set && !manifests.borrow_mut().has(db, key) => {}
        b"expire" | b"persist" => {
            if probe(ctx, db, key) {
                chores::add(ctx, db, key, Chore::PassOnExpiry);
            }
        }
        b"loaded" => _ = probe(ctx, db, key),
        b"hset" => _ = ctx.flags().is_following() && probe(ctx, db, key),
        // The parts stay, so that renaming it back loses nothing.
        b"rename_from" | b"move_from" => _ = manifests.borrow_mut().forget(db, key),
        _ => {
            let gone = manifests.borrow_mut().forget(db, key);
            if let Some(manifest) = gone {
                chores::add(ctx, db, key, Chore::Sweep(manifest));
            }
            if matches!(event, b"restore" | b"rename_to" | b"move_to") && probe(ctx, db, key) {
                chores::add(ctx, db, key, Chore::PassOnExpiry);
            }
        }
    }
}

/// Hands each change that has been unfinished for too long to the chores.
pub fn sweep(ctx: &Ctx) {
    let overdue = ctx.engine.manifests.borrow_mut().take_overdue(ctx.now());
    overdue.into_iter().for_each(|(db, key)| chores::add(ctx, db, &key, Chore::Tend));
}
