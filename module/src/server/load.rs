//! Loading the module.

use std::ffi::c_int;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw;

use super::{Ctx, ERR, OK, events, filter, flavor, guarded};
use crate::commands;
use crate::node::settings;

/// 7.0.5: the first that lets an inner command respect the memory limit.
const OLDEST_SERVER: c_int = 0x07_00_05;
/// Valkey refuses atomic slot migration unless every module sets this option.
const VALKEY_ATOMIC_MIGRATION: c_int = 1 << 5;
/// The server's commands that the module runs or replicates. Were one renamed, a write would not reach the replicas.
const NEEDED_COMMANDS: &str = "GET SET SETRANGE DEL UNLINK EXPIRE PEXPIREAT PERSIST RENAME HSET HDEL HSCAN \
                               ZADD ZREM ZCOUNT ZRANK ZRANGE ZREMRANGEBYRANK ZSCAN PING WAIT INFO COMMAND HELLO";

static LASTING: AtomicPtr<raw::RedisModuleCtx> = AtomicPtr::new(std::ptr::null_mut());

/// A context that is never freed, for callbacks that come without one.
pub(super) fn lasting_pointer() -> *mut raw::RedisModuleCtx {
    LASTING.load(Relaxed)
}

pub(super) fn lasting_context(_proof: &Ctx) -> Ctx {
    Ctx(lasting_pointer())
}

#[unsafe(no_mangle)]
extern "C" fn RedisModule_OnLoad(
    ctx: *mut raw::RedisModuleCtx,
    _: *mut *mut raw::RedisModuleString,
    argument_count: c_int,
) -> c_int {
    let version =
        [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
    let version = version.iter().fold(0, |number, field| number * 100 + field.parse().unwrap_or(0));
    // SAFETY: the server passes a live context. This binds the API, so nothing may allocate before it.
    if unsafe {
        raw::Export_RedisModule_Init(ctx, c"hotsplit".as_ptr(), version, raw::REDISMODULE_APIVER_1 as c_int)
    } != OK
    {
        return ERR;
    }
    let loaded = guarded(ctx, |ctx| {
        load(ctx, argument_count).map_err(|reason| ctx.warn(&format!("hotsplit cannot load: {reason}")))
    });
    if loaded == Some(Ok(())) { OK } else { ERR }
}

#[unsafe(no_mangle)]
extern "C" fn RedisModule_OnUnload(ctx: *mut raw::RedisModuleCtx) -> c_int {
    guarded(ctx, |ctx| {
        ctx.warn("hotsplit cannot be unloaded, as other nodes may hold its leases: restart without it")
    });
    ERR
}

fn load(ctx: &Ctx, argument_count: c_int) -> Result<(), String> {
    if flavor::version() < OLDEST_SERVER {
        return Err("it needs Redis 7.0.5 or later, or Valkey".into());
    }
    if argument_count != 0 {
        return Err("it takes no arguments; set hotsplit.lease-ms and the rest as configuration".into());
    }
    let mut needed = NEEDED_COMMANDS.split(' ').chain(ctx.flags().is_cluster().then_some("CLUSTER"));
    if let Some(missing) = needed.find(|command| ctx.key_positions(&[command.as_bytes()]).is_none()) {
        return Err(format!("it needs the command {missing}, which this server has renamed"));
    }
    // SAFETY: the context is live. The function that lists the options is missing on older servers.
    unsafe {
        LASTING.store(api!(RedisModule_GetDetachedThreadSafeContext(ctx.0)), Relaxed);
        let known = raw::RedisModule_GetModuleOptionsAll.map_or(0, |all| all());
        let options = raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
            | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
        api!(RedisModule_SetModuleOptions(ctx.0, options as c_int | known & VALKEY_ATOMIC_MIGRATION));
    }
    let are_registered = settings::NUMBERS.iter().all(|setting| setting.register(ctx))
        && settings::TEXTS.iter().all(|setting| setting.register(ctx));
    // SAFETY: the context is live, and the settings are registered.
    if !are_registered || unsafe { api!(RedisModule_LoadConfigs(ctx.0)) } != OK {
        return Err("a hotsplit.* setting is out of range".into());
    }
    let containers = commands::containers().map(|container| (container, None));
    for (command, index) in containers.into_iter().chain(commands::declarations().zip((0..).map(Some))) {
        if !command.register(ctx, index) {
            return Err(format!("the server refused to register {}", command.name));
        }
    }
    if !events::subscribe(ctx) {
        return Err("the server refused a subscription to its events".into());
    }
    filter::follow_config(ctx);
    // Last, since a failed load unmaps the code that a timer would run.
    events::start_timer(ctx, 1);
    Ok(())
}
