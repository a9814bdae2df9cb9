//! Which Redis commands `HOTSPLIT.READ` and `HOTSPLIT.WRITE` take, by what the server says of them.

use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, ErrorExt, Result};

use super::ctx::{Ctx, Traits};

const MAX_NAME_BYTES: usize = 64;
const REFUSED_FLAGS: [&str; 5] = ["blocking", "admin", "noscript", "pubsub", "movablekeys"];

fn has(list: &Reply, word: &str) -> bool {
    matches!(list, Reply::Array(items) if items.iter().any(|item| matches!(item, Reply::Simple(item) | Reply::Bulk(item) if item == word)))
}

/// The server's tips are incomplete: Valkey has none on `HTTL`, and most modules give none at all.
fn is_repeatable(name: &[u8], flags: &Reply, tips: &Reply) -> bool {
    hotsplit_core::repeatable::is_repeatable(name, has(flags, "module"))
        && !has(tips, "nondeterministic_output")
        && !has(tips, "dont_cache")
}

fn look_up(ctx: &Ctx, name: &[u8]) -> Option<Traits> {
    let name = (name.len() <= MAX_NAME_BYTES && !name.contains(&b'|')).then(|| name.to_ascii_lowercase())?;
    if let Some(traits) = ctx.engine.inner_commands.borrow().get(&name) {
        return Some(*traits);
    }
    let Reply::Array(commands) = ctx.read(&[b"COMMAND", b"INFO", &name], false) else { return None };
    let Reply::Array(info) = commands.first()? else { return None };
    let [_, Reply::Integer(arity), flags, Reply::Integer(first_key), _, _, _, tips, ..] = &info[..] else {
        return None;
    };
    // PFCOUNT is flagged as a read, but stores its result and replicates that.
    let is_write = has(flags, "write") || name == b"pfcount";
    let is_allowed = *first_key == 1
        && (is_write || has(flags, "readonly"))
        && !REFUSED_FLAGS.iter().any(|flag| has(flags, flag))
        && !name.starts_with(b"hotsplit.")
        && name != b"move";
    let is_repeatable = is_repeatable(&name, flags, tips);
    let traits = Traits { arity: *arity, is_allowed, is_write, is_repeatable };
    ctx.engine.inner_commands.borrow_mut().insert(name, traits);
    Some(traits)
}

/// The command as the server takes it: with the key after its name.
pub fn with_key<'a>(key: &'a [u8], words: &'a [impl AsRef<[u8]>]) -> Vec<&'a [u8]> {
    let mut words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
    words.insert(words.len().min(1), key);
    words
}

/// Checks a whole command, as [`with_key`] gives it.
pub fn check(ctx: &Ctx, words: &[&[u8]], is_write: bool) -> Result<Traits> {
    let traits = words
        .get(..2)
        .and_then(|words| look_up(ctx, words[0]))
        .ok_or_else(|| Error::invalid("unknown inner command"))?;
    // It is the name of one of the server's commands, so it is not the user's data.
    let name = words[0].to_ascii_lowercase().escape_ascii().to_string();
    let count = words.len() as i64;
    let refuse = |reason: &str| Err(Error::invalid(format_args!("'{name}' {reason}")));
    if traits.is_allowed && (count < traits.arity.abs() || (traits.arity > 0 && count != traits.arity)) {
        return Err(Error::invalid(format_args!("wrong number of arguments for '{name}' command")));
    }
    if !traits.is_allowed || ctx.key_positions(words) != Some(vec![1]) {
        return refuse(
            "is not allowed here: the inner command must work on this one key alone, and not block",
        );
    }
    match (traits.is_write, is_write) {
        (true, false) => refuse("may write: use HOTSPLIT.WRITE"),
        (false, true) => refuse("only reads: use HOTSPLIT.READ"),
        _ => Ok(traits),
    }
}
