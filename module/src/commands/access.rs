//! No wider access: through a sub-key, `ANY` or `PEER`, a user can do only what their ACL allows on the key itself.

use hotsplit::{Error, Result};

use super::Caller;
use crate::node::events::loop_turn;
use crate::node::settings::PEER_USER;
use crate::server::{Ctx, Locked};

/// The last check that passed, so that a pipeline pays for one.
///
/// It counts only within one turn of the event loop. An ACL change made in that turn has not been
/// acknowledged yet, so no one can tell that this check came after it.
#[derive(Default)]
pub struct Memo {
    turn: u64,
    user: Vec<u8>,
    command: &'static str,
    subject: Vec<u8>,
    verdict: bool,
}

static LAST_COMMAND: Locked<Memo> = Locked::new();
pub static LAST_INNER_READ: Locked<Memo> = Locked::new();

fn no_user() -> Error {
    Error::NoPerm("the caller has no user, so its access to the key cannot be checked".into())
}

/// Runs `check`, unless it has just passed for this user, command and `subject`. Returns what it found out.
#[inline]
pub fn once(
    caller: &Caller,
    memo: &Locked<Memo>,
    command: &'static str,
    subject: &[u8],
    check: impl FnOnce() -> Result<bool>,
) -> Result<bool> {
    let user = caller.ctx.user(caller.flags).ok_or_else(no_user)?;
    {
        let last = memo.borrow(caller.ctx);
        if last.turn == loop_turn()
            && std::ptr::eq(last.command, command)
            && last.subject == subject
            && last.user == user.name()
        {
            return Ok(last.verdict);
        }
    }
    let verdict = check()?;
    let last = &mut *memo.borrow(caller.ctx);
    (last.turn, last.command, last.verdict) = (loop_turn(), command, verdict);
    user.name().clone_into(&mut last.user);
    subject.clone_into(&mut last.subject);
    last.subject.shrink_to(1024);
    Ok(verdict)
}

/// The user must be allowed this public command on the key itself.
#[inline]
pub fn require(caller: &Caller, command: &'static str) -> Result<()> {
    once(caller, &LAST_COMMAND, command, &caller.key, || {
        // Redis 8 denies a command that has the wrong number of words.
        let mut words = smallvec::SmallVec::<[&[u8]; 4]>::from_slice(&[command.as_bytes(), &caller.key]);
        words.resize(super::table::least_words(command), b"0");
        require_words(caller, &words).map(|()| true)
    })
    .map(drop)
}

/// The user must be allowed this whole command, whose name is known to be a command's.
pub fn require_words(caller: &Caller, words: &[&[u8]]) -> Result<()> {
    if caller.ctx.user(caller.flags).ok_or_else(no_user)?.may_run(words) {
        return Ok(());
    }
    let command = words[0].to_ascii_lowercase();
    Err(Error::NoPerm(format!(
        "this user has no permissions to run the '{}' command on this key",
        command.escape_ascii()
    )))
}

pub fn require_read(caller: &Caller) -> Result<()> {
    if caller.ctx.user(caller.flags).ok_or_else(no_user)?.may_read(&caller.key) {
        return Ok(());
    }
    Err(Error::NoPerm("this user has no permissions to read this key".into()))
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
    let Some(user) = ctx.user(ctx.flags()) else { return Standing::Other };
    PEER_USER.with(ctx, |peer| match (peer, user.name()) {
        (b"" | b"default", b"default") => Standing::Default,
        (peer, name) if peer == name && !peer.is_empty() => Standing::Peer,
        _ => Standing::Other,
    })
}

pub fn not_a_node() -> Error {
    Error::NoPerm("only nodes may send this, signed in as hotsplit.peer-user".into())
}
