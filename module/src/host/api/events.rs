//! What the server tells the module of: keyspace events, server events, the timer and `INFO`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use hotsplit_core::wire::Reply;
use redis_module::raw;

use super::filter::{self, Filtered};
use super::word::Word;
use super::{Context, OK, c_string, guarded, own_database, secrets};
use crate::engine::events::Event;
use crate::ports::Micros;

/// What the server calls the module for. A panic in any of these is contained.
pub trait Callbacks {
    /// Registers the settings and commands.
    fn load(ctx: &Context) -> Result<(), String>;
    fn command(ctx: &Context, words: &[Word]);
    fn tick_interval(ctx: &Context) -> Micros;
    fn tick(ctx: &Context);
    fn key_changed(ctx: &Context, event: &[u8], key: &[u8]);
    fn server_changed(ctx: &Context, event: Event);
    fn info(ctx: &Context) -> Vec<(&'static str, u64)>;
}

/// The classes of the events that can be for another database than the command's own.
const CROSSING_CLASSES: c_int = raw::REDISMODULE_NOTIFY_GENERIC | raw::REDISMODULE_NOTIFY_EXPIRED;

static ARE_CROSSING_CLASSES_DUE: AtomicBool = AtomicBool::new(false);

fn subscribe_to_keys<M: Callbacks>(ctx: &Context, classes: c_int) -> bool {
    // SAFETY: the context is live, and the callback has the signature that these events call for.
    unsafe {
        api!(RedisModule_SubscribeToKeyspaceEvents(ctx.0, classes & c_int::MAX, Some(on_key_event::<M>)))
            == OK
    }
}

pub(super) fn subscribe<M: Callbacks>(ctx: &Context) -> bool {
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
    // An AOF's commands pass no filter, so `own_database` could not undo what their events do.
    let is_before_aof = raw::REDISMODULE_CTX_FLAGS_SERVER_STARTUP | raw::REDISMODULE_CTX_FLAGS_AOF;
    let must_wait = own_database::is_at_risk() && ctx.flags().0 & is_before_aof == is_before_aof;
    ARE_CROSSING_CLASSES_DUE.store(must_wait, Relaxed);
    // SAFETY: the context is live, and each callback has the signature that its event calls for.
    unsafe {
        let subscribe = |id| {
            api!(RedisModule_SubscribeToServerEvent(
                ctx.0,
                raw::RedisModuleEvent { id, dataver: 1 },
                Some(on_server_event::<M>)
            )) == OK
        };
        server_events.into_iter().all(subscribe)
            && subscribe_to_keys::<M>(ctx, if must_wait { classes & !CROSSING_CLASSES } else { classes })
            && api!(RedisModule_RegisterInfoFunc(ctx.0, Some(on_info::<M>))) == OK
    }
}

/// Once the AOF is in, subscribes to the events that had to wait, and makes up for those it missed.
/// `has_started` says whether the server's event loop is running.
#[inline]
fn catch_up<M: Callbacks>(ctx: &Context, has_started: impl FnOnce() -> bool) {
    if !ARE_CROSSING_CLASSES_DUE.load(Relaxed) || ctx.flags().is_loading() || !has_started() {
        return;
    }
    ARE_CROSSING_CLASSES_DUE.store(false, Relaxed);
    subscribe_to_keys::<M>(ctx, CROSSING_CLASSES);
    M::server_changed(ctx, Event::Flush(None));
    let Reply::Bulk(info) = ctx.read(&[b"INFO", b"keyspace"], false) else { return };
    let number = |line: &str| line.strip_prefix("db")?.split(':').next()?.parse().ok();
    for db in String::from_utf8_lossy(&info).lines().filter_map(number) {
        ctx.in_db(db, report_as_loaded::<M>);
    }
}

fn report_as_loaded<M: Callbacks>(ctx: &Context) {
    extern "C" fn found<M: Callbacks>(
        ctx: *mut raw::RedisModuleCtx,
        key: *mut raw::RedisModuleString,
        _: *mut raw::RedisModuleKey,
        _: *mut c_void,
    ) {
        // SAFETY: the server passes a key name that is live for this call.
        let key = unsafe { &Word::slice(&key, 1)[0] };
        guarded(ctx, |ctx| M::key_changed(ctx, b"loaded", key));
    }
    // SAFETY: the cursor is ours until it is destroyed, and the callback changes no key.
    unsafe {
        let cursor = api!(RedisModule_ScanCursorCreate());
        while api!(RedisModule_Scan(ctx.0, cursor, Some(found::<M>), std::ptr::null_mut())) != 0 {}
        api!(RedisModule_ScanCursorDestroy(cursor));
    }
}

pub(super) fn start_timer<M: Callbacks>(ctx: &Context, after_ms: u64) {
    // SAFETY: the context is live, and the callback takes no data.
    unsafe {
        api!(RedisModule_CreateTimer(ctx.0, after_ms as i64, Some(on_timer::<M>), std::ptr::null_mut()))
    };
}

extern "C" fn on_timer<M: Callbacks>(ctx: *mut raw::RedisModuleCtx, _: *mut c_void) {
    guarded(ctx, |ctx| {
        start_timer::<M>(ctx, M::tick_interval(ctx) / 1000);
        catch_up::<M>(ctx, || true);
        own_database::sweep(ctx);
        M::tick(ctx);
    });
}

extern "C" fn on_key_event<M: Callbacks>(
    ctx: *mut raw::RedisModuleCtx,
    _: c_int,
    event: *const c_char,
    key: *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: the server passes a C string and a key name that are live for this call.
    let (event, key) = unsafe { (CStr::from_ptr(event), &Word::slice(&key, 1)[0]) };
    guarded(ctx, |ctx| M::key_changed(ctx, event.to_bytes(), key));
    if own_database::is_at_risk() {
        guarded(ctx, |ctx| own_database::restore(ctx, event.to_bytes(), key));
    }
    OK
}

extern "C" fn on_server_event<M: Callbacks>(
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
    guarded(ctx, |ctx| {
        if matches!(event, Event::ConfigChanged) {
            follow_config::<M>(ctx);
        }
        M::server_changed(ctx, event);
    });
}

/// Has the command filter in place just while it is needed: on Redis 8, it adds a sixth to the cost of every `GET`.
pub(super) fn follow_config<M: Callbacks>(ctx: &Context) {
    filter::set(ctx, own_database::is_at_risk() || secrets::are_at_risk(ctx), on_command::<M>);
}

extern "C" fn on_command<M: Callbacks>(command: *mut raw::RedisModuleCommandFilterCtx) {
    guarded(super::lasting_pointer(), |ctx| {
        let mut command = Filtered(command);
        secrets::hide(ctx, &mut command);
        if own_database::is_at_risk() {
            // Modules run commands before the AOF is read, and a connection can before the first timer.
            catch_up::<M>(ctx, || own_database::is_from_connection(&command));
            own_database::note(ctx, &command);
        }
    });
}

extern "C" fn on_info<M: Callbacks>(info: *mut raw::RedisModuleInfoCtx, is_crash_report: c_int) {
    // A crash may have struck anywhere, on any thread.
    if is_crash_report != 0 {
        return;
    }
    guarded(super::lasting_pointer(), |ctx| {
        // SAFETY: the info context is live, and the names are copied.
        unsafe {
            api!(RedisModule_InfoAddSection(info, c"".as_ptr()));
            for (name, value) in M::info(ctx) {
                api!(RedisModule_InfoAddFieldULongLong(info, c_string(name.as_bytes()).as_ptr(), value));
            }
        }
    });
}
