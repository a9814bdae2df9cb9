//! The commands. A handler parses, validates, changes and replies, in that order.

mod access;
mod admin;
mod args;
mod board;
mod calls;
mod counts;
mod peer;
mod table;
mod values;

use std::borrow::Cow;

use hotsplit::placement::parse_sub_key;
use hotsplit::wire::MAX_LIST;
use hotsplit::{Error, Result};

use self::args::Args;
use self::table::{Entry, Handler};
pub use self::table::{containers, declarations};
use crate::node::relay;
use crate::server::{Ctx, Flags, Word};

/// A command on a key, and how it came.
pub struct Caller<'a> {
    ctx: &'a Ctx,
    flags: Flags,
    db: usize,
    /// The public command's full name, in lower case.
    command: &'static str,
    /// The key or sub-key, as it was given.
    name: &'a Word,
    key: Cow<'a, [u8]>,
    /// The slot, if the name is a sub-key.
    slot: Option<u16>,
    /// Whether Redis has routed the command by `name`, and checked access to it.
    is_declared: bool,
    /// Whether the command's flags let it write here.
    may_write: bool,
}

impl Caller<'_> {
    /// Whether this command may read the key itself from this node's keyspace.
    fn is_home(&self) -> bool {
        !self.flags.is_replica() && (!self.flags.is_cluster() || (self.is_declared && self.slot.is_none()))
    }

    fn is_home_for(&self, is_write: bool) -> bool {
        self.is_home() && (self.may_write || !is_write)
    }
}

#[inline]
pub fn run(index: usize, ctx: &Ctx, words: &[Word]) {
    if let Err(error) = dispatch(table::entry(index), ctx, words) {
        ctx.reply(&error.into());
    }
}

#[inline]
fn dispatch(entry: Entry, ctx: &Ctx, words: &[Word]) -> Result<()> {
    let mut args = Args::new(words.get(entry.name_words..).unwrap_or_default());
    let (handler, is_checked) = match entry.spec.handler {
        Handler::Keyless(handler) => return handler(ctx, args),
        Handler::Keyed(handler) => (handler, false),
        Handler::Peer(handler) => (handler, true),
    };
    let (flags, db, name) = (ctx.flags(), ctx.db(), args.word()?);
    if flags.is_cluster() && !flags.can_block() {
        return Err(relay::cannot_block());
    }
    if words.len() > MAX_LIST {
        return Err(Error::invalid(format_args!("a hotsplit command can have at most {MAX_LIST} words")));
    }
    if flags.is_cluster() && db != 0 {
        return Err(Error::invalid("in cluster mode, hotsplit works on database 0 only"));
    }
    let (key, slot) =
        parse_sub_key(name).map_or((Cow::Borrowed(&**name), None), |(key, slot)| (key, Some(slot)));
    if matches!(key, Cow::Owned(_)) && parse_sub_key(&key).is_some() {
        return Err(Error::reserved_name());
    }
    let may_write = !entry.is_any && entry.spec.is_write();
    let caller = Caller {
        ctx,
        flags,
        db,
        command: entry.spec.name,
        name,
        key,
        slot,
        is_declared: !entry.is_any,
        may_write,
    };
    if !is_checked && (entry.is_any || slot.is_some()) {
        access::require(&caller, caller.command)?;
    }
    handler(&caller, args)
}
