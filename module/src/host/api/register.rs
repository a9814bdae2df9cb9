//! Registers commands, with the key specs and argument trees that `COMMAND` reports.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};

use hotsplit_core::{Error, ErrorExt};
use redis_module::raw;

use super::word::Word;
use super::{Callbacks, Context, OK, c_string, guarded};
use crate::commands::spec::{Declaration, KeyUse};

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

/// The full name of the running command, such as `hotsplit.any|get`.
pub struct CommandName<'a>(*const c_char, PhantomData<&'a Context>);

impl CommandName<'_> {
    /// The same for each call of one command, since the server keeps the name for as long as the command.
    #[inline]
    pub fn address(&self) -> usize {
        self.0.addr()
    }

    pub fn text(&self) -> String {
        // SAFETY: a pointer that is not null leads to the server's own C string.
        let name = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        name.unwrap_or_default().to_string_lossy().into()
    }
}

impl Context {
    #[inline]
    pub fn command_name(&self) -> CommandName<'_> {
        // SAFETY: the context is live.
        CommandName(unsafe { api!(RedisModule_GetCurrentCommandName(self.0)) }, PhantomData)
    }
}

/// The one handler of all commands.
extern "C" fn handle<M: Callbacks>(
    ctx: *mut raw::RedisModuleCtx,
    words: *mut *mut raw::RedisModuleString,
    count: c_int,
) -> c_int {
    // SAFETY: the server passes that many arguments, which are live for this call.
    let words = unsafe { Word::slice(words, count as usize) };
    if guarded(ctx, |ctx| M::command(ctx, words)).is_none() {
        guarded(ctx, |ctx| ctx.reply(&Error::bug().into()));
    }
    OK
}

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

fn key_specs(command: &Declaration) -> *mut raw::RedisModuleCommandKeySpec {
    let Some((key_use, count)) = command.keys else { return null_mut() };
    // SAFETY: the struct holds only integers and pointers.
    let none: raw::RedisModuleCommandKeySpec = unsafe { std::mem::zeroed() };
    let mut spec = none;
    spec.flags = u64::from(match key_use {
        KeyUse::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
        KeyUse::Update => raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE,
        KeyUse::ReadAndUpdate => {
            raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE | raw::REDISMODULE_CMD_KEY_ACCESS
        }
        KeyUse::Delete => raw::REDISMODULE_CMD_KEY_RM | raw::REDISMODULE_CMD_KEY_DELETE,
        KeyUse::Checked { is_write: true } => raw::REDISMODULE_CMD_KEY_RW,
        KeyUse::Checked { is_write: false } => raw::REDISMODULE_CMD_KEY_RO,
    });
    spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
    spec.bs.index.pos = command.name_words();
    spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
    (spec.fk.range.lastkey, spec.fk.range.keystep) = (count - 1, 1);
    leak_array([spec], none)
}

/// A container has no handler, and must be registered before its subcommands.
pub fn register<M: Callbacks>(ctx: &Context, command: &Declaration, is_container: bool) -> bool {
    let version = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
    };
    let arguments = command.syntax.iter().map(|syntax| argument(syntax, command.keys.is_some()));
    let info = raw::RedisModuleCommandInfo {
        version: &version,
        summary: leak(command.summary),
        complexity: null(),
        since: c"0.1.0".as_ptr(),
        history: null_mut(),
        tips: if command.tips.is_empty() { null() } else { leak(command.tips) },
        arity: if is_container { -2 } else { command.arity() },
        key_specs: key_specs(command),
        args: if command.syntax.is_empty() { null_mut() } else { leak_array(arguments, no_argument()) },
    };
    let handler = (!is_container).then_some(handle::<M> as _);
    let (name, flags) = (leak(command.name), leak(command.flags));
    let (first, last, step) = command
        .keys
        .map_or((0, 0, 0), |(_, count)| (command.name_words(), command.name_words() + count - 1, 1));
    let full_name = leak(&command.full_name());
    // SAFETY: all strings and arrays are leaked or live for the call. A parent is registered before its
    // subcommands, and a command is looked up only once it has been created.
    unsafe {
        let created = match command.parent {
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
        let created = api!(RedisModule_GetCommand(ctx.0, full_name));
        // Redis 7.0 has no way to set them.
        let set_categories =
            raw::RedisModule_SetCommandACLCategories.filter(|_| !command.acl_categories.is_empty());
        api!(RedisModule_SetCommandInfo(created, &info)) == OK
            && set_categories.is_none_or(|set| set(created, leak(command.acl_categories)) == OK)
    }
}
