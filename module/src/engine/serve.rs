//! Serves peer messages, and among them those for a key's home. The caller holds back the reply to a write
//! until its round has ended.

use hotsplit_core::manifest::Part;
use hotsplit_core::placement::{self, parse_sub_key, sub_key};
use hotsplit_core::split::wrong_type;
use hotsplit_core::wire::{
    self, Adopt, Change, Describe, Described, Dissolve, Expire, Find, Found, Frame, Record, Refusal, Reply,
    Request, Swap, Write, Written,
};
use hotsplit_core::{Error, ErrorExt, Result, kinds};

use super::ctx::{Ctx, Endpoint, Incoming, Needs, Served};
use super::{inner, rounds};
use crate::ports::{Access, Shape, Store};
use crate::stored::manifest;

pub const ENDPOINTS: &[Endpoint] = &[
    at_home::<Find>(),
    at_home::<Describe>(),
    at_home::<Write>(),
    at_home::<Swap>(),
    at_home::<Expire>(),
    at_home::<Adopt>(),
    at_home::<Dissolve>(),
];

/// Serves the request of this name.
pub fn message(ctx: &Ctx, request: &str, incoming: &Incoming) -> Result<Served<Frame>> {
    let endpoint =
        ctx.engine.endpoints.get(&(incoming.basis.is_some(), request)).ok_or_else(unknown_request)?;
    (endpoint.serve)(ctx, incoming)
}

/// The sender is newer than this node, and nothing has happened.
pub fn unknown_request() -> Error {
    Error::TryAgain("this node's hotsplit does not know the request: it needs a newer version".into())
}

/// How home serves a request.
pub trait Serve: Request {
    const IS_FOR_SUB_KEY: bool = false;

    fn needs(&self) -> Needs<'_>;

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<Self::Reply>>;
}

pub const fn at_home<R: Serve>() -> Endpoint {
    let serve = |ctx: &Ctx, incoming: &Incoming| {
        let request: R = wire::decode_body(incoming.body)?;
        (incoming.admit)(request.effect(), request.needs())?;
        if parse_sub_key(incoming.name).is_some() != R::IS_FOR_SUB_KEY {
            return Err(Error::reserved_name());
        }
        Ok(request.serve(ctx, incoming.name)?.and_then(|reply| Some(Frame::of::<R>(reply))))
    };
    Endpoint { is_for_part: false, name: R::NAME, serve }
}

/// Reads what is at the key, and remembers a manifest, so that its deletion can be passed on.
pub fn find(ctx: &Ctx, key: &[u8], store: &mut dyn Store) -> Result<Found> {
    let found = manifest::find(store)?;
    ctx.engine.manifests.borrow_mut().saw(ctx.db(), key, found.holding.manifest(), || ctx.now());
    Ok(found)
}

/// The reply to `GET`, for a key that is opened with [`Access::Look`].
pub fn value(store: &mut dyn Store) -> Reply {
    let mut read = || match store.get()? {
        Some(text) => Ok(Reply::Bulk(text)),
        None => match (manifest::read(store)?, store.shape()) {
            (None, Shape::Missing) => Ok(Reply::Null),
            (Some(manifest), _) if manifest.deleting => Ok(Reply::Null),
            (Some(manifest), _) => Err(wrong_type(kinds::ALL, &manifest.kind)),
            (None, shape) => {
                Err(Error::WrongType(format!("the key is a {}: HOTSPLIT.READ reads any type", shape.name())))
            }
        },
    };
    read().unwrap_or_else(Reply::from)
}

/// Runs a checked inner read.
pub fn read(ctx: &Ctx, words: &[&[u8]], resp3: bool) -> Result<Reply> {
    let manifest = manifest::read(&mut *ctx.open(words[1], Access::Look))?;
    Ok(manifest
        .map_or_else(|| ctx.read(words, resp3), |manifest| wrong_type(kinds::ALL, &manifest.kind).into()))
}

impl Serve for Find {
    /// Redis has checked the key, and this shows no more than its kind and placement.
    fn needs(&self) -> Needs<'_> {
        Needs::Nothing
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<Found>> {
        let found = find(ctx, key, &mut *ctx.open(key, Access::Look))?;
        Ok(if rounds::may_show(ctx, key)? { Served::now(found) } else { Served::NOT_YET })
    }
}

impl Serve for Describe {
    fn needs(&self) -> Needs<'_> {
        Needs::Node(&["hotsplit.info"])
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<Described>> {
        let mut store = ctx.open(key, Access::Look);
        let (found, size) = (find(ctx, key, &mut *store)?, store.size());
        let holders = ctx.engine.home.borrow().holders(key, ctx.now()).map(ToString::to_string).collect();
        Ok(Served::now(Described { found, size, holders }))
    }
}

/// It is never resent. If its reply is lost, its caller is told that it may have happened.
impl Serve for Write {
    fn needs(&self) -> Needs<'_> {
        Needs::NodeWriting(&self.change)
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<Written>> {
        let seconds;
        let words = match &self.change {
            &Change::Set { ticket: Some(ticket), .. }
                if !ctx.engine.loads.borrow_mut().is_good(ctx.db(), key, ticket) =>
            {
                return Ok(Served::now(Written::Done(Reply::Null)));
            }
            Change::Set { words, .. } => {
                [b"SET", key].into_iter().chain(words.iter().map(|word| &**word)).collect()
            }
            Change::Command { words } => {
                let words = inner::with_key(key, words);
                inner::check(ctx, &words, true).map(|_| words)?
            }
            Change::Del => vec![b"DEL", key],
            Change::Expire(None) => vec![b"PERSIST", key],
            Change::Expire(Some(ttl_s)) => {
                seconds = ttl_s.to_string();
                vec![b"EXPIRE", key, seconds.as_bytes()]
            }
        };
        let manifest = manifest::read(&mut *ctx.open(key, Access::Look))?;
        if let Some(manifest) = manifest {
            ctx.engine.manifests.borrow_mut().saw(ctx.db(), key, Some(&manifest), || ctx.now());
            match self.change {
                Change::Del | Change::Expire(_) => return Ok(Served::now(Written::Split(Record(manifest)))),
                _ if !manifest.deleting => return Err(wrong_type(kinds::ALL, &manifest.kind)),
                // The key counts as deleted, and only its parts are left. Removing the manifest fires an
                // event, which queues a chore for those.
                _ => drop(ctx.write(&[b"DEL", key], false)),
            }
        }
        let reply = ctx.write(&words, self.resp3);
        if words[0].eq_ignore_ascii_case(b"DEL") || words[0].eq_ignore_ascii_case(b"UNLINK") {
            // Deleting a missing key fires no event, yet a load that is under way must not undo it.
            ctx.engine.loads.borrow_mut().cancel(ctx.db(), key);
        }
        rounds::written(ctx, key);
        Ok(Served::now(Written::Done(reply)))
    }
}

/// Runs a step on a manifest. Unless `is_refusal` says so of its reply, that waits for the replicas.
fn change_manifest<T>(
    ctx: &Ctx,
    key: &[u8],
    change: impl FnOnce(&mut dyn Store) -> Result<T>,
    is_refusal: fn(&T) -> bool,
) -> Result<Served<T>> {
    let mut store = ctx.open(key, Access::Write);
    let before = manifest::read(&mut *store)?;
    let reply = change(&mut *store)?;
    if store.is_changed() {
        ctx.engine.manifests.borrow_mut().forget(ctx.db(), key);
        ctx.engine.loads.borrow_mut().cancel(ctx.db(), key);
        rounds::written(ctx, key);
    }
    let after = find(ctx, key, &mut *store)?;
    let manifest = after.holding.manifest().or(before.as_ref());
    let replicas = if is_refusal(&reply) {
        0
    } else {
        rounds::replicas_for_step(ctx, manifest.map(|manifest| &**manifest))
    };
    Ok(Served { reply: Some(reply), replicas })
}

fn expiry(ctx: &Ctx, ttl_s: Option<i64>) -> Result<Option<i64>> {
    ttl_s.map(|ttl_s| manifest::expiry(ctx.unix_ms(), ttl_s)).transpose()
}

/// A repeat, or one that is late, finds another version and does nothing.
impl Serve for Swap {
    fn needs(&self) -> Needs<'_> {
        Needs::STEP
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<Option<Found>>> {
        let (to, expires_at) = (self.to.as_ref().map(|to| &*to.0), expiry(ctx, self.ttl_s)?);
        change_manifest(ctx, key, |store| manifest::swap(store, self.from, to, expires_at), Option::is_none)
    }
}

/// It is never resent, and leaves a later key of the same name alone.
impl Serve for Expire {
    fn needs(&self) -> Needs<'_> {
        Needs::STEP
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<Option<bool>>> {
        let at = expiry(ctx, self.ttl_s)?;
        change_manifest(ctx, key, |store| manifest::expire(store, self.generation, at), Option::is_none)
    }
}

/// A repeat finds a split key, and does nothing.
impl Serve for Adopt {
    fn needs(&self) -> Needs<'_> {
        Needs::Node(&["hotsplit.split"])
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<()>> {
        let home = Part { slot: placement::slot(key), id: ctx.random().max(1) };
        let adopt = |store: &mut dyn Store| {
            let mut part = ctx.open(&sub_key(key, home.slot), Access::Write);
            manifest::adopt(&ctx.engine.layouts, store, &mut *part, home, ctx.random())
        };
        Ok(change_manifest(ctx, key, adopt, |was_plain| !was_plain)?.and_then(|_| Some(())))
    }
}

/// A repeat, or one that is late, finds another version and does nothing.
impl Serve for Dissolve {
    fn needs(&self) -> Needs<'_> {
        Needs::STEP
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<Result<(), Refusal>>> {
        let dissolve = |store: &mut dyn Store| {
            let Some(manifest) = manifest::read(store)?.filter(|manifest| manifest.version() == self.0)
            else {
                return Ok(Err(Refusal::Stale));
            };
            // Or the rename's event would queue the part's deletion. If a failover then took back the rename,
            // that would destroy all the key's data.
            ctx.engine.manifests.borrow_mut().forget(ctx.db(), key);
            let slot = placement::slot(key);
            let mut part = ctx.open(&sub_key(key, slot), Access::Write);
            manifest::dissolve(ctx.engine.layout(&manifest)?, &manifest, store, &mut *part, slot)
        };
        change_manifest(ctx, key, dissolve, Result::is_err)
    }
}
