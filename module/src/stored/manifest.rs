//! The hash under a split key's own name, and turning a plain key into one and back.

use std::sync::Arc;

use hotsplit::manifest::{Kind, Manifest, Part};
use hotsplit::wire::{Found, Holding, Reply, Response};
use hotsplit::{Error, Result};

use super::header::Header;
use super::part::{OpenPart, part_expiry};
use super::{FORMAT, Shape, Store, board, counter, newer_format, parse};

const FORMAT_FIELD: &[u8] = b"hotsplit:format";
const MANIFEST_FIELD: &[u8] = b"hotsplit:manifest";

/// The key's manifest, if it is a split key.
pub fn read(store: &mut impl Store) -> Result<Option<Arc<Manifest>>> {
    if store.shape() != Shape::Hash {
        return Ok(None);
    }
    match store.with_field(FORMAT_FIELD, parse::<u8>) {
        None => return Ok(None),
        Some(Some(FORMAT)) => {}
        Some(_) => return Err(newer_format()),
    }
    let manifest = store.with_field(MANIFEST_FIELD, |json| serde_json::from_slice::<Manifest>(json).ok());
    let damaged = || Error::invalid("the key's manifest is damaged: a plain DEL removes it");
    manifest.flatten().filter(Manifest::is_sound).map(|manifest| Some(Arc::new(manifest))).ok_or_else(damaged)
}

pub fn find(store: &mut impl Store) -> Result<Found> {
    let holding = match (read(store)?, store.shape()) {
        (Some(manifest), _) => Holding::Split(manifest),
        (None, Shape::Missing) => Holding::Missing,
        (None, shape) => Holding::Plain(shape.name().into()),
    };
    Ok(Found { holding, expires_at: store.expires_at() })
}

fn write(store: &mut impl Store, manifest: &Manifest) -> Result<()> {
    let json = serde_json::to_vec(manifest).map_err(Error::invalid)?;
    store.set_field(FORMAT_FIELD, Some(FORMAT.to_string().as_bytes()));
    store.set_field(MANIFEST_FIELD, Some(&json));
    Ok(())
}

/// The Unix time, in milliseconds, that is `ttl_s` from now.
pub fn expiry(now_ms: i64, ttl_s: i64) -> Result<i64> {
    let at = ttl_s.checked_mul(1000).and_then(|ttl| now_ms.checked_add(ttl)).filter(|&at| at < i64::MAX / 2);
    at.ok_or_else(|| Error::invalid("invalid expire time"))
}

/// Compare and swap. A repeat, or one that is late, finds another version and does nothing.
pub fn swap(
    store: &mut impl Store,
    from: Option<(u64, u64)>,
    to: Option<&Manifest>,
    expires_at: Option<i64>,
) -> Result<Response> {
    let present = match find(store)?.holding {
        Holding::Missing => None,
        Holding::Split(manifest) => Some(manifest),
        Holding::Plain(_) => return Ok(Response::Stale),
    };
    if present.as_ref().map(|manifest| manifest.version()) != from {
        return Ok(Response::Stale);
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
    find(store).map(Response::Found)
}

/// Replies as `EXPIRE` or `PERSIST` does.
pub fn expire(store: &mut impl Store, generation: u64, at: Option<i64>) -> Result<Response> {
    if read(store)?.is_none_or(|manifest| manifest.generation != generation || manifest.deleting) {
        return Ok(Response::Stale);
    }
    let is_change = at.is_some() || store.expires_at().is_some();
    store.set_expires_at(at);
    Ok(Response::Reply(Reply::Integer(is_change.into())))
}

/// Makes a plain integer or sorted set the one part of a new split key, in one step, so that no
/// plain write is lost. `home` is the part in the key's own slot.
pub fn adopt<S: Store>(key: &mut S, sub_key: &mut S, home: Part, generation: u64) -> Result<Response> {
    let Found { holding: Holding::Plain(redis_type), expires_at } = find(key)? else {
        return Ok(Response::Stale);
    };
    let count = match key.shape() {
        Shape::SortedSet => None,
        Shape::String => {
            let text = &*key.plain_text()?;
            let count = parse::<i64>(text).filter(|count| count.to_string().as_bytes() == text);
            Some(count.ok_or_else(|| Error::invalid("value is not an integer or out of range"))?)
        }
        _ => {
            let hint = "only an integer or a sorted set splits; HOTSPLIT.READ spreads the reads of any type";
            return Err(Error::WrongType(format!("the key is a plain {redis_type}: {hint}")));
        }
    };
    let manifest = Manifest::new(
        if count.is_some() { Kind::Counter } else { Kind::Leaderboard },
        generation,
        vec![home],
    );
    key.move_to(sub_key)?;
    let header = Header::new(&manifest, home.id).to_bytes();
    match count {
        Some(count) => counter::write(sub_key, count.into(), &header),
        None => board::add_sentinel(sub_key, &header),
    }
    sub_key.set_expires_at(part_expiry(expires_at));
    swap(key, None, Some(&manifest), expires_at)
}

/// The reverse of [`adopt`].
pub fn dissolve<S: Store>(
    key: &mut S,
    sub_key: &mut S,
    version: (u64, u64),
    home_slot: u16,
) -> Result<Response> {
    let Found { holding: Holding::Split(manifest), expires_at } = find(key)? else {
        return Ok(Response::Stale);
    };
    if manifest.version() != version {
        return Ok(Response::Stale);
    }
    if manifest.kind == Kind::Stock
        || !manifest.merging
        || manifest.all().len() != 1
        || manifest.parts[0].slot != home_slot
    {
        return Err(Error::invalid("the key is not down to its one part"));
    }
    if let Err(refusal) = OpenPart::open(sub_key, &manifest, home_slot)? {
        return Ok(refusal);
    }
    if manifest.kind == Kind::Counter {
        let total = hotsplit::manifest::narrow_total(counter::value(sub_key)?)?;
        sub_key.set_text(total.to_string().as_bytes());
    } else {
        board::remove_sentinel(sub_key);
    }
    // While the slot is migrating, Redis refuses a rename unless both keys exist. So it overwrites the manifest.
    if sub_key.shape() == Shape::Missing {
        key.delete();
    } else {
        sub_key.move_to(key)?;
        key.set_expires_at(expires_at);
    }
    Ok(Response::Done)
}
