//! The commands. A handler parses, validates, changes and replies, in that order.

mod access;
mod admin;
mod args;
mod board;
mod calls;
mod check;
mod counts;
mod help;
mod loading;
mod peer;
mod table;
mod values;

use std::borrow::Cow;
use std::cell::OnceCell;

use hotsplit::placement::parse_sub_key;
use hotsplit::wire::MAX_LIST;
use hotsplit::{Error, Result};

use self::args::Args;
use self::table::{Entry, Handler};
pub use self::table::{containers, declarations};
use crate::node::{relay, takeovers};
use crate::server::{Ctx, Flags, User, Word};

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
    /// Looked up once, if at all.
    user: &'a OnceCell<Option<User>>,
}

impl<'a> Caller<'a> {
    #[inline]
    fn user(&self) -> Option<&'a User> {
        self.user.get_or_init(|| self.ctx.user(self.flags)).as_ref()
    }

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
    if let Err(error) =
        table::entry(index).ok_or_else(Error::bug).and_then(|entry| dispatch(entry, ctx, words))
    {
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
    if !entry.is_any {
        takeovers::check(ctx, name)?;
    }
    let may_write = !entry.is_any && entry.spec.is_write();
    let user = OnceCell::new();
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
        user: &user,
    };
    if !is_checked {
        access::require_spec(&caller, entry.spec, !entry.is_any && slot.is_none())?;
    }
    handler(&caller, args)
}
