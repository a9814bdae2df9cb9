//! Running the server's own commands.

use std::ptr::null_mut;

use bytes::Bytes;
use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, ErrorExt};
use redis_module::raw::{self, RedisModuleCallReply};
use smallvec::SmallVec;

use super::word::OwnedWord;
use super::{Context, Locked, c_string};

/// A reply as the server has encoded it. Sending it again is one copy, however many elements it has.
pub struct Rendered(*mut RedisModuleCallReply);

impl Drop for Rendered {
    fn drop(&mut self) {
        // SAFETY: the reply is ours. Its context is live: either the running one, or the lasting one.
        unsafe { api!(RedisModule_FreeCallReply(self.0)) };
    }
}

static TO_RENDER: Locked<Option<Reply>> = Locked::new();

impl Context {
    fn call_raw(&self, words: &[&[u8]], options: &[u8]) -> Option<Rendered> {
        let (name, arguments) = words.split_first()?;
        // The server stores a string as an integer only if nothing else refers to it. So it makes its
        // own copies of the first arguments, which is where `SET` and its like have their values.
        let (first, rest) = arguments.split_at(arguments.len().min(3));
        let format: SmallVec<[u8; 12]> = [options, &b"bbb"[..first.len()], &b"v"[..rest.len().min(1)], b"\0"]
            .into_iter()
            .flatten()
            .copied()
            .collect();
        let (name, rest): (_, SmallVec<[_; 8]>) =
            (c_string(name), rest.iter().map(|word| OwnedWord::new(word)).collect());
        let [a, b, c] = [0, 1, 2].map(|index| first.get(index).copied().unwrap_or_default());
        // SAFETY: the format takes up to three buffers, and only after all three a vector. The server reads
        // no further arguments than it names, copies the buffers, and adds its own references to the rest.
        let reply = unsafe {
            api!(RedisModule_Call(
                self.0,
                name.as_ptr(),
                format.as_ptr().cast(),
                a.as_ptr(),
                a.len(),
                b.as_ptr(),
                b.len(),
                c.as_ptr(),
                c.len(),
                OwnedWord::array(&rest),
                rest.len()
            ))
        };
        (!reply.is_null()).then(|| Rendered(reply))
    }

    fn call(&self, words: &[&[u8]], options: &[u8]) -> Reply {
        // SAFETY: the reply lives until the end of the closure.
        let reply = self.call_raw(words, options).map(|reply| unsafe { convert(reply.0) });
        reply.unwrap_or_else(|| Error::invalid("the server refused an inner command").into())
    }

    /// Runs a command that does not write, with no ACL check. Errors come back as replies.
    pub fn read(&self, words: &[&[u8]], resp3: bool) -> Reply {
        self.call(words, if resp3 { b"3EW" } else { b"EW" })
    }

    /// One of the server's settings. Empty if it does not exist, or if `CONFIG` has been renamed.
    pub fn config(&self, name: &str) -> String {
        let Reply::Array(pair) = self.read(&[b"CONFIG", b"GET", name.as_bytes()], false) else {
            return String::new();
        };
        if let [_, Reply::Bulk(value)] = &pair[..] {
            String::from_utf8_lossy(value).into()
        } else {
            String::new()
        }
    }

    /// Runs and replicates a write, with no ACL check. Only a command flagged as a write may do this.
    pub fn write(&self, words: &[&[u8]], resp3: bool) -> Reply {
        self.call(words, if resp3 { b"3!EM" } else { b"!EM" })
    }

    /// Runs a command that may write, unless the server would refuse it to a connection for want of memory,
    /// replicas or disk. Its reply is dropped.
    pub fn run_as_client(&self, words: &[&[u8]]) {
        self.call_raw(words, b"!EMS");
    }

    /// The positions of the keys in a command, or `None` if there is no such command.
    pub fn key_positions(&self, words: &[&[u8]]) -> Option<Vec<usize>> {
        let words: Vec<_> = words.iter().map(|word| OwnedWord::new(word)).collect();
        let mut count = 0;
        // SAFETY: the result is null, or `count` integers that the caller frees.
        unsafe {
            let positions = api!(RedisModule_GetCommandKeys(
                self.0,
                OwnedWord::array(&words),
                words.len() as _,
                &mut count
            ));
            if positions.is_null() {
                return (std::io::Error::last_os_error().raw_os_error() != Some(libc::ENOENT)).then(Vec::new);
            }
            let found = std::slice::from_raw_parts(positions, count as usize)
                .iter()
                .map(|&position| position as usize)
                .collect();
            api!(RedisModule_Free(positions.cast()));
            Some(found)
        }
    }

    /// The API takes no encoded reply but the server's own, so the server is made to encode this one.
    pub fn render(&self, reply: &Reply, resp3: bool) -> Option<Rendered> {
        *TO_RENDER.borrow(self) = Some(reply.clone());
        let rendered = super::lasting_context(self)
            .call_raw(&[b"HOTSPLIT.PEER", b"RENDER"], if resp3 { b"3" } else { b"" });
        let was_taken = TO_RENDER.borrow(self).take().is_none();
        rendered.filter(|_| was_taken)
    }

    /// True if the running command is the one of [`Self::render`]. It has then been answered.
    pub fn finish_rendering(&self) -> bool {
        let reply = TO_RENDER.borrow(self).take();
        reply.inspect(|reply| self.reply(reply)).is_some()
    }

    pub fn reply_rendered(&self, reply: &Rendered) {
        // SAFETY: both are live. The reply was never parsed, so the server does not refuse it as RESP3.
        unsafe { api!(RedisModule_ReplyWithCallReply(self.0, reply.0)) };
    }
}

/// # Safety
/// `reply` must be live.
unsafe fn convert(reply: *mut RedisModuleCallReply) -> Reply {
    // SAFETY: each accessor is used on the type that it is for, with indexes below the length, and
    // all bytes are copied while the reply lives.
    unsafe {
        let mut length = 0;
        let copy = |bytes: *const std::ffi::c_char, length| {
            Bytes::copy_from_slice(std::slice::from_raw_parts(bytes.cast(), length))
        };
        let marker = || *api!(RedisModule_CallReplyProto(reply, &mut 0)) as u8;
        let indexes = || 0..api!(RedisModule_CallReplyLength(reply));
        match api!(RedisModule_CallReplyType(reply)) as isize {
            raw::REDISMODULE_REPLY_STRING | raw::REDISMODULE_REPLY_ERROR => {
                let bytes = copy(api!(RedisModule_CallReplyStringPtr(reply, &mut length)), length);
                match marker() {
                    b'$' => Reply::Bulk(bytes),
                    b'+' => Reply::Simple(bytes),
                    _ => Reply::Error(String::from_utf8_lossy(&bytes).into()),
                }
            }
            raw::REDISMODULE_REPLY_INTEGER => Reply::Integer(api!(RedisModule_CallReplyInteger(reply))),
            raw::REDISMODULE_REPLY_DOUBLE => Reply::Double(api!(RedisModule_CallReplyDouble(reply))),
            raw::REDISMODULE_REPLY_BOOL => Reply::Bool(api!(RedisModule_CallReplyBool(reply)) != 0),
            raw::REDISMODULE_REPLY_BIG_NUMBER => {
                Reply::BigNumber(copy(api!(RedisModule_CallReplyBigNumber(reply, &mut length)), length))
            }
            raw::REDISMODULE_REPLY_VERBATIM_STRING => {
                let mut format = std::ptr::null();
                let text = copy(api!(RedisModule_CallReplyVerbatim(reply, &mut length, &mut format)), length);
                Reply::Verbatim(format.cast::<[u8; 3]>().read(), text)
            }
            raw::REDISMODULE_REPLY_ARRAY => Reply::Array(
                indexes()
                    .map(|index| convert(api!(RedisModule_CallReplyArrayElement(reply, index))))
                    .collect(),
            ),
            raw::REDISMODULE_REPLY_SET => Reply::Set(
                indexes().map(|index| convert(api!(RedisModule_CallReplySetElement(reply, index)))).collect(),
            ),
            raw::REDISMODULE_REPLY_MAP => {
                let pairs = indexes().flat_map(|index| {
                    let (mut key, mut value) = (null_mut(), null_mut());
                    api!(RedisModule_CallReplyMapElement(reply, index, &mut key, &mut value));
                    [convert(key), convert(value)]
                });
                Reply::Map(pairs.collect())
            }
            _ if marker() == b'*' => Reply::NullArray,
            _ => Reply::Null,
        }
    }
}
