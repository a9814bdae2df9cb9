//! A handle on one key: opening it, replicating its changes, and running commands on it.

use std::ffi::{CStr, c_int, c_void};

use redis_module::raw;
use smallvec::SmallVec;

use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, ErrorExt, Result};

use super::word::{OwnedWord, Word};
use super::{Context, flavor};
use crate::ports::{Access, Shape, Store};

pub struct Key<'a> {
    pub(super) ctx: &'a Context,
    pub(super) name: OwnedWord,
    mode: u32,
    is_writable: bool,
    /// Opened on first use, and closed before any command touches the key. Null if a key that is
    /// opened for reading is missing.
    handle: Option<*mut raw::RedisModuleKey>,
    /// The command to replicate next, while more arguments can still join it.
    pending: Option<&'static CStr>,
    arguments: SmallVec<[OwnedWord; 4]>,
    pub(super) is_changed: bool,
}

impl<'a> Key<'a> {
    pub fn new(ctx: &'a Context, name: &[u8], access: Access) -> Self {
        Self::named(ctx, OwnedWord::new(name), access)
    }

    /// As [`Self::new`], without copying the name.
    pub fn declared(ctx: &'a Context, name: &Word, access: Access) -> Self {
        Self::named(ctx, OwnedWord::share(name), access)
    }

    #[inline]
    fn named(ctx: &'a Context, name: OwnedWord, access: Access) -> Self {
        // Redis 7.0 has no flags for these two. But no server counts a key that is opened for writing.
        let (uncounted, unexpiring) = match flavor::has_quiet_opening() {
            true => (
                raw::REDISMODULE_OPEN_KEY_NOSTATS | raw::REDISMODULE_OPEN_KEY_NONOTIFY,
                raw::REDISMODULE_OPEN_KEY_NOEXPIRE,
            ),
            false => (raw::REDISMODULE_WRITE, 0),
        };
        let mode = raw::REDISMODULE_READ
            | match access {
                Access::Peek => uncounted | raw::REDISMODULE_OPEN_KEY_NOTOUCH | unexpiring,
                Access::Look => uncounted | raw::REDISMODULE_OPEN_KEY_NOTOUCH,
                Access::Use => uncounted,
                Access::Read => 0,
                Access::Write => raw::REDISMODULE_WRITE,
            };
        let (is_writable, arguments) = (access == Access::Write, SmallVec::new());
        Self { ctx, name, mode, is_writable, handle: None, pending: None, arguments, is_changed: false }
    }

    /// Has the next use of the handle count as a plain read.
    pub(super) fn count_from_now(&mut self) {
        if !self.is_writable && self.mode != raw::REDISMODULE_READ {
            self.close();
            self.mode = raw::REDISMODULE_READ;
        }
    }

    /// The stored object of a string. The API can reach it only by decoding it or by an inner `GET`,
    /// which costs more than the rest of the command. So it is taken from the handle, but only if
    /// the fields on both sides of it are where they have been on every server so far.
    #[inline]
    pub(super) fn string_object(&mut self) -> Option<*mut raw::RedisModuleString> {
        #[repr(C)]
        struct StartOfHandle {
            ctx: *mut raw::RedisModuleCtx,
            db: *mut c_void,
            name: *mut raw::RedisModuleString,
            value: *mut raw::RedisModuleString,
            iterator: *mut c_void,
            mode: c_int,
        }
        // SAFETY: the handle is live, and longer than this, as it also holds a sorted set's range.
        let start = unsafe { self.handle_of(Shape::String)?.cast::<StartOfHandle>().read() };
        let is_as_known =
            (start.ctx, start.name, start.mode) == (self.ctx.0, self.name.as_ptr(), self.mode as c_int);
        (is_as_known && start.iterator.is_null() && !start.value.is_null()).then_some(start.value)
    }

    #[inline]
    pub(super) fn handle(&mut self) -> *mut raw::RedisModuleKey {
        // SAFETY: the context and the name are live.
        *self.handle.get_or_insert_with(|| unsafe {
            api!(RedisModule_OpenKey(self.ctx.0, self.name.as_ptr(), self.mode as c_int))
        })
    }

    /// The handle, if the key has this shape. Not every function of the API checks that by itself.
    pub(super) fn handle_of(&mut self, shape: Shape) -> Option<*mut raw::RedisModuleKey> {
        (self.shape() == shape).then(|| self.handle())
    }

    /// The handle, for a change to a key of this shape or a missing one.
    pub(super) fn handle_to_change(&mut self, shape: Shape) -> *mut raw::RedisModuleKey {
        assert!(self.is_writable && [shape, Shape::Missing].contains(&self.shape()));
        self.is_changed = true;
        self.handle()
    }

    pub(super) fn replicate(
        &mut self,
        command: &'static CStr,
        arguments: impl IntoIterator<Item = OwnedWord>,
    ) {
        let is_variadic = || [c"HSET", c"HDEL", c"ZADD", c"ZREM"].contains(&command);
        if self.pending != Some(command) || !is_variadic() {
            self.flush();
        }
        self.pending = Some(command);
        self.arguments.extend(arguments);
    }

    fn flush(&mut self) {
        let Some(command) = self.pending.take() else { return };
        let (ctx, command, name, words) =
            (self.ctx.0, command.as_ptr(), self.name.as_ptr(), &self.arguments[..]);
        // A vector makes the server reallocate, which is a tenth of an increment's cost.
        // SAFETY: each format takes what is passed after it, and the server adds its own references.
        unsafe {
            match words {
                [a, b] => {
                    api!(RedisModule_Replicate(ctx, command, c"sss".as_ptr(), name, a.as_ptr(), b.as_ptr()))
                }
                [a, b, c, d] => api!(RedisModule_Replicate(
                    ctx,
                    command,
                    c"sssss".as_ptr(),
                    name,
                    a.as_ptr(),
                    b.as_ptr(),
                    c.as_ptr(),
                    d.as_ptr()
                )),
                _ => api!(RedisModule_Replicate(
                    ctx,
                    command,
                    c"sv".as_ptr(),
                    name,
                    OwnedWord::array(words),
                    words.len()
                )),
            }
        };
        self.arguments.clear();
    }

    pub(super) fn close(&mut self) {
        self.flush();
        if let Some(handle) = self.handle.take() {
            // SAFETY: the handle is ours, or null, which is allowed.
            unsafe { api!(RedisModule_CloseKey(handle)) };
        }
    }

    pub(super) fn call(&mut self, command: &str, arguments: &[&[u8]], is_write: bool) -> Result<Reply> {
        self.close();
        let mut words = SmallVec::<[&[u8]; 8]>::from_slice(&[command.as_bytes(), &self.name]);
        words.extend_from_slice(arguments);
        self.is_changed |= is_write;
        if is_write { self.ctx.write(&words, true) } else { self.ctx.read(&words, true) }.into_result()
    }

    pub(super) fn count(&mut self, command: &str, arguments: &[&[u8]]) -> Result<u64> {
        let Reply::Integer(count) = self.call(command, arguments, false)? else { return Err(unknown_form()) };
        Ok(count as u64)
    }

    pub(super) fn text_mut(&mut self) -> &mut [u8] {
        let (handle, mut length) = (self.handle_to_change(Shape::String), 0);
        // SAFETY: the bytes are the value's own, and stay put until the next call on this key.
        unsafe {
            let bytes = api!(RedisModule_StringDMA(handle, &mut length, raw::REDISMODULE_WRITE as c_int));
            std::slice::from_raw_parts_mut(bytes.cast(), length)
        }
    }
}

impl Drop for Key<'_> {
    fn drop(&mut self) {
        self.close();
        if self.is_changed {
            // SAFETY: the context and the name are live.
            unsafe { api!(RedisModule_SignalModifiedKey(self.ctx.0, self.name.as_ptr())) };
        }
    }
}

pub(super) fn unknown_form() -> Error {
    Error::invalid("the server's reply to an inner command has an unknown form")
}
