//! Runs a request on this node's keyspace. The caller has checked access, and holds back the reply to
//! a write until its round has ended.

use std::sync::Arc;

use hotsplit::manifest::{Manifest, Part};
use hotsplit::placement::{self, parse_sub_key, sub_key};
use hotsplit::wire::{
    self, BellAddress, Class, Content, Found, Grant, Holding, PartOp, Query, Reply, Request, Response, Token,
    View, Write,
};
use hotsplit::{Error, Result};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{holder, inner, loads, parts, rounds, watch};
use crate::server::{Ctx, Key};
use crate::stored::{self, Shape, Store, manifest};

pub struct Served {
    pub response: Response,
    /// The reply must wait until this many replicas have the change.
    pub replicas: u32,
}

impl From<Response> for Served {
    fn from(response: Response) -> Self {
        Self { response, replicas: 0 }
    }
}

fn split(found: &Found) -> Option<&Arc<Manifest>> {
    if let Holding::Split(manifest) = &found.holding { Some(manifest) } else { None }
}

pub fn find(ctx: &Ctx, key: &[u8], store: &mut Key) -> Result<Found> {
    manifest::find(store).inspect(|found| watch::saw(ctx, key, split(found)))
}

/// The value of a key that is no string.
fn non_string(store: &mut Key) -> Reply {
    match manifest::read(store) {
        Ok(None) if store.shape() == Shape::Missing => Reply::Null,
        Ok(Some(manifest)) if manifest.deleting => Reply::Null,
        Ok(Some(manifest)) => manifest.kind.wrong_type().into(),
        Ok(None) => {
            Error::WrongType(format!("the key is a {}: HOTSPLIT.READ reads any type", store.shape().name()))
                .into()
        }
        Err(error) => error.into(),
    }
}

/// For a key that is opened as [`look`] does it.
pub fn value(store: &mut Key) -> Reply {
    match store.get() {
        Ok(Some(text)) => Reply::Bulk(text),
        Ok(None) => non_string(store),
        Err(error) => error.into(),
    }
}

/// Opens a key to see what it is, which counts as no use of it.
pub fn look<'a>(ctx: &'a Ctx, key: &[u8]) -> Key<'a> {
    Key::new(ctx, key, false).untouched()
}

/// Runs a checked inner read.
pub fn read(ctx: &Ctx, words: &[&[u8]], resp3: bool) -> Result<Reply> {
    let manifest = manifest::read(&mut look(ctx, words[1]))?;
    Ok(manifest.map_or_else(|| ctx.read(words, resp3), |manifest| manifest.kind.wrong_type().into()))
}

pub fn serve(ctx: &Ctx, name: &[u8], request: &Request) -> Result<Served> {
    let is_for_part = matches!(request, Request::Part(..) | Request::Lease { query: Query::Net(_), .. });
    let sub_key = parse_sub_key(name);
    if is_for_part != sub_key.is_some() {
        return Err(Error::reserved_name());
    }
    let open = || look(ctx, name);
    let shown = |response| Ok(if rounds::may_show(ctx, name)? { response } else { Response::NotYet });
    let response = match (request, &sub_key) {
        (Request::Part(view, op), Some((key, slot))) => {
            return match manifest_for(ctx, key, view, op)? {
                Ok(manifest) => parts::serve(
                    ctx,
                    &mut Key::new(ctx, name, request.class() != Class::Read),
                    parts::Place { sub_key: name, key, slot: *slot },
                    &manifest,
                    op,
                ),
                Err(refusal) => Ok(refusal.into()),
            };
        }
        (Request::Lease { query, holder, token, max_bytes }, _) => {
            lease(ctx, name, query, holder.as_deref(), *token, *max_bytes)
        }
        (Request::Find, _) => shown(Response::Found(find(ctx, name, &mut open())?)),
        (Request::Describe, _) => {
            let mut store = open();
            Ok(Response::Described {
                found: find(ctx, name, &mut store)?,
                size: store.size(),
                holders: rounds::holders(ctx, name),
            })
        }
        (&Request::Turn { load_ms }, _) => value_or_turn(ctx, name, load_ms, None),
        (&Request::Watch { load_ms, bell }, _) => value_or_turn(ctx, name, load_ms, Some(bell)),
        (&Request::Renew { ticket, load_ms }, _) => {
            Ok(Response::Reply(Reply::Integer(loads::renew(ctx, name, ticket, load_ms).into())))
        }
        (&Request::Pass { ticket }, _) => {
            loads::pass(ctx, name, ticket, None);
            Ok(Response::Done)
        }
        (&Request::GiveUp { ticket, ending }, _) => {
            loads::pass(ctx, name, ticket, Some(ending));
            Ok(Response::Done)
        }
        (Request::Write { write, resp3 }, _) => self::write(ctx, name, write, *resp3),
        _ => return change_manifest(ctx, name, request),
    };
    response.map(Served::from)
}

fn value_or_turn(ctx: &Ctx, key: &[u8], load_ms: u64, bell: Option<BellAddress>) -> Result<Response> {
    let value = value(&mut look(ctx, key));
    match value {
        _ if !rounds::may_show(ctx, key)? => Ok(Response::NotYet),
        Reply::Null => loads::take_turn(ctx, key, load_ms, bell),
        value => Ok(Response::Reply(value)),
    }
}

/// The manifest that a part's caller goes by, or the refusal to send.
fn manifest_for(ctx: &Ctx, key: &[u8], view: &View, op: &PartOp) -> Result<Result<Arc<Manifest>, Response>> {
    let holding = match view {
        View::Given(manifest) if manifest.is_sound() => return Ok(Ok(manifest.clone())),
        View::Leased(_) if !matches!(op, PartOp::Step(_)) && ctx.flags().is_cluster() => {
            holder::holding(ctx, key)
        }
        View::Leased(_) if !matches!(op, PartOp::Step(_)) => {
            Some(find(ctx, key, &mut Key::new(ctx, key, false))?.holding)
        }
        _ => return Err(Error::malformed()),
    };
    Ok(match holding {
        Some(Holding::Split(manifest))
            if *view == View::Leased(manifest.version()) && manifest.is_usable() =>
        {
            Ok(manifest)
        }
        Some(_) => Err(Response::Stale),
        None => Err(Response::NotYet),
    })
}

/// If it is lost, the holder asks again. If it is repeated or late, home waits at worst for a lease
/// that nobody uses. If it reaches a former primary, Redis redirects it, or writes are paused there
/// and it gets no lease.
fn lease(
    ctx: &Ctx,
    name: &[u8],
    query: &Query,
    holder: Option<&str>,
    token: Option<Token>,
    max_bytes: u64,
) -> Result<Response> {
    let mut store = look(ctx, name);
    // Opening the key comes first, since it may expire the key and so open a round.
    let mut expires_at = store.expires_at();
    if !rounds::may_show(ctx, name)? {
        return Ok(Response::NotYet);
    }
    let content = match query {
        Query::Value => Content::Reply(value(&mut store)),
        Query::Manifest => {
            let found = find(ctx, name, &mut store)?;
            // Calls on the parts go by this lease, so it is all the use that a manifest gets.
            if split(&found).is_some() {
                Key::new(ctx, name, false).shape();
            }
            Content::Found(found)
        }
        Query::Net(manifest) => {
            let slot = placement::slot(name);
            let (net, next_deadline) =
                stored::leased_net(&mut store, manifest, slot, ctx.unix_ms())?.unwrap_or((i64::MAX, Some(0)));
            expires_at = expires_at.into_iter().chain(next_deadline).min();
            Content::Net(net)
        }
        Query::Read { words, resp3 } => {
            drop(store);
            let words = inner::with_key(name, words.iter().map(|word| &**word));
            inner::check(ctx, &words, false)?;
            Content::Reply(read(ctx, &words, *resp3)?)
        }
    };
    let life_us = expires_at.map(|at| {
        u64::try_from(at.saturating_sub(ctx.unix_ms()).saturating_sub(1)).unwrap_or(0).saturating_mul(1000)
    });
    let is_small = !matches!(&content, Content::Reply(reply) if reply.bytes() as u64 > max_bytes);
    let seed = token.map_or_else(rand::random, |token| token.seed);
    let hash = match &content {
        _ if !is_small => 0,
        Content::Reply(Reply::Bulk(value)) => xxh3_128_with_seed(value, seed),
        content => xxh3_128_with_seed(&wire::encode(content), !seed),
    };
    let is_unchanged = is_small && token == Some(Token { seed, hash });
    if rounds::is_open(ctx, name) {
        return Ok(Response::NotYet);
    }
    let lease_us = holder
        .filter(|_| is_small && life_us != Some(0))
        .map_or(0, |holder| rounds::grant(ctx, name, holder, life_us));
    Ok(Response::Grant(Grant {
        content: (!is_unchanged).then_some(content),
        token: Token { seed, hash },
        lease_us,
        life_us,
    }))
}

/// A write to the key itself. A delete or an expiry of a split key is answered with its manifest.
pub fn write(ctx: &Ctx, key: &[u8], write: &Write, resp3: bool) -> Result<Response> {
    let seconds;
    let words = match write {
        Write::Set { ticket: Some(ticket), .. } if !loads::is_good(ctx, key, *ticket) => {
            return Ok(Response::Reply(Reply::Null));
        }
        Write::Set { words, .. } => {
            [b"SET", key].into_iter().chain(words.iter().map(|word| &**word)).collect()
        }
        Write::Command { words } => {
            let words = inner::with_key(key, words.iter().map(|word| &**word));
            inner::check(ctx, &words, true).map(|_| words)?
        }
        Write::Del => vec![b"DEL", key],
        Write::Expire(None) => vec![b"PERSIST", key],
        Write::Expire(Some(ttl_s)) => {
            seconds = ttl_s.to_string();
            vec![b"EXPIRE", key, seconds.as_bytes()]
        }
    };
    let manifest = manifest::read(&mut look(ctx, key))?;
    if let Some(manifest) = manifest {
        watch::saw(ctx, key, Some(&manifest));
        match write {
            Write::Del | Write::Expire(_) => {
                return Ok(Response::Found(Found { holding: Holding::Split(manifest), expires_at: None }));
            }
            _ if !manifest.deleting => return Err(manifest.kind.wrong_type()),
            // It is gone already. The event for this leads to its parts.
            _ => drop(ctx.write(&[b"DEL", key], false)),
        }
    }
    let reply = ctx.write(&words, resp3);
    if matches!(words[0].to_ascii_uppercase().as_slice(), b"DEL" | b"UNLINK") {
        // Deleting a missing key fires no event, yet a load that is under way must not undo it.
        loads::cancel(ctx, ctx.db(), key);
    }
    rounds::written(ctx, key);
    Ok(Response::Reply(reply))
}

fn change_manifest(ctx: &Ctx, key: &[u8], request: &Request) -> Result<Served> {
    let mut store = Key::new(ctx, key, true);
    let before = manifest::read(&mut store)?;
    let home_slot = placement::slot(key);
    let home_part = || Key::new(ctx, &sub_key(key, home_slot), true);
    let expiry = |ttl_s: &Option<i64>| ttl_s.map(|ttl_s| manifest::expiry(ctx.unix_ms(), ttl_s)).transpose();
    let response = match request {
        Request::Swap { from, to, ttl_s } => manifest::swap(&mut store, *from, to.as_deref(), expiry(ttl_s)?),
        Request::Expire { generation, ttl_s } => manifest::expire(&mut store, *generation, expiry(ttl_s)?),
        Request::Adopt => manifest::adopt(
            &mut store,
            &mut home_part(),
            Part { slot: home_slot, id: rand::random_range(1..=u64::MAX) },
            rand::random(),
        ),
        Request::Dissolve(version) => manifest::dissolve(&mut store, &mut home_part(), *version, home_slot),
        _ => Err(Error::malformed()),
    }?;
    if store.is_changed() {
        watch::forget(ctx, ctx.db(), key);
        loads::cancel(ctx, ctx.db(), key);
        rounds::written(ctx, key);
    }
    let after = find(ctx, key, &mut store)?;
    let replicas =
        parts::replicas_for_step(ctx, split(&after).or(before.as_ref()).map(|manifest| &**manifest));
    Ok(Served {
        replicas: if matches!(response, Response::Stale | Response::Lost) { 0 } else { replicas },
        response,
    })
}
