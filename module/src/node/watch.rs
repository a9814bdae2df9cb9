//! The manifests that this node is home to, so that it can pass a plain `DEL`, `EXPIRE` or `PERSIST`
//! on to the parts. The event for a deletion comes when the manifest can no longer be read.

use std::sync::Arc;

use hotsplit::manifest::Manifest;
use hotsplit::placement::parse_sub_key;

use super::chores::{self, Chore};
use super::{ByKey, parts, serve};
use crate::lease::Micros;
use crate::server::{Ctx, Event, Locked, now};
use crate::stored;

/// A change that takes longer than this may have lost its author.
const USUAL_CHANGE: Micros = 500_000;

#[derive(Default)]
struct Watch {
    manifests: ByKey<Arc<Manifest>>,
    /// Those with work left, and since when.
    unfinished: ByKey<Micros>,
    was_last_event_set: bool,
}

static WATCH: Locked<Watch> = Locked::new();

/// Records what was just read from, or written to, `key`.
pub fn saw(ctx: &Ctx, key: &[u8], manifest: Option<&Arc<Manifest>>) {
    let (mut watch, db) = (WATCH.borrow(ctx), ctx.db());
    match manifest {
        Some(manifest) if watch.manifests.db(db).get(key) != Some(manifest) => {
            _ = watch.manifests.db(db).insert(key.to_vec(), manifest.clone())
        }
        _ => {}
    }
    if manifest.is_some_and(|manifest| manifest.has_work()) {
        watch.unfinished.db(db).entry(key.to_vec()).or_insert_with(now);
    } else {
        watch.unfinished.take(db, key);
    }
}

pub fn forget(ctx: &Ctx, db: usize, key: &[u8]) -> Option<Arc<Manifest>> {
    WATCH.borrow(ctx).manifests.take(db, key)
}

/// Whether the key is a manifest.
fn probe(ctx: &Ctx, key: &[u8]) -> bool {
    let manifest = stored::manifest::read(&mut serve::look(ctx, key).unexpiring()).unwrap_or_default();
    manifest.inspect(|manifest| saw(ctx, key, Some(manifest))).is_some()
}

#[inline]
pub fn key_changed(ctx: &Ctx, db: usize, event: &[u8], key: &[u8]) {
    // A part changes by a plain command on a replica, and when it is evicted or deleted by hand.
    if key.ends_with(b"}")
        && !matches!(event, b"expire" | b"persist" | b"loaded")
        && let Some((whole, _)) = parse_sub_key(key)
        && WATCH.borrow(ctx).manifests.db(db).contains_key(&*whole)
    {
        parts::signal_key(ctx, &whole);
    }
    let follows_set = std::mem::replace(&mut WATCH.borrow(ctx).was_last_event_set, event == b"set");
    match event {
        // The expiry of `SET ... EX`, unless the key is known: so the commonest case costs no lookup.
        b"expire" if follows_set && !WATCH.borrow(ctx).manifests.db(db).contains_key(key) => {}
        b"expire" | b"persist" => {
            if probe(ctx, key) {
                chores::add(ctx, db, key, Chore::PassOnExpiry);
            }
        }
        b"loaded" => _ = probe(ctx, key),
        b"hset" => _ = ctx.flags().is_following() && probe(ctx, key),
        // The parts stay, so that renaming it back loses nothing.
        b"rename_from" | b"move_from" => _ = forget(ctx, db, key),
        _ => {
            if let Some(manifest) = forget(ctx, db, key) {
                chores::add(ctx, db, key, Chore::Sweep(manifest));
            }
            if matches!(event, b"restore" | b"rename_to" | b"move_to") && probe(ctx, key) {
                chores::add(ctx, db, key, Chore::PassOnExpiry);
            }
        }
    }
}

/// Hands each change that has been unfinished for too long to the chores.
pub fn sweep(ctx: &Ctx) {
    let (mut overdue, now) = (Vec::new(), now());
    WATCH.borrow(ctx).unfinished.retain(|db, key, since| {
        let is_overdue = now - *since > USUAL_CHANGE;
        overdue.extend(is_overdue.then(|| (db, key.to_vec())));
        !is_overdue
    });
    overdue.into_iter().for_each(|(db, key)| chores::add(ctx, db, &key, Chore::Tend));
}

pub fn forget_where(ctx: &Ctx, is_gone: impl Fn(&[u8]) -> bool) {
    WATCH.borrow(ctx).manifests.retain(|_, key, _| !is_gone(key));
}

/// A flush deletes no parts elsewhere: it is how a restore or a full resync begins.
pub fn follow(ctx: &Ctx, event: &Event) {
    let mut watch = WATCH.borrow(ctx);
    watch.manifests.follow(event);
    watch.unfinished.follow(event);
}

pub fn count(ctx: &Ctx) -> usize {
    WATCH.borrow(ctx).manifests.count()
}
