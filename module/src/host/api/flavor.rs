//! Which server this is, and what its API offers.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{NonNull, null_mut};

use redis_module::raw;

/// As `0x00MMmmpp`, or 0 if the server is too old to say. Valkey gives its own version.
pub(super) fn version() -> c_int {
    // SAFETY: the API's pointers are written only by the call that bound them.
    unsafe { raw::RedisModule_GetServerVersion.map_or(0, |version| version()) }
}

/// A function of the API that the bindings do not know.
pub(super) fn function(name: &CStr) -> Option<NonNull<c_void>> {
    let mut function: *mut c_void = null_mut();
    // SAFETY: the second argument is a place for one pointer, which is left alone if the name is unknown.
    unsafe { api!(RedisModule_GetApi(name.as_ptr(), (&raw mut function).cast())) };
    NonNull::new(function)
}

pub(super) fn is_valkey() -> bool {
    function(c"ValkeyModule_GetServerVersion").is_some()
}

/// Whether a module's commands can be in ACL categories. On Redis 7.0 they cannot.
pub fn has_acl_categories() -> bool {
    // SAFETY: the API's pointers are written only by the call that bound them.
    unsafe { raw::RedisModule_SetCommandACLCategories }.is_some()
}

/// Whether a key can be opened with no statistics, no event and no expiry. On Redis 7.0 it cannot.
#[inline]
pub(super) fn has_quiet_opening() -> bool {
    // SAFETY: the API's pointers are written only by the call that bound them.
    unsafe { raw::RedisModule_GetOpenKeyModesAll }.is_some()
}
