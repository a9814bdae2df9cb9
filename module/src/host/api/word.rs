//! The server's strings.

use std::ffi::CString;
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};

use redis_module::raw;

use super::OK;

/// A string that something else owns, such as an argument of the running command.
#[repr(transparent)]
pub struct Word(NonNull<raw::RedisModuleString>);

impl Word {
    /// # Safety
    /// `pointers` must lead to `count` live strings that outlive `'a`.
    pub(super) unsafe fn slice<'a>(pointers: *const *mut raw::RedisModuleString, count: usize) -> &'a [Self] {
        // SAFETY: `Word` has the layout of a pointer that is not null.
        unsafe { std::slice::from_raw_parts(pointers.cast(), count) }
    }

    pub(super) fn as_ptr(&self) -> *mut raw::RedisModuleString {
        self.0.as_ptr()
    }

    /// As Redis reads an integer argument.
    pub fn integer(&self) -> Option<i64> {
        let mut number = 0;
        // SAFETY: the string is live, and `number` is a valid place for the result.
        (unsafe { api!(RedisModule_StringToLongLong(self.as_ptr(), &mut number)) } == OK).then_some(number)
    }

    pub fn is(&self, keyword: &str) -> bool {
        self.eq_ignore_ascii_case(keyword.as_bytes())
    }
}

impl Deref for Word {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let mut length = 0;
        // SAFETY: the bytes belong to the string, which is live and unchanged while it is borrowed.
        unsafe {
            let bytes = api!(RedisModule_StringPtrLen(self.as_ptr(), &mut length));
            std::slice::from_raw_parts(bytes.cast(), length)
        }
    }
}

/// One reference to a string.
#[repr(transparent)]
pub(super) struct OwnedWord(Word);

impl OwnedWord {
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the bytes are copied. With no context, the string is ours to free. It is never null.
        unsafe {
            Self(Word(NonNull::new_unchecked(api!(RedisModule_CreateString(
                null_mut(),
                bytes.as_ptr().cast(),
                bytes.len()
            )))))
        }
    }

    pub fn share(word: &Word) -> Self {
        // SAFETY: the string is live. This adds a reference, or copies one that is on the stack.
        unsafe { Self(Word(NonNull::new_unchecked(api!(RedisModule_HoldString(null_mut(), word.as_ptr()))))) }
    }

    /// # Safety
    /// `pointer` must be null, or a reference that the caller has to free.
    pub unsafe fn take(pointer: *mut raw::RedisModuleString) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(Word(pointer)))
    }

    /// The words as the array of pointers that the API takes.
    pub fn array(words: &[Self]) -> *mut *mut raw::RedisModuleString {
        words.as_ptr().cast_mut().cast()
    }
}

impl Deref for OwnedWord {
    type Target = Word;

    fn deref(&self) -> &Word {
        &self.0
    }
}

impl Drop for OwnedWord {
    fn drop(&mut self) {
        // SAFETY: this reference is ours, and the module uses no automatic memory management.
        unsafe { api!(RedisModule_FreeString(null_mut(), self.as_ptr())) };
    }
}

/// As Redis reads one end of a range of scores, which is laxer than how it reads a score.
pub fn parse_bound(text: &[u8]) -> Option<f64> {
    let text = CString::new(text).ok()?;
    let mut end = null_mut();
    // SAFETY: the text ends in a NUL, and `end` is left pointing into it.
    let (number, is_whole_text) = unsafe { (libc::strtod(text.as_ptr(), &mut end), *end == 0) };
    (is_whole_text && !number.is_nan()).then_some(number)
}

pub fn parse_score(text: &[u8]) -> Option<f64> {
    let mut number = 0.0;
    // SAFETY: the string is live, and `number` is a valid place for the result.
    (unsafe { api!(RedisModule_StringToDouble(OwnedWord::new(text).as_ptr(), &mut number)) } == OK)
        .then_some(number)
}
