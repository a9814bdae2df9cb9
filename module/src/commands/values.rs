//! Commands on the key itself: `GET`, `SET`, `READ`, `WRITE`, `DEL`, `EXPIRE` and `PERSIST`.

use bytes::Bytes;
use hotsplit_core::wire::{Change, Lease, ReadQuery, Reply, Terms, ValueQuery, Write, Written};
use hotsplit_core::{Error, ErrorExt, Result, split};

use super::args::{Args, syntax_error};
use super::caller::Caller;
use super::route::{Purpose, Route, onward, route};
use super::{access, loading};
use crate::engine::holder::{self, CopyName, Subject, Topic};
use crate::engine::inline::Inline;
use crate::engine::jobs::{self, IfAlone};
use crate::engine::serve::{self, Serve};
use crate::engine::{cluster, inner, rounds};
use crate::ports::{Access, Shape};
use crate::state::MAX_TURN_MS;
use crate::stored::manifest;

/// Replies with what home has just read: now, or when the key's round has ended.
fn reply_at_home(caller: &Caller, reply: Reply) -> Result<()> {
    rounds::may_show(caller.ctx, caller.key)?;
    rounds::reply_when_settled(caller.ctx, caller.key, reply, 0);
    Ok(())
}

#[inline]
pub fn get(caller: &Caller, args: Args) -> Result<()> {
    let &Caller { ctx, key, .. } = caller;
    let (mut load_ms, mut wants_ticket, mut to_renew) = (None, false, None);
    let max_age = args.read_options(|args| {
        Ok(args.flag("TICKET", &mut wants_ticket)
            || args.option("LOAD", 1..=MAX_TURN_MS, &mut load_ms)?
            || args.option("RENEW", 1..=u64::MAX, &mut to_renew)?)
    })?;
    match (load_ms, to_renew, wants_ticket) {
        (None, None, false) => {}
        (Some(load_ms), None, _) => return loading::get_or_load(caller, max_age, load_ms, wants_ticket),
        (Some(load_ms), Some(ticket), false) => return loading::renew(caller, ticket, load_ms),
        _ => return Err(syntax_error()),
    }
    if let Route::Copy = route(caller, Purpose::Read { may_copy: true })? {
        let name = CopyName::new(caller.db, key, Topic::Value, &[]);
        return holder::reply(ctx, &name, max_age, false, &|| Subject::leased(ValueQuery));
    }
    if caller.flags.is_cluster && !rounds::may_show(ctx, key)? {
        return reply_at_home(caller, serve::value(&mut *ctx.open(key, Access::Look)));
    }
    let mut store = ctx.open(key, Access::Read);
    if store.shape() == Shape::String {
        return store.reply_text();
    }
    reply_at_home(caller, serve::value(&mut *store))
}

fn owned(words: &[&[u8]]) -> Vec<Bytes> {
    words.iter().map(|word| Bytes::copy_from_slice(word)).collect()
}

pub fn read(caller: &Caller, mut args: Args) -> Result<()> {
    let (ctx, key, resp3) = (caller.ctx, caller.key, caller.flags.is_resp3);
    let mut max_age = None;
    args.max_age(&mut max_age)?;
    let words = args.rest();
    let name =
        CopyName::new(caller.db, key, if resp3 { Topic::ReadInResp3 } else { Topic::ReadInResp2 }, words);
    let query = || ReadQuery { words: owned(words), resp3 };
    let may_copy = access::require_inner_read(caller, name.as_bytes(), words)?;
    match route(caller, Purpose::Read { may_copy })? {
        Route::Here(_) | Route::Part(..) => {
            reply_at_home(caller, serve::read(ctx, &inner::with_key(key, words), resp3)?)
        }
        Route::Copy => holder::reply(ctx, &name, max_age, resp3, &|| Subject::leased(query())),
        Route::Relay(_) => {
            let request = Lease(Terms::default(), query());
            jobs::defer(ctx, &cluster::view(ctx), key, IfAlone::Finish, |relay, key| async move {
                relay.network.net(None).ask(&key, &request).await?.content.ok_or_else(Error::malformed)
            })
        }
    }
}

pub fn set(caller: &Caller, args: Args) -> Result<()> {
    let (words, ticket) = match args.rest() {
        [words @ .., keyword, ticket] if !words.is_empty() && keyword.eq_ignore_ascii_case(b"TICKET") => {
            (words, Some(Args::new(&[ticket]).within("TICKET", 1..=u64::MAX)?))
        }
        words => (words, None),
    };
    apply(caller, Change::Set { words: owned(words), ticket })
}

pub fn write(caller: &Caller, args: Args) -> Result<()> {
    apply(caller, Change::Command { words: owned(args.rest()) })
}

pub fn del(caller: &Caller, _: Args) -> Result<()> {
    apply(caller, Change::Del)
}

pub fn expire(caller: &Caller, mut args: Args) -> Result<()> {
    let ttl_s = args.integer()?;
    manifest::expiry(caller.ctx.unix_ms(), ttl_s)?;
    apply(caller, Change::Expire(Some(ttl_s)))
}

pub fn persist(caller: &Caller, _: Args) -> Result<()> {
    apply(caller, Change::Expire(None))
}

fn apply(caller: &Caller, change: Change) -> Result<()> {
    access::require_change(caller, &change)?;
    let (ctx, key, write) = (caller.ctx, caller.key, Write { change, resp3: caller.flags.is_resp3 });
    let mut route = route(caller, Purpose::Write)?;
    let reply = loop {
        route = match route {
            Route::Here(None) => match write.serve(ctx, key)?.reply.ok_or_else(Error::bug)? {
                Written::Done(reply) => break reply,
                Written::Split(manifest) => onward(caller, Some(manifest.0)),
            },
            Route::Here(Some(_)) => {
                let inline = Inline::new(ctx);
                break inline.run(ctx, key, split::write(&inline, key, &write))?.0;
            }
            Route::Relay(_) | Route::Part(..) | Route::Copy => {
                return jobs::defer(
                    ctx,
                    &cluster::view(ctx),
                    key,
                    IfAlone::Finish,
                    |relay, key| async move { split::write(&*relay.network.net(None), &key, &write).await },
                );
            }
        };
    };
    rounds::reply_when_settled(ctx, key, reply, 0);
    Ok(())
}
