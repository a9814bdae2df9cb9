//! Settings that `CONFIG` reads and writes.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw;

use super::word::{OwnedWord, Word};
use super::{Context, ERR, Locked, OK, secrets};

pub struct Number {
    name: &'static CStr,
    range: RangeInclusive<i64>,
    flags: u32,
    value: AtomicI64,
}

impl Number {
    pub const fn new(name: &'static CStr, default: i64, range: RangeInclusive<i64>) -> Self {
        Self { name, range, flags: 0, value: AtomicI64::new(default) }
    }

    /// One that takes units, such as `64mb`.
    pub const fn bytes(name: &'static CStr, default: i64) -> Self {
        Self { flags: raw::REDISMODULE_CONFIG_MEMORY, ..Self::new(name, default, 0..=i64::MAX) }
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.value.load(Relaxed) as u64
    }

    pub fn name(&self) -> &'static str {
        self.name.to_str().unwrap_or_default()
    }

    fn register(&'static self, ctx: &Context) -> bool {
        extern "C" fn get(_: *const c_char, setting: *mut c_void) -> i64 {
            // SAFETY: the private data is the static that was registered.
            unsafe { &*setting.cast::<Number>() }.value.load(Relaxed)
        }
        extern "C" fn set(
            _: *const c_char,
            value: i64,
            setting: *mut c_void,
            _: *mut *mut raw::RedisModuleString,
        ) -> c_int {
            // SAFETY: the private data is the static that was registered.
            unsafe { &*setting.cast::<Number>() }.value.store(value, Relaxed);
            OK
        }
        let (name, default, setting) =
            (self.name.as_ptr(), self.value.load(Relaxed), std::ptr::from_ref(self).cast_mut().cast());
        let (min, max) = (*self.range.start(), *self.range.end());
        // SAFETY: the name and the setting are static.
        unsafe {
            api!(RedisModule_RegisterNumericConfig(
                ctx.0,
                name,
                default,
                self.flags,
                min,
                max,
                Some(get),
                Some(set),
                None,
                setting
            )) == OK
        }
    }
}

/// Empty by default.
pub struct Text {
    name: &'static CStr,
    is_secret: bool,
    value: Locked<Option<OwnedWord>>,
}

impl Text {
    pub const fn new(name: &'static CStr, is_secret: bool) -> Self {
        Self { name, is_secret, value: Locked::new() }
    }

    pub fn with<T>(&self, ctx: &Context, read: impl FnOnce(&[u8]) -> T) -> T {
        read(self.value.borrow(ctx).as_ref().map_or(&[], |value| value))
    }

    fn register(&'static self, ctx: &Context) -> bool {
        extern "C" fn get(_: *const c_char, setting: *mut c_void) -> *mut raw::RedisModuleString {
            let ctx = Context(super::lasting_pointer());
            // SAFETY: the private data is the static that was registered. The server copies the string at once.
            let mut value = unsafe { &*setting.cast::<Text>() }.value.borrow(&ctx);
            value.get_or_insert_with(|| OwnedWord::new(b"")).as_ptr()
        }
        extern "C" fn set(
            _: *const c_char,
            value: *mut raw::RedisModuleString,
            setting: *mut c_void,
            _: *mut *mut raw::RedisModuleString,
        ) -> c_int {
            let ctx = Context(super::lasting_pointer());
            // SAFETY: the private data is the static that was registered, and the value is live for this call.
            let (setting, value) = unsafe { (&*setting.cast::<Text>(), &Word::slice(&value, 1)[0]) };
            let value = if setting.is_secret { secrets::reveal(&ctx, value) } else { Some(value.to_vec()) };
            let Some(value) = value else { return ERR };
            *setting.value.borrow(&ctx) = Some(OwnedWord::new(&value));
            OK
        }
        let flags = if self.is_secret { raw::REDISMODULE_CONFIG_SENSITIVE } else { 0 };
        let setting = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the name, the default and the setting are static.
        unsafe {
            api!(RedisModule_RegisterStringConfig(
                ctx.0,
                self.name.as_ptr(),
                c"".as_ptr(),
                flags,
                Some(get),
                Some(set),
                None,
                setting
            )) == OK
        }
    }
}

impl Context {
    /// Registers the settings, and gives them their values from the server's configuration.
    pub fn load_settings(&self, numbers: &[&'static Number], texts: &[&'static Text]) -> bool {
        numbers.iter().all(|setting| setting.register(self))
            && texts.iter().all(|setting| setting.register(self))
            // SAFETY: the context is live, and the settings are registered.
            && unsafe { api!(RedisModule_LoadConfigs(self.0)) } == OK
    }
}
