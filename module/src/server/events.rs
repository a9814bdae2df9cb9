//! What the server tells the module of: keyspace events, server events, the timer and `INFO`.

use std::ffi::{CStr, c_char, c_int, c_void};

use redis_module::raw;

use super::word::Word;
use super::{Ctx, OK, c_string, guarded};
use crate::node::{events, stats};

pub enum Event {
    RoleChanged,
    LoadEnded,
    /// One database, or all of them, is about to be emptied.
    Flush(Option<usize>),
    SwapDb(usize, usize),
    ConfigChanged,
}

pub(super) fn subscribe(ctx: &Ctx) -> bool {
    let server_events = [
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
        raw::REDISMODULE_EVENT_LOADING,
        raw::REDISMODULE_EVENT_FLUSHDB,
        raw::REDISMODULE_EVENT_SWAPDB,
        raw::REDISMODULE_EVENT_CONFIG,
    ];
    // Every class that reports a change, also those of types that later servers add. Left out are
    // the two channel kinds, misses, and the classes that only repeat another event.
    let repeats = raw::REDISMODULE_NOTIFY_NEW
        | raw::REDISMODULE_NOTIFY_OVERWRITTEN
        | raw::REDISMODULE_NOTIFY_TYPE_CHANGED;
    let classes = !(raw::REDISMODULE_NOTIFY_KEYSPACE
        | raw::REDISMODULE_NOTIFY_KEYEVENT
        | raw::REDISMODULE_NOTIFY_KEY_MISS
        | repeats);
    // SAFETY: the context is live, and each callback has the signature that its event calls for.
    unsafe {
        let subscribe = |id| {
            api!(RedisModule_SubscribeToServerEvent(
                ctx.0,
                raw::RedisModuleEvent { id, dataver: 1 },
                Some(on_server_event)
            )) == OK
        };
        server_events.into_iter().all(subscribe)
            && api!(RedisModule_SubscribeToKeyspaceEvents(ctx.0, classes & c_int::MAX, Some(on_key_event)))
                == OK
            && api!(RedisModule_RegisterInfoFunc(ctx.0, Some(on_info))) == OK
    }
}

pub(super) fn start_timer(ctx: &Ctx, after_ms: u64) {
    // SAFETY: the context is live, and the callback takes no data.
    unsafe { api!(RedisModule_CreateTimer(ctx.0, after_ms as i64, Some(on_timer), std::ptr::null_mut())) };
}

extern "C" fn on_timer(ctx: *mut raw::RedisModuleCtx, _: *mut c_void) {
    guarded(ctx, |ctx| {
        start_timer(ctx, events::tick_ms());
        events::tick(ctx);
    });
}

extern "C" fn on_key_event(
    ctx: *mut raw::RedisModuleCtx,
    _: c_int,
    event: *const c_char,
    key: *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: the server passes a C string and a key name that are live for this call.
    let (event, key) = unsafe { (CStr::from_ptr(event), &Word::slice(&key, 1)[0]) };
    guarded(ctx, |ctx| events::key_changed(ctx, event.to_bytes(), key));
    OK
}

extern "C" fn on_server_event(
    ctx: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    let event = match (event.id, subevent) {
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => Event::RoleChanged,
        (raw::REDISMODULE_EVENT_LOADING, raw::REDISMODULE_SUBEVENT_LOADING_ENDED) => Event::LoadEnded,
        (raw::REDISMODULE_EVENT_CONFIG, _) => Event::ConfigChanged,
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_START) => {
            // SAFETY: this is the data that the event carries.
            Event::Flush(usize::try_from(unsafe { (*data.cast::<raw::RedisModuleFlushInfo>()).dbnum }).ok())
        }
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: this is the data that the event carries.
            let swap = unsafe { &*data.cast::<raw::RedisModuleSwapDbInfo>() };
            Event::SwapDb(swap.dbnum_first as usize, swap.dbnum_second as usize)
        }
        _ => return,
    };
    guarded(ctx, |ctx| events::server_changed(ctx, event));
}

extern "C" fn on_info(info: *mut raw::RedisModuleInfoCtx, is_crash_report: c_int) {
    // A crash may have struck anywhere, on any thread.
    if is_crash_report != 0 {
        return;
    }
    guarded(super::load::lasting_pointer(), |ctx| {
        // SAFETY: the info context is live, and the names are copied.
        unsafe {
            api!(RedisModule_InfoAddSection(info, c"".as_ptr()));
            for (name, value) in stats::report(ctx) {
                api!(RedisModule_InfoAddFieldULongLong(info, c_string(name.as_bytes()).as_ptr(), value));
            }
        }
    });
}
