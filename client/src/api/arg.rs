//! Keys, members and the names of reads, as bytes.

use bytes::Bytes;
use redis::{RedisWrite, ToSingleRedisArg};
use smallvec::SmallVec;

use hotsplit_core::placement::parse_sub_key;

/// The bytes of an argument, on the stack if they are few.
#[derive(Clone, Default)]
pub struct Arg(SmallVec<[u8; 64]>);

/// Keeps the names of different sorts of call apart.
#[derive(Clone, Copy)]
pub enum Sort {
    Read,
    ReadFromRow,
    Call,
}

impl Arg {
    #[inline]
    pub fn of(argument: impl ToSingleRedisArg) -> Self {
        let mut name = Self::default();
        argument.write_redis_args(&mut name);
        name
    }

    /// The key that an argument names: a sub-key stands for its key.
    #[inline]
    pub fn key(argument: impl ToSingleRedisArg) -> Self {
        let mut name = Self::of(argument);
        if let Some((key, _)) = parse_sub_key(&name) {
            name = Self(SmallVec::from_slice(&key));
        }
        name
    }

    /// Turns a key into the name of a call on it, and returns the key and the name. Different calls never
    /// get the same name.
    #[inline]
    pub fn qualify(&mut self, sort: Sort, fields: &[&[u8]]) -> (&[u8], &[u8]) {
        let key_length = self.len();
        for field in fields {
            self.0.extend_from_slice(field);
            self.0.extend_from_slice(&(field.len() as u32).to_le_bytes());
        }
        if !fields.is_empty() {
            self.0.extend_from_slice(&(key_length as u32).to_le_bytes());
        }
        self.0.push((sort as u8) << 1 | u8::from(fields.is_empty()));
        (&self[..key_length], self)
    }

    pub fn bytes(&self) -> Bytes {
        Bytes::copy_from_slice(self)
    }
}

impl std::ops::Deref for Arg {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl RedisWrite for Arg {
    #[inline]
    fn write_arg(&mut self, argument: &[u8]) {
        self.0.extend_from_slice(argument);
    }

    fn writer_for_next_arg(&mut self) -> impl std::io::Write + '_ {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_spells_the_name_of_another_call_does_not_share_it() {
        let name = |key: &[u8], sort, fields: &[&[u8]]| Arg::of(key).qualify(sort, fields).1.to_vec();
        let read = name(b"k", Sort::Read, &[b"HGET", b"f"]);
        let mut others = vec![name(b"k", Sort::Call, &[b"HGET", b"f"]), name(b"k", Sort::Read, &[b"HGETf"])];
        for length in 0..=read.len() {
            others.push(name(&read[..length], Sort::Read, &[]));
            others.push(name(&read[..length], Sort::Read, &[b"f"]));
        }
        assert!(!others.contains(&read));
    }
}
