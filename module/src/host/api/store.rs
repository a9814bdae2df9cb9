//! A [`Key`] as a [`Store`].

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use bytes::Bytes;
use hotsplit_core::Result;
use hotsplit_core::wire::Reply;
use hotsplit_core::wire::Row;
use redis_module::raw;

use super::key::{Key, unknown_form};
use super::word::OwnedWord;
use super::{Locked, OK};
use crate::ports::{Entries, Shape, Store};
use crate::stored::score_text;

const NO_EXPIRY: i64 = raw::REDISMODULE_NO_EXPIRE as i64;
/// A longer string is never stored as an integer, nor within its object's header.
const MAX_ENCODED_BYTES: u64 = 256;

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

    fn is_changed(&self) -> bool {
        self.is_changed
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

    fn vacate(&mut self) -> Vec<u8> {
        self.close();
        self.is_changed = true;
        self.name.to_vec()
    }

    fn rename(&mut self, to: &[u8]) -> Result<()> {
        self.call("RENAME", &[to], true).map(drop)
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

    fn get(&mut self) -> Result<Option<Bytes>> {
        if self.shape() == Shape::String && self.size() <= MAX_ENCODED_BYTES {
            let Reply::Bulk(text) = self.call("GET", &[], false)? else { return Err(unknown_form()) };
            return Ok(Some(text));
        }
        self.count_from_now();
        Ok((self.shape() == Shape::String).then(|| Bytes::copy_from_slice(self.text())))
    }

    fn reply_text(&mut self) -> Result<()> {
        let ctx = self.ctx;
        match self.string_object() {
            // SAFETY: the object is a live string, in any encoding, which is what `GET` replies with.
            Some(value) => _ = unsafe { api!(RedisModule_ReplyWithString(ctx.0, value)) },
            None => ctx.reply(&self.get()?.map_or(Reply::Null, Reply::Bulk)),
        }
        Ok(())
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

    fn field(&mut self, name: &[u8], read: &mut dyn FnMut(&[u8])) {
        let Some(handle) = self.handle_of(Shape::Hash) else { return };
        let (name, mut value) = (OwnedWord::new(name), null_mut());
        // SAFETY: the arguments are a field, a place for its value, and the null that ends the list.
        let value = unsafe {
            api!(RedisModule_HashGet(handle, 0, name.as_ptr(), &raw mut value, null::<c_void>()));
            OwnedWord::take(value)
        };
        value.inspect(|value| read(value));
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

    fn last_member(&mut self, read: &mut dyn FnMut(&[u8])) {
        let Some(handle) = self.handle_of(Shape::SortedSet) else { return };
        // SAFETY: the handle is live, the element is null or ours, and the iterator is stopped before any change.
        let last = unsafe {
            api!(RedisModule_ZsetLastInScoreRange(handle, f64::NEG_INFINITY, f64::INFINITY, 0, 0));
            let last = OwnedWord::take(api!(RedisModule_ZsetRangeCurrentElement(handle, null_mut())));
            api!(RedisModule_ZsetRangeStop(handle));
            last
        };
        last.inspect(|last| read(last));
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
        let Reply::Array(rows) = reply else { return Err(unknown_form()) };
        let row = |row| match row {
            Reply::Array(pair) => match <[Reply; 2]>::try_from(pair) {
                Ok([Reply::Bulk(member), Reply::Double(score)]) => Ok(Row { score, member }),
                _ => Err(unknown_form()),
            },
            _ => Err(unknown_form()),
        };
        rows.into_iter().map(row).collect()
    }

    fn remove_rows(&mut self, first: u64, count: u64) -> Result<()> {
        self.call("ZREMRANGEBYRANK", &[&number(first), &number(first + count - 1)], true).map(drop)
    }

    fn scan(&mut self, position: u64, count: u64, pattern: Option<&[u8]>) -> Result<(u64, Entries)> {
        let command = if self.shape() == Shape::Hash { "HSCAN" } else { "ZSCAN" };
        let reply = self.call(
            command,
            &[&number(position), b"COUNT", &number(count), b"MATCH", pattern.unwrap_or(b"*")],
            false,
        )?;
        let Reply::Array(reply) = reply else { return Err(unknown_form()) };
        let [Reply::Bulk(position), Reply::Array(items)] = &reply[..] else { return Err(unknown_form()) };
        let pair = |pair: &[Reply]| match pair {
            [Reply::Bulk(name), Reply::Bulk(value)] => Ok((name.clone(), value.clone())),
            _ => Err(unknown_form()),
        };
        Ok((
            String::from_utf8_lossy(position).parse().map_err(|_| unknown_form())?,
            items.chunks(2).map(pair).collect::<Result<_>>()?,
        ))
    }
}
