//! No wider access: through a sub-key, `ANY` or `PEER`, a user can do only what their ACL allows on the
//! key itself. However it comes, a write also needs the permission for its Redis namesake.

use foldhash::HashMap;
use hotsplit::{Error, Result};

use super::Caller;
use super::table::{self, Spec};
use crate::node::inner;
use crate::node::settings::PEER_USER;
use crate::server::{Ctx, Locked, Phrase, User};

/// A longer key or inner command is not kept for the next caller.
const MAX_KEPT_BYTES: usize = 1024;

/// What is asked about one public command. It is kept, so that a pipeline on one key builds it once.
struct Questions {
    command: Phrase,
    namesake: Option<Phrase>,
}

/// By the address of each command's entry in the table.
static QUESTIONS: Locked<HashMap<usize, Questions>> = Locked::new();

impl Questions {
    #[cold]
    fn new(ctx: &Ctx, spec: &Spec) -> Self {
        // Redis 8 denies a command that has the wrong number of words.
        let filled = |name: &str, words| {
            Phrase::new([name.as_bytes()].into_iter().chain(std::iter::repeat(&b"0"[..])).take(words))
        };
        // No ACL can allow a command that the server has renamed.
        let namesake = spec.namesake().filter(|(name, _)| ctx.key_positions(&[name.as_bytes()]).is_some());
        Self {
            command: filled(spec.name, spec.least_words()),
            namesake: namesake.map(|(name, words)| filled(name, words)),
        }
    }
}

#[inline]
fn user<'a>(caller: &Caller<'a>) -> Result<&'a User> {
    caller.user().ok_or_else(|| {
        Error::NoPerm("the caller has no user, so its access to the key cannot be checked".into())
    })
}

#[inline]
fn ask(caller: &Caller, phrase: &mut Phrase) -> Result<()> {
    if user(caller)?.may_run(phrase, caller.db) {
        return Ok(());
    }
    Err(Error::NoPerm(format!(
        "this user has no permissions to run the '{}' command on this key",
        phrase.command().to_ascii_lowercase().escape_ascii()
    )))
}

/// The user must be allowed this public command, and its namesake, on the key itself.
#[inline]
pub fn require_spec(caller: &Caller, spec: &'static Spec, has_server_checked: bool) -> Result<()> {
    // Another module's call has no user, and the server lets it run the namesake too.
    if has_server_checked && (!spec.is_write() || caller.user().is_none()) {
        return Ok(());
    }
    let mut all = QUESTIONS.borrow(caller.ctx);
    let Questions { command, namesake } =
        all.entry(std::ptr::from_ref(spec).addr()).or_insert_with(|| Questions::new(caller.ctx, spec));
    let ask_of_key = |phrase: &mut Phrase| {
        phrase.set_key(&caller.key);
        let verdict = ask(caller, phrase);
        if caller.key.len() > MAX_KEPT_BYTES {
            phrase.set_key(b"");
        }
        verdict
    };
    if !has_server_checked {
        ask_of_key(command)?;
    }
    namesake.as_mut().map_or(Ok(()), ask_of_key)
}

/// As [`require_spec`], for a message that does what the public command of this name does.
pub fn require(caller: &Caller, command: &str) -> Result<()> {
    require_spec(caller, table::named(command).ok_or_else(not_a_node)?, false)
}

/// The user must be allowed this whole command, whose name is known to be a command's.
pub fn require_words(caller: &Caller, words: &[&[u8]]) -> Result<()> {
    ask(caller, &mut Phrase::new(words.iter().copied()))
}

#[derive(Default)]
struct InnerRead {
    name: Vec<u8>,
    phrase: Phrase,
    is_repeatable: bool,
}

/// The last inner read that was well formed, so that a pipeline of them is parsed once.
static LAST_INNER_READ: Locked<InnerRead> = Locked::new();

/// The inner read must be one that `READ` takes, and the user must be allowed it. `name` stands for
/// the key and the words. Returns whether a copy may answer it.
#[inline]
pub fn require_inner_read<'a>(
    caller: &'a Caller,
    name: &[u8],
    words: impl Iterator<Item = &'a [u8]>,
) -> Result<bool> {
    {
        let mut last = LAST_INNER_READ.borrow(caller.ctx);
        if last.name == name {
            return ask(caller, &mut last.phrase).map(|()| last.is_repeatable);
        }
    }
    let whole = inner::with_key(&caller.key, words);
    let is_repeatable = inner::check(caller.ctx, &whole, false)?.is_repeatable;
    let mut phrase = Phrase::new(whole);
    ask(caller, &mut phrase)?;
    if name.len() <= MAX_KEPT_BYTES {
        *LAST_INNER_READ.borrow(caller.ctx) = InnerRead { name: name.into(), phrase, is_repeatable };
    }
    Ok(is_repeatable)
}

#[derive(PartialEq, Eq)]
pub enum Standing {
    /// The user that `hotsplit.peer-user` names. It is trusted as a node.
    Peer,
    /// The default user, while no peer user is set. It may be a node, within its own ACL.
    Default,
    Other,
}

pub fn standing(ctx: &Ctx) -> Standing {
    standing_of(ctx, ctx.user(ctx.flags()).as_ref())
}

pub fn standing_of(ctx: &Ctx, user: Option<&User>) -> Standing {
    let Some(user) = user else { return Standing::Other };
    PEER_USER.with(ctx, |peer| match (peer, user.name()) {
        (b"" | b"default", b"default") => Standing::Default,
        (peer, name) if peer == name && !peer.is_empty() => Standing::Peer,
        _ => Standing::Other,
    })
}

pub fn not_a_node() -> Error {
    Error::NoPerm("only nodes may send this, signed in as hotsplit.peer-user".into())
}
