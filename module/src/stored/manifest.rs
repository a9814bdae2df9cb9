//! The hash under a split key's own name, and turning a plain key into one and back.

use std::sync::Arc;

use hotsplit_core::manifest::{Manifest, Part, Version};
use hotsplit_core::wire::{Found, Holding, Refusal};
use hotsplit_core::{Error, ErrorExt, Result};
use serde::{Deserialize, Serialize};

use super::header::Header;
use super::part::{Layout, OpenPart, part_expiry};
use super::{FORMAT, newer_format, parse};
use crate::ports::{Shape, Store};

const FORMAT_FIELD: &[u8] = b"hotsplit:format";
const MANIFEST_FIELD: &[u8] = b"hotsplit:manifest";

/// The JSON in [`MANIFEST_FIELD`]. The names and types of the fields are the stored format.
#[derive(Serialize, Deserialize)]
struct StoredManifest {
    kind: String,
    generation: u64,
    revision: u64,
    epoch: u64,
    parts: Vec<StoredPart>,
    next: Vec<StoredPart>,
    moving: bool,
    retired: Vec<StoredPart>,
    merging: bool,
    deleting: bool,
    seed_units: u64,
    limit: u64,
    replicas: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct StoredPart {
    slot: u16,
    id: u64,
}

/// Converts a manifest from one form to the other. It names every field of both, so a field that is added
/// to messages does not compile until someone has decided how it is stored.
macro_rules! convert {
    ($manifest:expr, $from:ident => $to:ident, $part:ident) => {{
        let $from {
            kind,
            generation,
            revision,
            epoch,
            parts,
            next,
            moving,
            retired,
            merging,
            deleting,
            seed_units,
            limit,
            replicas,
        } = $manifest;
        let [parts, next, retired] = [parts, next, retired]
            .map(|list| list.into_iter().map(|part| $part { slot: part.slot, id: part.id }).collect());
        $to {
            kind,
            generation,
            revision,
            epoch,
            parts,
            next,
            moving,
            retired,
            merging,
            deleting,
            seed_units,
            limit,
            replicas,
        }
    }};
}

/// The key's manifest, if it is a split key.
pub fn read(store: &mut dyn Store) -> Result<Option<Arc<Manifest>>> {
    if store.shape() != Shape::Hash {
        return Ok(None);
    }
    match store.with_field(FORMAT_FIELD, parse::<u8>) {
        None => return Ok(None),
        Some(Some(FORMAT)) => {}
        Some(_) => return Err(newer_format()),
    }
    let manifest = store.with_field(MANIFEST_FIELD, |json| serde_json::from_slice(json).ok()).flatten();
    let manifest = manifest.map(|stored| convert!(stored, StoredManifest => Manifest, Part));
    let damaged = || Error::invalid("the key's manifest is damaged: a plain DEL removes it");
    manifest.filter(Manifest::is_sound).map(|manifest| Some(Arc::new(manifest))).ok_or_else(damaged)
}

pub fn find(store: &mut dyn Store) -> Result<Found> {
    let holding = match (read(store)?, store.shape()) {
        (Some(manifest), _) => Holding::Split(manifest),
        (None, Shape::Missing) => Holding::Missing,
        (None, shape) => Holding::Plain(shape.name().into()),
    };
    Ok(Found { holding, expires_at: store.expires_at() })
}

fn write(store: &mut dyn Store, manifest: &Manifest) -> Result<()> {
    let json = serde_json::to_vec(&convert!(manifest.clone(), Manifest => StoredManifest, StoredPart))
        .map_err(Error::invalid)?;
    store.set_field(FORMAT_FIELD, Some(FORMAT.to_string().as_bytes()));
    store.set_field(MANIFEST_FIELD, Some(&json));
    Ok(())
}

/// The Unix time, in milliseconds, that is `ttl_s` from now.
pub fn expiry(now_ms: i64, ttl_s: i64) -> Result<i64> {
    let at = ttl_s.checked_mul(1000).and_then(|ttl| now_ms.checked_add(ttl)).filter(|&at| at < i64::MAX / 2);
    at.ok_or_else(|| Error::invalid("invalid expire time"))
}

/// Compare and swap. Returns what is there afterwards, or `None` if something other than `from` was there.
pub fn swap(
    store: &mut dyn Store,
    from: Option<Version>,
    to: Option<&Manifest>,
    expires_at: Option<i64>,
) -> Result<Option<Found>> {
    let present = match find(store)?.holding {
        Holding::Missing => None,
        Holding::Split(manifest) => Some(manifest),
        Holding::Plain(_) => return Ok(None),
    };
    if present.as_ref().map(|manifest| manifest.version()) != from {
        return Ok(None);
    }
    match to {
        _ if to == present.as_deref() => {}
        None => store.delete(),
        Some(manifest) if !manifest.is_sound() => return Err(Error::invalid("malformed manifest")),
        Some(manifest) => {
            write(store, manifest)?;
            if expires_at.is_some() {
                store.set_expires_at(expires_at);
            }
        }
    }
    find(store).map(Some)
}

/// Replies as `EXPIRE` or `PERSIST` does.
pub fn expire(store: &mut dyn Store, generation: u64, at: Option<i64>) -> Result<Option<bool>> {
    if read(store)?.is_none_or(|manifest| manifest.generation != generation || manifest.deleting) {
        return Ok(None);
    }
    let is_change = at.is_some() || store.expires_at().is_some();
    store.set_expires_at(at);
    Ok(Some(is_change))
}

/// Makes a plain key the one part of a new split key, in one step, so that no plain write is lost. `home` is
/// the part in the key's own slot. False if the key is not plain.
pub fn adopt(
    layouts: &[&dyn Layout],
    key: &mut dyn Store,
    sub_key: &mut dyn Store,
    home: Part,
    generation: u64,
) -> Result<bool> {
    let Found { holding: Holding::Plain(redis_type), expires_at } = find(key)? else { return Ok(false) };
    let layout =
        layouts.iter().find_map(|layout| layout.takes(key).map(|takes| takes.then_some(layout)).transpose());
    let hint = "only an integer or a sorted set splits; HOTSPLIT.READ spreads the reads of any type";
    let layout = layout
        .unwrap_or_else(|| Err(Error::WrongType(format!("the key is a plain {redis_type}: {hint}"))))?;
    let manifest = Manifest::new(layout.kind(), generation, vec![home]);
    key.rename(&sub_key.vacate())?;
    layout.adopt(sub_key, &Header::new(&manifest, home.id).to_bytes())?;
    sub_key.set_expires_at(part_expiry(expires_at));
    swap(key, None, Some(&manifest), expires_at).map(|_| true)
}

/// The reverse of [`adopt`], for the manifest that `key` holds.
pub fn dissolve(
    layout: &dyn Layout,
    manifest: &Manifest,
    key: &mut dyn Store,
    sub_key: &mut dyn Store,
    home_slot: u16,
) -> Result<Result<(), Refusal>> {
    if !manifest.merging || manifest.all().len() != 1 || manifest.parts[0].slot != home_slot {
        return Err(Error::invalid("the key is not down to its one part"));
    }
    if let Err(refusal) = OpenPart::open(layout, sub_key, manifest, home_slot)? {
        return Ok(Err(refusal));
    }
    let expires_at = key.expires_at();
    layout.dissolve(sub_key)?;
    // While the slot is migrating, Redis refuses a rename unless both keys exist. So it overwrites the manifest.
    if sub_key.shape() == Shape::Missing {
        key.delete();
    } else {
        sub_key.rename(&key.vacate())?;
        key.set_expires_at(expires_at);
    }
    Ok(Ok(()))
}
