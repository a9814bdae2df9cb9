//! One cursor over a command's arguments, for every parser.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use bytes::Bytes;
use hotsplit_core::split::Creation;
use hotsplit_core::{Error, ErrorExt, Result};

use crate::ports::{Host, Micros};

/// Longer than any process lives, and short enough to add to any clock.
const MAX_AGE_MS: u64 = 1 << 42;

#[derive(Clone, Copy)]
pub struct Args<'a>(&'a [&'a [u8]]);

pub fn syntax_error() -> Error {
    Error::invalid("syntax error")
}

pub fn max_age(ms: u64) -> Micros {
    ms.min(MAX_AGE_MS) * 1000
}

/// As Redis reads an integer argument: with no plus sign, no leading zero and no space.
#[inline]
fn integer(word: &[u8]) -> Option<i64> {
    let is_canonical = matches!(word, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    str::from_utf8(word).ok().filter(|_| is_canonical)?.parse().ok()
}

impl<'a> Args<'a> {
    pub fn new(words: &'a [&'a [u8]]) -> Self {
        Self(words)
    }

    pub fn rest(self) -> &'a [&'a [u8]] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn word(&mut self) -> Result<&'a [u8]> {
        self.0.split_off_first().copied().ok_or_else(syntax_error)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<Bytes> {
        self.word().map(Bytes::copy_from_slice)
    }

    /// Takes the next word if it is this one, in any case.
    #[inline]
    pub fn keyword(&mut self, keyword: &str) -> bool {
        self.0.first().is_some_and(|word| word.eq_ignore_ascii_case(keyword.as_bytes()))
            && self.word().is_ok()
    }

    /// Takes `keyword` if it comes next, and notes that in `is_set`.
    #[inline]
    pub fn flag(&mut self, keyword: &str, is_set: &mut bool) -> bool {
        let is_next = self.keyword(keyword);
        *is_set |= is_next;
        is_next
    }

    #[inline]
    pub fn integer(&mut self) -> Result<i64> {
        integer(self.word()?).ok_or_else(|| Error::invalid("value is not an integer or out of range"))
    }

    pub fn within(&mut self, what: &str, range: RangeInclusive<u64>) -> Result<u64> {
        let number = u64::try_from(self.integer()?).ok().filter(|number| range.contains(number));
        number.ok_or_else(|| match *range.end() {
            u64::MAX => Error::invalid(format_args!("{what} must be at least {}", range.start())),
            end => Error::invalid(format_args!("{what} must be from {} to {end}", range.start())),
        })
    }

    /// `keyword n`, if it comes next.
    #[inline]
    pub fn option(
        &mut self,
        keyword: &str,
        range: RangeInclusive<u64>,
        value: &mut Option<u64>,
    ) -> Result<bool> {
        let is_next = self.keyword(keyword);
        if is_next {
            *value = Some(self.within(keyword, range)?);
        }
        Ok(is_next)
    }

    pub fn score(&mut self, host: &dyn Host) -> Result<f64> {
        let word = self.word()?;
        // Whole numbers are the usual scores, and far quicker to read.
        let score = integer(word).map(|whole| whole as f64).or_else(|| host.parse_score(word));
        score.ok_or_else(|| Error::invalid("value is not a valid float"))
    }

    pub fn cursor(&mut self) -> Result<u64> {
        str::from_utf8(self.word()?)
            .ok()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| Error::invalid("invalid cursor"))
    }

    /// A peer message, which takes all the words that are left.
    #[inline]
    pub fn message(self) -> Cow<'a, [u8]> {
        match self.0 {
            [word] => Cow::Borrowed(*word),
            words => Cow::Owned(words.concat()),
        }
    }

    #[inline]
    pub fn max_age(&mut self, value: &mut Option<Micros>) -> Result<bool> {
        let mut ms = None;
        let is_next = self.option("MAXAGE", 0..=u64::MAX, &mut ms)?;
        *value = ms.map(max_age).or(*value);
        Ok(is_next)
    }

    pub fn parts(&mut self, value: &mut Option<usize>) -> Result<bool> {
        let mut parts = None;
        let is_next = self.option("PARTS", 1..=u64::MAX, &mut parts)?;
        *value = parts.map(|parts| usize::try_from(parts).unwrap_or(usize::MAX)).or(*value);
        Ok(is_next)
    }

    /// `EX seconds` or `PARTS n`, if one comes next.
    #[inline]
    pub fn creation(&mut self, creation: &mut Creation) -> Result<bool> {
        if !self.keyword("EX") {
            return self.parts(&mut creation.parts);
        }
        creation.ttl_s = Some(self.integer()?);
        Ok(true)
    }

    /// Takes the options that `take` knows, in any order, up to the end.
    #[inline]
    pub fn options(mut self, mut take: impl FnMut(&mut Self) -> Result<bool>) -> Result<()> {
        while !self.is_empty() {
            if !take(&mut self)? {
                return Err(syntax_error());
            }
        }
        Ok(())
    }

    /// Takes the options that `take` knows and `MAXAGE`, up to the end.
    #[inline]
    pub fn read_options(self, mut take: impl FnMut(&mut Self) -> Result<bool>) -> Result<Option<Micros>> {
        let mut max_age = None;
        self.options(|args| Ok(args.max_age(&mut max_age)? || take(args)?))?;
        Ok(max_age)
    }
}
