//! Commands on the key itself: `GET`, `SET`, `READ`, `WRITE`, `DEL`, `EXPIRE` and `PERSIST`.

use bytes::Bytes;
use hotsplit::net::Net;
use hotsplit::values;
use hotsplit::wire::{Content, Grant, Query, Reply, Request, Response, Write};
use hotsplit::{Error, Result};

use super::args::{Args, syntax_error};
use super::{Caller, access, loading};
use crate::node::holder::{self, Name, Subject, Topic};
use crate::node::inline::Inline;
use crate::node::{inner, loads, relay, rounds, serve};
use crate::server::{Key, Word};
use crate::stored::{Shape, Store, manifest};

/// The options of `SET` whose reply tells something of the old value.
const READING_OPTIONS: [&str; 5] = ["GET", "IFEQ", "IFNE", "IFDEQ", "IFDNE"];

fn open<'a>(caller: &'a Caller) -> Key<'a> {
    match caller.slot {
        None => Key::declared(caller.ctx, caller.name, false),
        Some(_) => Key::new(caller.ctx, &caller.key, false),
    }
}

/// Replies with what home has just read: now, or when the key's round has ended.
fn reply_at_home(caller: &Caller, reply: Reply) -> Result<()> {
    rounds::may_show(caller.ctx, &caller.key)?;
    rounds::reply_when_settled(caller.ctx, &caller.key, reply, 0);
    Ok(())
}

#[inline]
pub fn get(caller: &Caller, args: Args) -> Result<()> {
    let (ctx, key) = (caller.ctx, &*caller.key);
    let (mut load_ms, mut wants_ticket, mut to_renew) = (None, false, None);
    let max_age = args.read_options(|args| {
        Ok(args.flag("TICKET", &mut wants_ticket)
            || args.option("LOAD", 1..=loads::MAX_TURN_MS, &mut load_ms)?
            || args.option("RENEW", 1..=u64::MAX, &mut to_renew)?)
    })?;
    match (load_ms, to_renew) {
        (Some(load_ms), None) => return loading::get_or_load(caller, max_age, load_ms, wants_ticket),
        (Some(load_ms), Some(ticket)) if !wants_ticket => return loading::renew(caller, ticket, load_ms),
        (_, Some(_)) => return Err(syntax_error()),
        _ if wants_ticket => return Err(syntax_error()),
        _ if !caller.is_home() => {
            return holder::reply(ctx, &Name::new(caller.db, key, Topic::Value, []), max_age, false, || {
                Subject::Leased(Query::Value)
            });
        }
        _ => {}
    }
    if caller.flags.is_cluster() && !rounds::may_show(ctx, key)? {
        return reply_at_home(caller, serve::value(&mut open(caller).untouched()));
    }
    let mut store = open(caller).counted();
    if store.shape() == Shape::String {
        return store.reply_text();
    }
    reply_at_home(caller, serve::value(&mut store))
}

fn borrowed(words: &[Word]) -> impl Iterator<Item = &[u8]> {
    words.iter().map(|word| &**word)
}

fn owned(words: &[Word]) -> Vec<Bytes> {
    words.iter().map(Word::bytes).collect()
}

pub fn read(caller: &Caller, mut args: Args) -> Result<()> {
    let (ctx, key, resp3) = (caller.ctx, &*caller.key, caller.flags.is_resp3());
    let mut max_age = None;
    args.max_age(&mut max_age)?;
    let words = args.rest();
    let name = Name::new(caller.db, key, if resp3 { Topic::Resp3 } else { Topic::Resp2 }, borrowed(words));
    let query = || Query::Read { words: owned(words), resp3 };
    let is_repeatable = access::require_inner_read(caller, name.as_bytes(), borrowed(words))?;
    if caller.is_home() {
        return reply_at_home(caller, serve::read(ctx, &inner::with_key(key, borrowed(words)), resp3)?);
    }
    if is_repeatable {
        return holder::reply(ctx, &name, max_age, resp3, || Subject::Leased(query()));
    }
    let (key, request) =
        (key.to_vec(), Request::Lease { query: query(), holder: None, token: None, max_bytes: 0 });
    relay::defer(ctx, |net| async move {
        match net.insist(&key, &request).await? {
            Response::Grant(Grant { content: Some(Content::Reply(reply)), .. }) => Ok(reply),
            _ => Err(Error::unexpected()),
        }
    })
}

pub fn set(caller: &Caller, args: Args) -> Result<()> {
    let (words, ticket) = match args.rest() {
        [words @ .., keyword, _] if !words.is_empty() && keyword.is("TICKET") => {
            (words, Some(Args::new(&args.rest()[words.len() + 1..]).within("TICKET", 1..=u64::MAX)?))
        }
        words => (words, None),
    };
    apply(caller, Write::Set { words: owned(words), ticket })
}

pub fn write(caller: &Caller, args: Args) -> Result<()> {
    apply(caller, Write::Command { words: owned(args.rest()) })
}

pub fn del(caller: &Caller, _: Args) -> Result<()> {
    apply(caller, Write::Del)
}

pub fn expire(caller: &Caller, mut args: Args) -> Result<()> {
    let ttl_s = args.integer()?;
    manifest::expiry(caller.ctx.unix_ms(), ttl_s)?;
    apply(caller, Write::Expire(Some(ttl_s)))
}

pub fn persist(caller: &Caller, _: Args) -> Result<()> {
    apply(caller, Write::Expire(None))
}

fn is_reading_option(word: &[u8]) -> bool {
    // The server reads an option only up to its first NUL.
    let option = word.split(|&byte| byte == 0).next().unwrap_or_default();
    READING_OPTIONS.iter().any(|reading| option.eq_ignore_ascii_case(reading.as_bytes()))
}

/// What a write needs beyond the permission for its own command.
pub fn check_write(caller: &Caller, write: &Write) -> Result<()> {
    match write {
        Write::Set { words, .. } if words.iter().skip(1).any(|word| is_reading_option(word)) => {
            access::require_words(caller, &[b"SET", &caller.key, b"", b"GET"])
        }
        Write::Command { words } => {
            let whole = inner::with_key(&caller.key, words.iter().map(|word| &**word));
            inner::check(caller.ctx, &whole, true)?;
            access::require_words(caller, &whole)
        }
        _ => Ok(()),
    }
}

fn apply(caller: &Caller, write: Write) -> Result<()> {
    let (ctx, key, resp3) = (caller.ctx, &*caller.key, caller.flags.is_resp3());
    check_write(caller, &write)?;
    if caller.is_home_for(true) {
        let reply = match serve::write(ctx, key, &write, resp3)? {
            Response::Reply(reply) => Some(reply),
            _ if caller.flags.is_cluster() => None,
            _ => {
                let inline = Inline::new(ctx);
                Some(inline.run(values::write(&inline, key, write.clone(), resp3))?)
            }
        };
        if let Some(reply) = reply {
            rounds::reply_when_settled(ctx, key, reply, 0);
            return Ok(());
        }
    }
    let key = key.to_vec();
    relay::defer(ctx, |net| async move { values::write(&net, &key, write, resp3).await })
}
