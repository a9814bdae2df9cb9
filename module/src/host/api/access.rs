//! The caller's user, and what its ACL allows.

use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

use redis_module::raw::{self, RedisModuleString, RedisModuleUser};

use super::word::OwnedWord;
use super::{Context, ContextFlags, OK, flavor};

/// Takes a user, a command's words, their number, a database, and a place for the reason or null.
type CheckInDatabase = unsafe extern "C" fn(
    *mut RedisModuleUser,
    *mut *mut RedisModuleString,
    c_int,
    c_int,
    *mut c_int,
) -> c_int;

/// Valkey has this from 9.1, where an ACL can name databases. The older check refuses such a user everything.
static CHECK_IN_DATABASE: LazyLock<Option<CheckInDatabase>> = LazyLock::new(|| {
    let function = flavor::function(c"ValkeyModule_ACLCheckPermissions")?;
    // SAFETY: this is the signature of the function of that name.
    Some(unsafe { std::mem::transmute::<NonNull<std::ffi::c_void>, CheckInDatabase>(function) })
});

/// Whether a user's rules, as one string, can stand for all that the user may do. These servers keep
/// that string until the user changes, and have no permissions that lie outside it. Redis 7.0 derives
/// it in a way that can end the server once a module has been unloaded. The later ones end it only
/// for a rule that `ACL LIST` ends it for too, such as one with a stray quote.
static DO_RULES_TELL_ALL: LazyLock<bool> = LazyLock::new(|| {
    let first_unknown = if flavor::is_valkey() { 0x09_02_00 } else { 0x09_00_00 };
    (0x07_02_00..first_unknown).contains(&flavor::version())
});

/// A command in the form that the server checks. Its words must reach at least to its last key.
pub struct Phrase {
    words: Vec<OwnedWord>,
    /// The rules and the database under which it last passed. While this reference is held, no other
    /// rules can be at the same address.
    passed: Option<(OwnedWord, usize)>,
}

impl Phrase {
    pub fn new(words: &[&[u8]]) -> Self {
        Self { words: words.iter().map(|word| OwnedWord::new(word)).collect(), passed: None }
    }

    /// Replaces the word after the command's name.
    #[inline]
    pub fn set_key(&mut self, key: &[u8]) {
        if let Some(word) = self.words.get_mut(1).filter(|word| ****word != *key) {
            (*word, self.passed) = (OwnedWord::new(key), None);
        }
    }
}

/// It points into the server's list of users, so it must not outlive the command that looked it up.
pub struct User {
    name: OwnedWord,
    /// Null if the user is not in that list, as one that another module made.
    handle: *mut RedisModuleUser,
}

impl Context {
    /// `None` if another module is the caller.
    #[inline]
    pub fn user(&self, flags: ContextFlags) -> Option<User> {
        // SAFETY: both return null or a string of ours. Redis 7.0 crashes in the first if the client
        // has no user, as another module's has not; so it is used only for connections and scripts.
        let name = unsafe {
            OwnedWord::take(if flags.can_block() || flags.0 & raw::REDISMODULE_CTX_FLAGS_LUA != 0 {
                api!(RedisModule_GetCurrentUserName(self.0))
            } else {
                api!(RedisModule_GetClientUserNameById(self.0, api!(RedisModule_GetClientId(self.0))))
            })
        }?;
        // SAFETY: the name is live.
        let handle = unsafe { api!(RedisModule_GetModuleUserFromUserName(name.as_ptr())) };
        Some(User { name, handle })
    }
}

impl User {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// Whether one of the user's selectors allows this command, on its keys and in this database.
    ///
    /// The server tells no module of a change to an ACL. So a pass is reused only if the user still has
    /// the very same string of rules, which is looked up for every command.
    #[inline]
    pub fn may_run(&self, phrase: &mut Phrase, db: usize) -> bool {
        if self.handle.is_null() || phrase.words.is_empty() {
            return false;
        }
        // SAFETY: the user is live, and the result is a reference of ours.
        let rules = DO_RULES_TELL_ALL
            .then(|| unsafe { OwnedWord::take(api!(RedisModule_GetModuleUserACLString(self.handle))) });
        let present = rules.flatten().map(|rules| (rules, db));
        let identity = |(rules, db): &(OwnedWord, usize)| (rules.as_ptr(), *db);
        if present.is_some() && present.as_ref().map(identity) == phrase.passed.as_ref().map(identity) {
            return true;
        }
        let is_allowed = self.check(&phrase.words, db);
        phrase.passed = present.filter(|_| is_allowed);
        is_allowed
    }

    fn check(&self, words: &[OwnedWord], db: usize) -> bool {
        let (array, count) = (OwnedWord::array(words), words.len() as c_int);
        // SAFETY: the words are live, and so is the user: no hotsplit command runs anything that deletes one.
        OK == unsafe {
            match *CHECK_IN_DATABASE {
                Some(check) => check(self.handle, array, count, db as c_int, null_mut()),
                None => api!(RedisModule_ACLCheckCommandPermissions(self.handle, array, count)),
            }
        }
    }
}

impl Drop for User {
    #[inline]
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the handle is ours, and freeing it leaves the user itself alone.
            unsafe { api!(RedisModule_FreeModuleUser(self.handle)) };
        }
    }
}
