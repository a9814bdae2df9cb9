//! The caller's user, and what its ACL allows.

use redis_module::raw;

use super::word::OwnedWord;
use super::{Ctx, OK};

pub struct User(OwnedWord);

impl Ctx {
    /// `None` if another module is the caller.
    #[inline]
    pub fn user(&self, flags: super::Flags) -> Option<User> {
        // SAFETY: both return null or a string of ours. Redis 7.0 crashes in the first if the client
        // has no user, as another module's has not; so it is used only for connections and scripts.
        let name = unsafe {
            OwnedWord::take(if flags.can_block() || flags.0 & raw::REDISMODULE_CTX_FLAGS_LUA != 0 {
                api!(RedisModule_GetCurrentUserName(self.0))
            } else {
                api!(RedisModule_GetClientUserNameById(self.0, api!(RedisModule_GetClientId(self.0))))
            })
        };
        name.map(User)
    }
}

impl User {
    pub fn name(&self) -> &[u8] {
        &self.0
    }

    fn check(&self, check: impl FnOnce(*mut raw::RedisModuleUser) -> std::ffi::c_int) -> bool {
        // SAFETY: the handle is null or ours, and freeing it leaves the user itself alone.
        unsafe {
            let user = api!(RedisModule_GetModuleUserFromUserName(self.0.as_ptr()));
            !user.is_null() && (check(user) == OK, api!(RedisModule_FreeModuleUser(user))).0
        }
    }

    /// Whether the user may run this command on its keys. The words must reach at least to the last key.
    pub fn may_run(&self, words: &[&[u8]]) -> bool {
        let words: Vec<_> = words.iter().map(|word| OwnedWord::new(word)).collect();
        // SAFETY: the user and the words are live for the call.
        self.check(|user| unsafe {
            api!(RedisModule_ACLCheckCommandPermissions(user, OwnedWord::array(&words), words.len() as _))
        })
    }

    pub fn may_read(&self, key: &[u8]) -> bool {
        let key = OwnedWord::new(key);
        // SAFETY: the user and the key are live for the call.
        self.check(|user| unsafe {
            api!(RedisModule_ACLCheckKeyPermissions(user, key.as_ptr(), raw::REDISMODULE_CMD_KEY_ACCESS as _))
        })
    }
}
