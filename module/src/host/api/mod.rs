//! A safe face on the Redis module API, over the raw bindings of `redis-module`.
//!
//! That crate's own wrappers allocate on every call, panic on NUL bytes and let panics reach the
//! server, so only its bindings are used.

/// Calls a function of the module API. `load` has made sure that each one used this way exists.
macro_rules! api {
    ($function:ident($($argument:expr),* $(,)?)) => {
        (redis_module::raw::$function.unwrap())($($argument),*)
    };
}

mod access;
#[cfg(not(test))]
mod allocator;
mod blocked;
mod call;
mod cluster;
mod config;
mod events;
mod filter;
mod flavor;
mod key;
mod load;
mod own_database;
mod register;
mod reply;
mod secrets;
mod store;
mod word;

use std::cell::{OnceCell, Ref, RefCell, RefMut};
use std::ffi::{CString, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

use redis_module::raw;

pub use self::access::{Phrase, User};
pub use self::blocked::{Blocked, between_commands, on_main_thread};
pub use self::config::{Number, Text};
pub use self::events::Callbacks;
pub use self::flavor::has_acl_categories;
pub use self::key::Key;
pub(super) use self::load::export;
pub use self::load::{on_load, on_unload};
pub use self::register::register;
pub use self::word::{Word, parse_bound, parse_score};
use crate::ports::Micros;

const ERR: c_int = raw::REDISMODULE_ERR as c_int;
const OK: c_int = raw::REDISMODULE_OK as c_int;

static LASTING: AtomicPtr<raw::RedisModuleCtx> = AtomicPtr::new(std::ptr::null_mut());

/// A context that is never freed, for callbacks that come without one.
fn lasting_pointer() -> *mut raw::RedisModuleCtx {
    LASTING.load(Relaxed)
}

fn lasting_context(_proof: &Context) -> Context {
    Context(lasting_pointer())
}

/// A module context. Having one proves that this thread holds the server's lock.
pub struct Context(*mut raw::RedisModuleCtx);

#[derive(Clone, Copy)]
pub struct ContextFlags(u32);

impl ContextFlags {
    pub fn is_cluster(self) -> bool {
        self.0 & raw::REDISMODULE_CTX_FLAGS_CLUSTER != 0
    }

    pub fn is_replica(self) -> bool {
        self.0 & raw::REDISMODULE_CTX_FLAGS_SLAVE != 0
    }

    pub fn is_resp3(self) -> bool {
        self.0 & raw::REDISMODULE_CTX_FLAGS_RESP3 != 0
    }

    pub fn has_aof(self) -> bool {
        self.0 & raw::REDISMODULE_CTX_FLAGS_AOF != 0
    }

    pub fn is_loading(self) -> bool {
        self.0 & (raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING) != 0
    }

    /// Whether it is a primary that has its data, and is within its memory limit.
    pub fn is_primary_with_room(self) -> bool {
        !self.is_replica() && !self.is_loading() && self.0 & raw::REDISMODULE_CTX_FLAGS_OOM == 0
    }

    pub fn can_block(self) -> bool {
        let forbidding = raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
            | raw::REDISMODULE_CTX_FLAGS_LUA
            | raw::REDISMODULE_CTX_FLAGS_MULTI;
        self.0 & forbidding == 0
    }
}

fn c_string(text: &[u8]) -> CString {
    CString::new(text.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect::<Vec<_>>())
        .unwrap_or_default()
}

impl Context {
    pub fn flags(&self) -> ContextFlags {
        // SAFETY: the context is live.
        ContextFlags(unsafe { api!(RedisModule_GetContextFlags(self.0)) } as u32)
    }

    pub fn db(&self) -> usize {
        // SAFETY: the context is live, and every context that is made into a `Context` has a client.
        unsafe { api!(RedisModule_GetSelectedDb(self.0)) as usize }
    }

    /// For a context that belongs to no caller, or to put a caller back.
    pub fn select(&self, db: usize) {
        // SAFETY: the context is live. A number out of range is refused.
        unsafe { api!(RedisModule_SelectDb(self.0, db as c_int)) };
    }

    /// Runs `work` in another database, if there is one of that number.
    fn in_db<T>(&self, db: usize, work: impl FnOnce(&Self) -> T) -> Option<T> {
        let own = self.db();
        self.select(db);
        let result = (self.db() == db).then(|| work(self));
        self.select(own);
        result
    }

    fn client_id(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetClientId(self.0)) }
    }

    pub fn signal_change(&self, key: &[u8]) {
        let key = word::OwnedWord::new(key);
        // SAFETY: the context and the name are live.
        unsafe { api!(RedisModule_SignalModifiedKey(self.0, key.as_ptr())) };
    }

    pub fn is_paused(&self) -> bool {
        // SAFETY: it takes no argument, and the server's lock is held.
        unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
    }

    pub fn replicate_mark(&self) {
        // SAFETY: the format takes no arguments; `A` keeps the command out of the AOF.
        unsafe { api!(RedisModule_Replicate(self.0, c"PING".as_ptr(), c"A".as_ptr())) };
    }

    pub fn warn(&self, message: &str) {
        let message = c_string(message.as_bytes());
        // SAFETY: the format takes the one string that is passed.
        unsafe { api!(RedisModule_Log(self.0, c"warning".as_ptr(), c"%s".as_ptr(), message.as_ptr())) };
    }

    pub fn unix_ms(&self) -> i64 {
        // SAFETY: it takes no argument.
        unsafe { api!(RedisModule_Milliseconds()) }
    }
}

/// The clock of leases. On Linux it keeps running while the machine is suspended.
pub fn now() -> Micros {
    #[cfg(target_os = "linux")]
    const CLOCK: libc::clockid_t = libc::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(CLOCK, &mut time) };
    time.tv_sec as Micros * 1_000_000 + time.tv_nsec as Micros / 1000
}

/// State that only the holder of the server's lock can reach. That is mostly the main thread, but
/// another module's thread can take the lock and cause keyspace events, so this is no thread-local.
pub struct Locked<T>(OnceCell<RefCell<T>>);

// SAFETY: the content is reached only with a `Context`, so by one thread at a time, ordered by the
// server's lock. What is taken out of it is never kept past the callback that took it.
unsafe impl<T> Sync for Locked<T> {}

impl<T: Default> Locked<T> {
    pub const fn new() -> Self {
        Self(OnceCell::new())
    }

    /// Drop the borrow before anything that can touch a key: that may fire an event, which borrows again.
    #[inline]
    pub fn borrow<'a>(&'a self, _proof: &'a Context) -> RefMut<'a, T> {
        self.0.get_or_init(RefCell::default).borrow_mut()
    }

    /// For content that is never borrowed to be changed.
    #[inline]
    pub fn share<'a>(&'a self, _proof: &'a Context) -> Ref<'a, T> {
        self.0.get_or_init(RefCell::default).borrow()
    }
}

static PANICS: AtomicU64 = AtomicU64::new(0);

/// Those that were contained in callbacks.
pub fn panics() -> u64 {
    PANICS.load(Relaxed)
}

/// Runs a callback from the server. A panic that reached the server would end it.
#[inline]
fn guarded<T>(ctx: *mut raw::RedisModuleCtx, callback: impl FnOnce(&Context) -> T) -> Option<T> {
    let ctx = Context(ctx);
    let result = catch_unwind(AssertUnwindSafe(|| callback(&ctx)));
    if result.is_err() {
        PANICS.fetch_add(1, Relaxed);
        ctx.warn("a bug in hotsplit was contained; the server's standard error has its place in the code");
    }
    result.ok()
}
