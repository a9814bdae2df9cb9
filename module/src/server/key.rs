//! One key of the keyspace, as a [`Store`].

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};

use bytes::Bytes;
use hotsplit::wire::{Reply, Row};
use hotsplit::{Error, Result};
use redis_module::raw;
use smallvec::SmallVec;

use super::word::{OwnedWord, Word};
use super::{Ctx, Locked, OK, flavor};
use crate::stored::{Scanned, Shape, Store, score_text};

const NO_EXPIRY: i64 = raw::REDISMODULE_NO_EXPIRE as i64;
/// A longer string is never stored as an integer, nor within its object's header.
const MAX_ENCODED_BYTES: u64 = 256;

/// Unless it is [`Key::counted`], opening it is no keyspace hit or miss, and fires no `keymiss`.
pub struct Key<'a> {
    ctx: &'a Ctx,
    name: OwnedWord,
    mode: u32,
    is_writable: bool,
    /// Opened on first use, and closed before any command touches the key. Null if a key that is
    /// opened for reading is missing.
    handle: Option<*mut raw::RedisModuleKey>,
    /// The command to replicate next, while more arguments can still join it.
    pending: Option<&'static CStr>,
    arguments: SmallVec<[OwnedWord; 4]>,
    is_changed: bool,
}

impl<'a> Key<'a> {
    /// Only a command that is flagged as a write may ask for `is_writable`.
    pub fn new(ctx: &'a Ctx, name: &[u8], is_writable: bool) -> Self {
        Self::named(ctx, OwnedWord::new(name), is_writable)
    }

    /// As [`Self::new`], without copying the name.
    pub fn declared(ctx: &'a Ctx, name: &Word, is_writable: bool) -> Self {
        Self::named(ctx, OwnedWord::share(name), is_writable)
    }

    fn named(ctx: &'a Ctx, name: OwnedWord, is_writable: bool) -> Self {
        // Redis 7.0 has no flag for that, but no server counts a key that is opened for writing.
        let uncounted = match is_writable || !flavor::has_quiet_opening() {
            true => raw::REDISMODULE_WRITE,
            false => raw::REDISMODULE_OPEN_KEY_NOSTATS | raw::REDISMODULE_OPEN_KEY_NONOTIFY,
        };
        let mode = raw::REDISMODULE_READ | uncounted;
        Self {
            ctx,
            name,
            mode,
            is_writable,
            handle: None,
            pending: None,
            arguments: SmallVec::new(),
            is_changed: false,
        }
    }

    /// Leaves the key's standing for eviction as it is.
    pub fn untouched(mut self) -> Self {
        self.mode |= raw::REDISMODULE_OPEN_KEY_NOTOUCH;
        self
    }

    /// Leaves a key that has expired for the server to delete. It reads as missing.
    pub fn unexpiring(mut self) -> Self {
        self.mode |= if flavor::has_quiet_opening() { raw::REDISMODULE_OPEN_KEY_NOEXPIRE } else { 0 };
        self
    }

    /// For the one look at the key that stands for the caller's read: it has the effects of a plain read.
    pub fn counted(mut self) -> Self {
        self.count_from_now();
        self
    }

    fn count_from_now(&mut self) {
        if !self.is_writable && self.mode != raw::REDISMODULE_READ {
            self.close();
            self.mode = raw::REDISMODULE_READ;
        }
    }

    /// Reads it with the effects of one `GET`, if it has been [`Self::untouched`] so far.
    /// `None` if it is no string.
    pub fn get(&mut self) -> Result<Option<Bytes>> {
        if !self.may_be_encoded() {
            self.count_from_now();
        }
        (self.shape() == Shape::String).then(|| self.plain_text()).transpose()
    }

    fn may_be_encoded(&mut self) -> bool {
        self.shape() == Shape::String && self.size() <= MAX_ENCODED_BYTES
    }

    /// Replies with a string's value, which keeps its encoding.
    #[inline]
    pub fn reply_text(&mut self) -> Result<()> {
        let ctx = self.ctx;
        match self.string_object() {
            // SAFETY: the object is a live string, in any encoding, which is what `GET` replies with.
            Some(value) => _ = unsafe { api!(RedisModule_ReplyWithString(ctx.0, value)) },
            None => ctx.reply_bulk(&self.plain_text()?),
        }
        Ok(())
    }

    /// The stored object of a string. The API can reach it only by decoding it or by an inner `GET`,
    /// which costs more than the rest of the command. So it is taken from the handle, but only if
    /// the fields on both sides of it are where they have been on every server so far.
    #[inline]
    fn string_object(&mut self) -> Option<*mut raw::RedisModuleString> {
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

    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    #[inline]
    fn handle(&mut self) -> *mut raw::RedisModuleKey {
        // SAFETY: the context and the name are live.
        *self.handle.get_or_insert_with(|| unsafe {
            api!(RedisModule_OpenKey(self.ctx.0, self.name.as_ptr(), self.mode as c_int))
        })
    }

    /// The handle, if the key has this shape. Not every function of the API checks that by itself.
    fn handle_of(&mut self, shape: Shape) -> Option<*mut raw::RedisModuleKey> {
        (self.shape() == shape).then(|| self.handle())
    }

    /// The handle, for a change to a key of this shape or a missing one.
    fn handle_to_change(&mut self, shape: Shape) -> *mut raw::RedisModuleKey {
        assert!(self.is_writable && [shape, Shape::Missing].contains(&self.shape()));
        self.is_changed = true;
        self.handle()
    }

    fn replicate(&mut self, command: &'static CStr, arguments: impl IntoIterator<Item = OwnedWord>) {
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

    fn close(&mut self) {
        self.flush();
        if let Some(handle) = self.handle.take() {
            // SAFETY: the handle is ours, or null, which is allowed.
            unsafe { api!(RedisModule_CloseKey(handle)) };
        }
    }

    fn call(&mut self, command: &str, arguments: &[&[u8]], is_write: bool) -> Result<Reply> {
        self.close();
        let mut words = SmallVec::<[&[u8]; 8]>::from_slice(&[command.as_bytes(), &self.name]);
        words.extend_from_slice(arguments);
        self.is_changed |= is_write;
        if is_write { self.ctx.write(&words, true) } else { self.ctx.read(&words, true) }.into_result()
    }

    fn count(&mut self, command: &str, arguments: &[&[u8]]) -> Result<u64> {
        let Reply::Integer(count) = self.call(command, arguments, false)? else { return Err(unexpected()) };
        Ok(count as u64)
    }

    fn text_mut(&mut self) -> &mut [u8] {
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

fn unexpected() -> Error {
    Error::invalid("the server's reply to an inner command has an unknown form")
}

fn number(number: u64) -> Vec<u8> {
    itoa::Buffer::new().format(number).into()
}

impl Store for Key<'_> {
    #[inline]
    fn shape(&mut self) -> Shape {
        // SAFETY: the handle is live, or null, which is allowed.
        match unsafe { api!(RedisModule_KeyType(self.handle())) } as isize {
            raw::REDISMODULE_KEYTYPE_EMPTY => Shape::Missing,
            raw::REDISMODULE_KEYTYPE_STRING => Shape::String,
            raw::REDISMODULE_KEYTYPE_HASH => Shape::Hash,
            raw::REDISMODULE_KEYTYPE_ZSET => Shape::SortedSet,
            raw::REDISMODULE_KEYTYPE_LIST => Shape::Other("list"),
            raw::REDISMODULE_KEYTYPE_SET => Shape::Other("set"),
            raw::REDISMODULE_KEYTYPE_STREAM => Shape::Other("stream"),
            _ => Shape::Other("value of another type"),
        }
    }

    fn size(&mut self) -> u64 {
        // SAFETY: the handle is live, or null, which is allowed.
        unsafe { api!(RedisModule_ValueLength(self.handle())) as u64 }
    }

    fn expires_at(&mut self) -> Option<i64> {
        let handle = (self.shape() != Shape::Missing).then(|| self.handle())?;
        // SAFETY: the handle is live.
        Some(unsafe { api!(RedisModule_GetAbsExpire(handle)) }).filter(|&at| at != NO_EXPIRY)
    }

    fn set_expires_at(&mut self, at: Option<i64>) {
        let (shape, at) = (self.shape(), at.map(|at| at.max(0)));
        if shape == Shape::Missing || self.expires_at() == at {
            return;
        }
        // SAFETY: the handle is live and writable.
        unsafe { api!(RedisModule_SetAbsExpire(self.handle_to_change(shape), at.unwrap_or(NO_EXPIRY))) };
        match at {
            Some(at) => self.replicate(c"PEXPIREAT", [OwnedWord::new(&number(at as u64))]),
            None => self.replicate(c"PERSIST", []),
        }
    }

    fn delete(&mut self) {
        let shape = self.shape();
        if shape != Shape::Missing {
            // SAFETY: the handle is live and writable.
            unsafe { api!(RedisModule_UnlinkKey(self.handle_to_change(shape))) };
            self.replicate(c"UNLINK", []);
        }
    }

    fn move_to(&mut self, other: &mut Self) -> Result<()> {
        other.close();
        other.is_changed = true;
        self.call("RENAME", &[&other.name], true).map(drop)
    }

    #[inline]
    fn text(&mut self) -> &[u8] {
        let Some(handle) = self.handle_of(Shape::String) else { return &[] };
        let mut length = 0;
        // SAFETY: the bytes are the value's own, and stay put until the next call on this key.
        unsafe {
            let bytes = api!(RedisModule_StringDMA(handle, &mut length, raw::REDISMODULE_READ as c_int));
            std::slice::from_raw_parts(bytes.cast(), length)
        }
    }

    fn plain_text(&mut self) -> Result<Bytes> {
        if !self.may_be_encoded() {
            return Ok(Bytes::copy_from_slice(self.text()));
        }
        let Reply::Bulk(text) = self.call("GET", &[], false)? else { return Err(unexpected()) };
        Ok(text)
    }

    fn set_text(&mut self, text: &[u8]) {
        // SAFETY: the handle is live and writable.
        unsafe { api!(RedisModule_StringTruncate(self.handle_to_change(Shape::String), text.len())) };
        self.text_mut().copy_from_slice(text);
        self.replicate(c"SET", [OwnedWord::new(text), OwnedWord::new(b"KEEPTTL")]);
    }

    fn patch_text(&mut self, start: &[u8]) {
        self.text_mut()[..start.len()].copy_from_slice(start);
        static ZERO: Locked<Option<OwnedWord>> = Locked::new();
        let offset = OwnedWord::share(ZERO.borrow(self.ctx).get_or_insert_with(|| OwnedWord::new(b"0")));
        self.replicate(c"SETRANGE", [offset, OwnedWord::new(start)]);
    }

    fn with_field<T>(&mut self, name: &[u8], read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (handle, name, mut value) = (self.handle_of(Shape::Hash)?, OwnedWord::new(name), null_mut());
        // SAFETY: the arguments are a field, a place for its value, and the null that ends the list.
        let value = unsafe {
            api!(RedisModule_HashGet(handle, 0, name.as_ptr(), &raw mut value, null::<c_void>()));
            OwnedWord::take(value)
        };
        value.map(|value| read(&value))
    }

    fn set_field(&mut self, name: &[u8], value: Option<&[u8]>) {
        let (handle, name, value) =
            (self.handle_to_change(Shape::Hash), OwnedWord::new(name), value.map(OwnedWord::new));
        // The API's `REDISMODULE_HASH_DELETE` is the address 1.
        let value_or_delete =
            value.as_ref().map_or(std::ptr::without_provenance_mut(1), |value| value.as_ptr());
        // SAFETY: the arguments are a field, its value, and the null that ends the list.
        unsafe { api!(RedisModule_HashSet(handle, 0, name.as_ptr(), value_or_delete, null::<c_void>())) };
        self.replicate(if value.is_some() { c"HSET" } else { c"HDEL" }, std::iter::once(name).chain(value));
    }

    fn score(&mut self, member: &[u8]) -> Option<f64> {
        let (handle, member, mut score) = (self.handle_of(Shape::SortedSet)?, OwnedWord::new(member), 0.0);
        // SAFETY: the handle and the member are live, and `score` is a valid place for the result.
        (unsafe { api!(RedisModule_ZsetScore(handle, member.as_ptr(), &mut score)) } == OK).then_some(score)
    }

    fn set_score(&mut self, member: &[u8], score: Option<f64>) {
        let (handle, member) = (self.handle_to_change(Shape::SortedSet), OwnedWord::new(member));
        // SAFETY: the handle is live and writable, and the results that are not wanted may be null.
        unsafe {
            match score {
                Some(score) => api!(RedisModule_ZsetAdd(handle, score, member.as_ptr(), null_mut())),
                None => api!(RedisModule_ZsetRem(handle, member.as_ptr(), null_mut())),
            }
        };
        let text = score.map(|score| OwnedWord::new(score_text(score).as_bytes()));
        self.replicate(if score.is_some() { c"ZADD" } else { c"ZREM" }, text.into_iter().chain([member]));
    }

    fn with_last_member<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let handle = self.handle_of(Shape::SortedSet)?;
        // SAFETY: the handle is live, the element is null or ours, and the iterator is stopped before any change.
        let last = unsafe {
            api!(RedisModule_ZsetLastInScoreRange(handle, f64::NEG_INFINITY, f64::INFINITY, 0, 0));
            let last = OwnedWord::take(api!(RedisModule_ZsetRangeCurrentElement(handle, null_mut())));
            api!(RedisModule_ZsetRangeStop(handle));
            last
        };
        last.map(|last| read(&last))
    }

    fn has_score(&mut self, score: f64) -> bool {
        // SAFETY: the handle is live, and the iterator is stopped before any change.
        self.handle_of(Shape::SortedSet).is_some_and(|handle| unsafe {
            api!(RedisModule_ZsetFirstInScoreRange(handle, score, score, 0, 0));
            let is_empty = api!(RedisModule_ZsetRangeEndReached(handle)) != 0;
            api!(RedisModule_ZsetRangeStop(handle));
            !is_empty
        })
    }

    fn rank(&mut self, member: &[u8]) -> Result<u64> {
        self.count("ZRANK", &[member])
    }

    fn count_below(&mut self, score: f64, or_equal: bool) -> Result<u64> {
        let max = [if or_equal { "" } else { "(" }, &score_text(score)].concat();
        self.count("ZCOUNT", &[b"-inf", max.as_bytes()])
    }

    fn rows(&mut self, first: u64, count: u64) -> Result<Vec<Row>> {
        let reply =
            self.call("ZRANGE", &[&number(first), &number(first + count - 1), b"WITHSCORES"], false)?;
        let Reply::Array(rows) = reply else { return Err(unexpected()) };
        let row = |row| match row {
            Reply::Array(pair) => match <[Reply; 2]>::try_from(pair) {
                Ok([Reply::Bulk(member), Reply::Double(score)]) => Ok(Row { score, member }),
                _ => Err(unexpected()),
            },
            _ => Err(unexpected()),
        };
        rows.into_iter().map(row).collect()
    }

    fn remove_rows(&mut self, first: u64, count: u64) -> Result<()> {
        self.call("ZREMRANGEBYRANK", &[&number(first), &number(first + count - 1)], true).map(drop)
    }

    fn scan(&mut self, position: u64, count: u64, pattern: Option<&[u8]>) -> Result<(u64, Scanned)> {
        let command = if self.shape() == Shape::Hash { "HSCAN" } else { "ZSCAN" };
        let reply = self.call(
            command,
            &[&number(position), b"COUNT", &number(count), b"MATCH", pattern.unwrap_or(b"*")],
            false,
        )?;
        let Reply::Array(reply) = reply else { return Err(unexpected()) };
        let [Reply::Bulk(position), Reply::Array(items)] = &reply[..] else { return Err(unexpected()) };
        let pair = |pair: &[Reply]| match pair {
            [Reply::Bulk(name), Reply::Bulk(value)] => Ok((name.clone(), value.clone())),
            _ => Err(unexpected()),
        };
        Ok((
            String::from_utf8_lossy(position).parse().map_err(|_| unexpected())?,
            items.chunks(2).map(pair).collect::<Result<_>>()?,
        ))
    }
}
