//! The command filter, which sees each command before the server checks, queues or runs it.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use redis_module::raw;

use super::word::{OwnedWord, Word};
use super::{Context, Locked};

/// A command that is about to be run, or to be queued in a transaction.
pub(super) struct Filtered(pub(super) *mut raw::RedisModuleCommandFilterCtx);

impl Filtered {
    #[inline]
    pub fn count(&self) -> usize {
        // SAFETY: the filter's context is live.
        unsafe { api!(RedisModule_CommandFilterArgsCount(self.0)) as usize }
    }

    #[inline]
    pub fn with<T>(&self, position: usize, read: impl FnOnce(&Word) -> T) -> Option<T> {
        // SAFETY: the result is null past the last word, or else a string that the command keeps alive.
        unsafe {
            let word = api!(RedisModule_CommandFilterArgGet(self.0, position as c_int));
            (!word.is_null()).then(|| read(&Word::slice(&word, 1)[0]))
        }
    }

    #[inline]
    pub fn is(&self, position: usize, keyword: &str) -> bool {
        self.with(position, |word| word.is(keyword)).unwrap_or(false)
    }

    pub fn replace(&mut self, position: usize, word: &[u8]) {
        let word = std::mem::ManuallyDrop::new(OwnedWord::new(word));
        // SAFETY: the server takes over our only reference, and no borrow of the old word is left.
        unsafe { api!(RedisModule_CommandFilterArgReplace(self.0, position as c_int, word.as_ptr())) };
    }

    /// The id of the client that sent it, and its database. The API tells a filter only the id, and
    /// cannot look up a script's client by that.
    ///
    /// # Safety
    /// The server must be a Valkey from 8.0 to 9.1, whose two contexts are laid out as below.
    pub unsafe fn sender(&self) -> (u64, usize) {
        #[repr(C)]
        struct FilterContext {
            words: *mut c_void,
            capacity: c_int,
            count: c_int,
            client: *mut c_void,
        }
        #[repr(C)]
        struct StartOfContext {
            unused: [usize; 2],
            client: *mut c_void,
        }
        // SAFETY: by the caller's promise, the client is where it is read from and where it is put.
        // These two functions read nothing else of a context.
        unsafe {
            let mut start =
                StartOfContext { unused: [0; 2], client: (*self.0.cast::<FilterContext>()).client };
            let ctx = (&raw mut start).cast();
            (api!(RedisModule_GetClientId(ctx)), api!(RedisModule_GetSelectedDb(ctx)) as usize)
        }
    }
}

static REGISTERED: Locked<Option<NonNull<raw::RedisModuleCommandFilter>>> = Locked::new();

/// Adds or removes the filter.
pub(super) fn set(
    ctx: &Context,
    is_needed: bool,
    on_command: extern "C" fn(*mut raw::RedisModuleCommandFilterCtx),
) {
    let mut registered = REGISTERED.borrow(ctx);
    // SAFETY: the context is live, and the callback has the signature that a filter calls for. A filter
    // is removed once, and not from within itself.
    unsafe {
        if is_needed && registered.is_none() {
            *registered = NonNull::new(api!(RedisModule_RegisterCommandFilter(ctx.0, Some(on_command), 0)));
        } else if let Some(filter) = registered.take_if(|_| !is_needed) {
            api!(RedisModule_UnregisterCommandFilter(ctx.0, filter.as_ptr()));
        }
    }
}
