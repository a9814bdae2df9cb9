//! Registers commands, with the key specs and argument trees that `COMMAND` reports.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};

use hotsplit::Error;
use redis_module::raw;

use super::word::Word;
use super::{Ctx, OK, c_string, guarded};
use crate::commands;

/// What a command does with its key, which decides the key permission that it needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyUse {
    Read,
    Update,
    ReadAndUpdate,
    Delete,
    /// The handler checks the permission, since it depends on the other arguments.
    Checked {
        is_write: bool,
    },
}

pub struct Declaration {
    /// The container command, if this is a subcommand.
    pub parent: Option<&'static str>,
    pub name: String,
    pub flags: &'static str,
    pub acl_categories: &'static str,
    /// Hints for clients, separated by spaces.
    pub tips: &'static str,
    /// How it uses its keys, and how many it has.
    pub keys: Option<(KeyUse, c_int)>,
    /// One argument each, as in `key`, `[NX|XX]`, `[EX seconds]` or `score member ...`.
    pub syntax: &'static [&'static str],
    pub summary: &'static str,
}

const INTEGER_NAMES: [&str; 13] = [
    "seconds",
    "milliseconds",
    "ms",
    "n",
    "units",
    "count",
    "offset",
    "cursor",
    "ticket",
    "first",
    "last",
    "replicas",
    "timeout",
];

type Handler = extern "C" fn(*mut raw::RedisModuleCtx, *mut *mut raw::RedisModuleString, c_int) -> c_int;

/// The server tells a handler nothing of which command it is, so each needs a function of its own.
extern "C" fn handler<const TENS: usize, const ONES: usize>(
    ctx: *mut raw::RedisModuleCtx,
    words: *mut *mut raw::RedisModuleString,
    count: c_int,
) -> c_int {
    handle(TENS * 10 + ONES, ctx, words, count)
}

#[inline(never)]
fn handle(
    index: usize,
    ctx: *mut raw::RedisModuleCtx,
    words: *mut *mut raw::RedisModuleString,
    count: c_int,
) -> c_int {
    // SAFETY: the server passes that many arguments, which are live for this call.
    let words = unsafe { Word::slice(words, count as usize) };
    if guarded(ctx, |ctx| commands::run(index, ctx, words)).is_none() {
        guarded(ctx, |ctx| ctx.reply(&Error::bug().into()));
    }
    OK
}

macro_rules! handlers {
    ($($tens:literal)*) => { [$(handlers!(@ $tens: 0 1 2 3 4 5 6 7 8 9)),*] };
    (@ $tens:literal: $($ones:literal)*) => { [$(handler::<$tens, $ones>),*] };
}

const HANDLERS: [[Handler; 10]; 11] = handlers!(0 1 2 3 4 5 6 7 8 9 10);

/// Registration happens once, and some servers keep these pointers.
fn leak(text: &str) -> *const c_char {
    c_string(text.as_bytes()).into_raw()
}

/// The API ends each array with an element of zeros.
fn leak_array<T>(items: impl IntoIterator<Item = T>, end: T) -> *mut T {
    items.into_iter().chain([end]).collect::<Vec<_>>().leak().as_mut_ptr()
}

fn no_argument() -> raw::RedisModuleCommandArg {
    // SAFETY: the struct holds only integers and pointers.
    unsafe { std::mem::zeroed() }
}

fn argument(syntax: &str, has_keys: bool) -> raw::RedisModuleCommandArg {
    let optional = syntax.strip_prefix('[').and_then(|syntax| syntax.strip_suffix(']'));
    let body = optional.unwrap_or(syntax);
    let repeated = body.strip_suffix(" ...");
    let body = repeated.unwrap_or(body);
    let is_token = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase());
    let (token, value) = body
        .split_once(' ')
        .filter(|(first, _)| is_token(first) && !body.contains('|'))
        .map_or((None, body), |(token, value)| (Some(token), value));
    let group =
        |separator| leak_array(value.split(separator).map(|inner| argument(inner, has_keys)), no_argument());
    let (kind, token, subargs) = match value {
        _ if value.contains('|') => {
            (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF, None, group('|'))
        }
        _ if value.contains(' ') => {
            (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK, token, group(' '))
        }
        _ if is_token(value) => {
            (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN, Some(value), null_mut())
        }
        "key" if has_keys => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY, token, null_mut()),
        "score" | "increment" => {
            (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE, token, null_mut())
        }
        _ if value.starts_with("unix-time") => {
            (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_UNIX_TIME, token, null_mut())
        }
        _ if INTEGER_NAMES.contains(&value) => {
            (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER, token, null_mut())
        }
        _ => (raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING, token, null_mut()),
    };
    let flags = optional.map_or(0, |_| raw::REDISMODULE_CMD_ARG_OPTIONAL)
        | repeated.map_or(0, |_| raw::REDISMODULE_CMD_ARG_MULTIPLE);
    raw::RedisModuleCommandArg {
        name: leak(&value.to_lowercase().replace([' ', '|'], "-")),
        type_: kind,
        key_spec_index: if kind == raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY { 0 } else { -1 },
        token: token.map_or(null(), leak),
        flags: flags as c_int,
        subargs,
        ..no_argument()
    }
}

impl Declaration {
    fn first_key(&self) -> c_int {
        1 + c_int::from(self.parent.is_some())
    }

    pub fn arity(&self) -> c_int {
        let required = self.syntax.iter().filter(|syntax| !syntax.starts_with('['));
        let count = self.first_key()
            + required.flat_map(|syntax| syntax.split(' ')).filter(|word| *word != "...").count() as c_int;
        if self.syntax.iter().any(|syntax| syntax.starts_with('[') || syntax.ends_with("...")) {
            -count
        } else {
            count
        }
    }

    fn key_specs(&self) -> *mut raw::RedisModuleCommandKeySpec {
        let Some((key_use, count)) = self.keys else { return null_mut() };
        // SAFETY: the struct holds only integers and pointers.
        let none: raw::RedisModuleCommandKeySpec = unsafe { std::mem::zeroed() };
        let mut spec = none;
        spec.flags = u64::from(match key_use {
            KeyUse::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
            KeyUse::Update => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE,
            KeyUse::ReadAndUpdate => {
                raw::REDISMODULE_CMD_KEY_RW
                    | raw::REDISMODULE_CMD_KEY_UPDATE
                    | raw::REDISMODULE_CMD_KEY_ACCESS
            }
            KeyUse::Delete => raw::REDISMODULE_CMD_KEY_RM | raw::REDISMODULE_CMD_KEY_DELETE,
            KeyUse::Checked { is_write: true } => raw::REDISMODULE_CMD_KEY_RW,
            KeyUse::Checked { is_write: false } => raw::REDISMODULE_CMD_KEY_RO,
        });
        spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        spec.bs.index.pos = self.first_key();
        spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
        (spec.fk.range.lastkey, spec.fk.range.keystep) = (count - 1, 1);
        leak_array([spec], none)
    }

    /// With no `index`, it is a container for subcommands.
    pub(super) fn register(&self, ctx: &Ctx, index: Option<usize>) -> bool {
        let version = raw::RedisModuleCommandInfoVersion {
            version: 1,
            sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
            sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
            sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
        };
        let arguments = self.syntax.iter().map(|syntax| argument(syntax, self.keys.is_some()));
        let info = raw::RedisModuleCommandInfo {
            version: &version,
            summary: leak(self.summary),
            complexity: null(),
            since: c"0.1.0".as_ptr(),
            history: null_mut(),
            tips: if self.tips.is_empty() { null() } else { leak(self.tips) },
            arity: if index.is_some() { self.arity() } else { -2 },
            key_specs: self.key_specs(),
            args: if self.syntax.is_empty() { null_mut() } else { leak_array(arguments, no_argument()) },
        };
        let handler = index.map(|index| HANDLERS[index / 10][index % 10] as _);
        let (name, flags) = (leak(&self.name), leak(self.flags));
        let (first, last, step) =
            self.keys.map_or((0, 0, 0), |(_, count)| (self.first_key(), self.first_key() + count - 1, 1));
        let full_name =
            leak(&self.parent.map_or(self.name.clone(), |parent| format!("{parent}|{}", self.name)));
        // SAFETY: all strings and arrays are leaked or live for the call. A parent is registered before its
        // subcommands, and a command is looked up only once it has been created.
        unsafe {
            let created = match self.parent {
                None => api!(RedisModule_CreateCommand(ctx.0, name, handler, flags, first, last, step)),
                Some(parent) => {
                    api!(RedisModule_CreateSubcommand(
                        api!(RedisModule_GetCommand(ctx.0, leak(parent))),
                        name,
                        handler,
                        flags,
                        first,
                        last,
                        step
                    ))
                }
            };
            if created != OK {
                return false;
            }
            let command = api!(RedisModule_GetCommand(ctx.0, full_name));
            // Redis 7.0 has no way to set them.
            let set_categories =
                raw::RedisModule_SetCommandACLCategories.filter(|_| !self.acl_categories.is_empty());
            api!(RedisModule_SetCommandInfo(command, &info)) == OK
                && set_categories.is_none_or(|set| set(command, leak(self.acl_categories)) == OK)
        }
    }
}
