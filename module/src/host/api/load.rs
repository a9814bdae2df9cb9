//! Loading the module.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw;

use super::{Callbacks, Context, ERR, LASTING, OK, events, flavor, guarded};

/// 7.0.5: the first that lets an inner command respect the memory limit.
const OLDEST_SERVER: c_int = 0x07_00_05;
/// Valkey refuses atomic slot migration unless every module sets this option.
const VALKEY_ATOMIC_MIGRATION: c_int = 1 << 5;
/// The server's commands that the module runs or replicates. Were one renamed, a write would not reach the replicas.
const NEEDED_COMMANDS: &str = "GET SET SETRANGE DEL UNLINK EXPIRE PEXPIREAT PERSIST RENAME HSET HDEL HSCAN \
                               ZADD ZREM ZCOUNT ZRANK ZRANGE ZREMRANGEBYRANK ZSCAN PING WAIT INFO COMMAND HELLO";

/// Defines the two functions that the server looks for, given the type that has the [`Callbacks`].
macro_rules! export {
    ($callbacks:ty) => {
        #[allow(unsafe_code)]
        mod exported {
            use std::ffi::{c_int, c_void};

            use super::*;

            #[unsafe(no_mangle)]
            extern "C" fn RedisModule_OnLoad(
                ctx: *mut c_void,
                _: *mut c_void,
                argument_count: c_int,
            ) -> c_int {
                // SAFETY: the server passes a live context.
                unsafe { $crate::host::api::on_load::<$callbacks>(ctx.cast(), argument_count) }
            }

            #[unsafe(no_mangle)]
            extern "C" fn RedisModule_OnUnload(ctx: *mut c_void) -> c_int {
                // SAFETY: the server passes a live context.
                unsafe { $crate::host::api::on_unload(ctx.cast()) }
            }
        }
    };
}
pub(crate) use export;

/// # Safety
/// The context must be live.
pub unsafe fn on_load<M: Callbacks>(ctx: *mut raw::RedisModuleCtx, argument_count: c_int) -> c_int {
    let version =
        [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
    let version = version.iter().fold(0, |number, field| number * 100 + field.parse().unwrap_or(0));
    // SAFETY: the context is live. This binds the API, so nothing may allocate before it.
    if unsafe {
        raw::Export_RedisModule_Init(ctx, c"hotsplit".as_ptr(), version, raw::REDISMODULE_APIVER_1 as c_int)
    } != OK
    {
        return ERR;
    }
    let loaded = guarded(ctx, |ctx| {
        load::<M>(ctx, argument_count).map_err(|reason| ctx.warn(&format!("hotsplit cannot load: {reason}")))
    });
    if loaded == Some(Ok(())) { OK } else { ERR }
}

/// # Safety
/// The context must be live.
pub unsafe fn on_unload(ctx: *mut raw::RedisModuleCtx) -> c_int {
    guarded(ctx, |ctx| {
        ctx.warn("hotsplit cannot be unloaded, as other nodes may hold its leases: restart without it")
    });
    ERR
}

fn load<M: Callbacks>(ctx: &Context, argument_count: c_int) -> Result<(), String> {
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
    M::load(ctx)?;
    if !events::subscribe::<M>(ctx) {
        return Err("the server refused a subscription to its events".into());
    }
    events::follow_config::<M>(ctx);
    // Last, since a failed load unmaps the code that a timer would run.
    events::start_timer::<M>(ctx, 1);
    Ok(())
}
