//! No wider access: through a sub-key, `ANY` or `PEER`, a user can do only what their ACL allows on the
//! key itself. However it comes, a write also needs the permission for its Redis namesake.

use hotsplit_core::wire::Change;
use hotsplit_core::{Error, Result};

use super::caller::{Caller, Command, InnerRead, Question, Questions};
use crate::engine::{Ctx, Needs, inner};
use crate::ports::Standing;

/// A longer inner command is not kept for the next caller.
const MAX_KEPT_BYTES: usize = 1024;
/// The options of `SET` whose reply tells something of the old value.
const READING_OPTIONS: [&str; 5] = ["GET", "IFEQ", "IFNE", "IFDEQ", "IFDNE"];

fn question(ctx: &Ctx, words: &[&[u8]]) -> Question {
    Question { command: words[0].to_ascii_lowercase().escape_ascii().to_string(), phrase: ctx.phrase(words) }
}

#[cold]
fn questions(ctx: &Ctx, command: &Command) -> Questions {
    // Redis 8 denies a command that has the wrong number of words.
    let filled = |name: &str, count| {
        let mut words = vec![&b"0"[..]; count];
        words[0] = name.as_bytes();
        question(ctx, &words)
    };
    let usage = &command.spec.0;
    // No ACL can allow a command that the server has renamed.
    let namesake = usage
        .namesake(ctx.has_acl_categories())
        .filter(|(name, _)| ctx.key_positions(&[name.as_bytes()]).is_some());
    Questions {
        command: filled(usage.name, usage.declare(None).arity().unsigned_abs() as usize),
        namesake: namesake.map(|(name, count)| filled(name, count)),
    }
}

#[cold]
fn refusal(question: &Question, verdict: Option<bool>) -> Error {
    Error::NoPerm(match verdict {
        None => "the caller has no user, so its access to the key cannot be checked".into(),
        Some(_) => {
            format!("this user has no permissions to run the '{}' command on this key", question.command)
        }
    })
}

/// With a `key`, that takes the place of the question's second word.
#[inline]
fn ask(caller: &Caller, question: &mut Question, key: Option<&[u8]>) -> Result<()> {
    match caller.ctx.may_run(&mut *question.phrase, key, caller.db) {
        Some(true) => Ok(()),
        verdict => Err(refusal(question, verdict)),
    }
}

/// The user must be allowed this public command, and its namesake, on the key itself.
#[inline]
pub fn require_command(caller: &Caller, command: &Command, has_server_checked: bool) -> Result<()> {
    if has_server_checked && !command.spec.0.is_write() {
        return Ok(());
    }
    let mut kept = command.questions.borrow_mut();
    let Questions { command, namesake } = kept.get_or_insert_with(|| questions(caller.ctx, command));
    if !has_server_checked {
        ask(caller, command, Some(caller.key))?;
    }
    let Some(namesake) = namesake else { return Ok(()) };
    match caller.ctx.may_run(&mut *namesake.phrase, Some(caller.key), caller.db) {
        // Another module's call has no user, and the server lets it run the namesake too.
        Some(true) | None => Ok(()),
        verdict => Err(refusal(namesake, verdict)),
    }
}

/// As [`require_command`], for a message that does what the public command of this name does.
fn require(caller: &Caller, command: &str) -> Result<()> {
    let index = caller.table.index_of(command).ok_or_else(not_a_node)?;
    require_command(caller, &caller.table.commands[index], false)
}

/// The user must be allowed this whole inner command.
fn require_inner(caller: &Caller, words: &[impl AsRef<[u8]>], is_write: bool) -> Result<(Question, bool)> {
    let whole = inner::with_key(caller.key, words);
    let is_repeatable = inner::check(caller.ctx, &whole, is_write)?.is_repeatable;
    let mut question = question(caller.ctx, &whole);
    ask(caller, &mut question, None).map(|()| (question, is_repeatable))
}

/// The inner read must be one that `READ` takes, and the user must be allowed it. `name` stands for
/// the key and the words. Returns whether a copy may answer it.
#[inline]
pub fn require_inner_read(caller: &Caller, name: &[u8], words: &[&[u8]]) -> Result<bool> {
    if let Some(last) = caller.table.last_inner_read.borrow_mut().as_mut().filter(|last| last.name == name) {
        return ask(caller, &mut last.question, None).map(|()| last.is_repeatable);
    }
    let (question, is_repeatable) = require_inner(caller, words, false)?;
    if name.len() <= MAX_KEPT_BYTES {
        caller.table.last_inner_read.replace(Some(InnerRead { name: name.into(), question, is_repeatable }));
    }
    Ok(is_repeatable)
}

fn is_reading_option(word: &[u8]) -> bool {
    // The server reads an option only up to its first NUL.
    let option = word.split(|&byte| byte == 0).next().unwrap_or_default();
    READING_OPTIONS.iter().any(|reading| option.eq_ignore_ascii_case(reading.as_bytes()))
}

/// What a change needs beyond the permission for its own command.
pub fn require_change(caller: &Caller, change: &Change) -> Result<()> {
    match change {
        Change::Set { words, .. } if words.iter().skip(1).any(|word| is_reading_option(word)) => {
            ask(caller, &mut question(caller.ctx, &[b"SET", caller.key, b"", b"GET"]), None)
        }
        Change::Command { words } => require_inner(caller, words, true).map(drop),
        Change::Set { .. } | Change::Del | Change::Expire(_) => Ok(()),
    }
}

/// Each peer message needs the permission for the public command that does as much.
pub fn authorize(caller: &Caller, needs: Needs) -> Result<()> {
    match (caller.ctx.standing(), needs) {
        (Standing::Peer, _) | (_, Needs::Nothing) => Ok(()),
        (_, Needs::Command(command)) => require(caller, command),
        (Standing::Other, _) => Err(not_a_node()),
        (Standing::Default, Needs::Node(commands)) => {
            commands.iter().try_for_each(|command| require(caller, command))
        }
        (Standing::Default, Needs::NodeReading(words)) => {
            require(caller, "hotsplit.read")?;
            require_inner(caller, words, false).map(drop)
        }
        (Standing::Default, Needs::NodeWriting(change)) => {
            require_change(caller, change)?;
            let command = match change {
                Change::Set { .. } => "hotsplit.set",
                Change::Command { .. } => "hotsplit.write",
                Change::Del => "hotsplit.del",
                Change::Expire(Some(_)) => "hotsplit.expire",
                Change::Expire(None) => "hotsplit.persist",
            };
            require(caller, command)
        }
    }
}

pub fn require_node(ctx: &Ctx) -> Result<()> {
    if ctx.standing() == Standing::Other { Err(not_a_node()) } else { Ok(()) }
}

pub fn not_a_node() -> Error {
    Error::NoPerm("only nodes may send this, signed in as hotsplit.peer-user".into())
}
