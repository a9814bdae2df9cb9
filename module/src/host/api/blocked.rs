//! Callers that wait, and the way back from the relay to the main thread.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, ErrorExt};
use redis_module::raw;

use super::word::OwnedWord;
use super::{Context, Locked, OK, guarded};
use crate::ports::Waiter;

static BLOCKED: AtomicUsize = AtomicUsize::new(0);

/// By the address of each caller's handle.
static ON_HANG_UP: Locked<foldhash::HashMap<usize, Box<dyn FnOnce()>>> = Locked::new();

/// What the main thread is handed: the handle's address, and the reply.
type Parting = (usize, Reply);

/// A caller that waits for its reply. Dropping it answers too, so that nobody waits for ever.
pub struct Blocked {
    handle: *mut raw::RedisModuleBlockedClient,
    reply: Option<Reply>,
}

// SAFETY: the handle is only ever passed to `UnblockClient`, which any thread may call. It stays
// valid until then, even if the client disconnects.
unsafe impl Send for Blocked {}

impl Context {
    /// The caller must have checked [`super::ContextFlags::can_block`].
    pub fn block(&self) -> Blocked {
        BLOCKED.fetch_add(1, Relaxed);
        // SAFETY: this is a command's context, and the callbacks take what `Drop` passes.
        let handle =
            unsafe { api!(RedisModule_BlockClient(self.0, Some(send_reply), None, Some(free_reply), 0)) };
        Blocked { handle, reply: None }
    }

    /// Closes the client with this id, if it has this name. It runs no further command.
    pub fn close_client_named(&self, id: u64, name: &[u8]) {
        // SAFETY: the context is live, and the name is null or ours. The client is freed later, not under us.
        unsafe {
            let own = OwnedWord::take(api!(RedisModule_GetClientNameById(self.0, id)));
            if own.is_some_and(|own| **own == *name) {
                api!(RedisModule_DeauthenticateAndCloseClient(self.0, id));
            }
        }
    }
}

impl Blocked {
    pub fn count() -> usize {
        BLOCKED.load(Relaxed)
    }

    /// Runs `action` if the caller disconnects before it is answered.
    pub fn on_hang_up(&self, ctx: &Context, action: Box<dyn FnOnce()>) {
        extern "C" fn hung_up(ctx: *mut raw::RedisModuleCtx, handle: *mut raw::RedisModuleBlockedClient) {
            guarded(ctx, |ctx| {
                let action = ON_HANG_UP.borrow(ctx).remove(&handle.addr());
                action.into_iter().for_each(|action| action());
            });
        }
        ON_HANG_UP.borrow(ctx).insert(self.handle.addr(), action);
        // SAFETY: the handle is valid, as it has not been unblocked.
        unsafe { api!(RedisModule_SetDisconnectCallback(self.handle, Some(hung_up))) };
    }
}

impl Waiter for Blocked {
    fn reply(mut self: Box<Self>, reply: Reply) {
        self.reply = Some(reply);
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let reply = self.reply.take().unwrap_or_else(|| Error::bug().into());
        BLOCKED.fetch_sub(1, Relaxed);
        // SAFETY: each handle is unblocked once, and `free_reply` takes the box back.
        unsafe {
            api!(RedisModule_UnblockClient(
                self.handle,
                Box::into_raw(Box::<Parting>::new((self.handle.addr(), reply))).cast()
            ))
        };
    }
}

extern "C" fn send_reply(
    ctx: *mut raw::RedisModuleCtx,
    _: *mut *mut raw::RedisModuleString,
    _: c_int,
) -> c_int {
    guarded(ctx, |ctx| {
        // SAFETY: the private data is the box from `Drop`, which is freed only after this returns.
        let (_, reply) = unsafe { &*api!(RedisModule_GetBlockedClientPrivateData(ctx.0)).cast::<Parting>() };
        ctx.reply(reply);
    });
    OK
}

extern "C" fn free_reply(ctx: *mut raw::RedisModuleCtx, parting: *mut c_void) {
    // SAFETY: the server passes the box from `Drop`, once.
    let parting = unsafe { Box::from_raw(parting.cast::<Parting>()) };
    guarded(ctx, |ctx| ON_HANG_UP.borrow(ctx).remove(&parting.0));
}

/// Runs `task` in the server's event loop. Any thread may call this.
pub fn on_main_thread<F: FnOnce(&Context) + Send + 'static>(task: F) {
    extern "C" fn run<F: FnOnce(&Context)>(task: *mut c_void) {
        // SAFETY: the server passes the box below, once.
        guarded(super::lasting_pointer(), unsafe { *Box::from_raw(task.cast::<F>()) });
    }
    // SAFETY: this function is thread-safe, and `run` takes the box back.
    unsafe { api!(RedisModule_EventLoopAddOneShot(Some(run::<F>), Box::into_raw(Box::new(task)).cast())) };
}

/// As [`on_main_thread`], for a task that may write. The event loop also runs in the middle of a slow script or
/// a load, but timers do not. And what a timer writes is replicated by itself, when it returns.
pub fn between_commands<F: FnOnce(&Context) + Send + 'static>(task: F) {
    extern "C" fn run<F: FnOnce(&Context)>(ctx: *mut raw::RedisModuleCtx, task: *mut c_void) {
        // SAFETY: the server passes the box below, once.
        guarded(ctx, unsafe { *Box::from_raw(task.cast::<F>()) });
    }
    on_main_thread(|ctx| {
        // SAFETY: the context is live, and `run` takes the box back.
        unsafe {
            api!(RedisModule_CreateTimer(ctx.0, 0, Some(run::<F>), Box::into_raw(Box::new(task)).cast()))
        };
    });
}
