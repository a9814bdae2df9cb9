//! Where a key's sub-keys go, and which of them serves an id, a buyer or a member.
//!
//! These functions are part of the contract: a client in any language may route by them.

use std::borrow::Cow;
use std::sync::LazyLock;

use crc16::{State, XMODEM};

/// The number of slots in a Redis Cluster.
///
/// ```
/// # use hotsplit_core as hotsplit;
/// use hotsplit::placement::{SLOTS, parse_sub_key, sub_key};
/// let last = sub_key(b"page", SLOTS - 1);
/// assert_eq!(parse_sub_key(&last).map(|(_, slot)| slot), Some(16383));
/// ```
pub const SLOTS: u16 = 16384;

/// Odd, so that stepping by it meets every slot once.
const STRIDE: u16 = 10125;
const MARKER: &[u8] = b"#hs{";
const TAG_DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// For each slot, the first tag that hashes to it, by length and then by byte; padded with NULs.
static TAGS: LazyLock<Vec<[u8; 4]>> = LazyLock::new(|| {
    let mut tags = vec![[0; 4]; SLOTS.into()];
    let mut missing = SLOTS;
    for length in 1..=4 {
        for mut number in 0..TAG_DIGITS.len().pow(length as u32) {
            let mut tag = [0; 4];
            for digit in tag[..length].iter_mut().rev() {
                *digit = TAG_DIGITS[number % TAG_DIGITS.len()];
                number /= TAG_DIGITS.len();
            }
            let first = &mut tags[usize::from(crc(&tag[..length]) % SLOTS)];
            if first[0] == 0 {
                *first = tag;
                missing -= 1;
            }
            if missing == 0 {
                return tags;
            }
        }
    }
    tags
});

fn crc(bytes: &[u8]) -> u16 {
    State::<XMODEM>::calculate(bytes)
}

fn tag(slot: u16) -> &'static [u8] {
    let padded = &TAGS[usize::from(slot % SLOTS)];
    &padded[..padded.iter().position(|&byte| byte == 0).unwrap_or(4)]
}

/// The cluster slot of a name, as `CLUSTER KEYSLOT` gives it.
///
/// ```
/// # use hotsplit_core as hotsplit;
/// assert_eq!(hotsplit::placement::slot(b"foo"), 12182);
/// assert_eq!(hotsplit::placement::slot(b"a{foo}b"), 12182);
/// ```
pub fn slot(name: &[u8]) -> u16 {
    let tag = name.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &name[open + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
    });
    crc(tag.unwrap_or(name)) % SLOTS
}

/// The sub-key of `key` that lives in `slot`.
///
/// ```
/// # use hotsplit_core as hotsplit;
/// use hotsplit::placement::{slot, sub_key};
/// assert_eq!(sub_key(b"a{b}", 15495), b"a%7Bb}#hs{a}");
/// assert_eq!(slot(&sub_key(b"a{b}", 7)), 7);
/// ```
pub fn sub_key(key: &[u8], slot: u16) -> Vec<u8> {
    let mut name = Vec::with_capacity(key.len() + 9);
    for &byte in key {
        match byte {
            b'{' => name.extend(b"%7B"),
            b'%' => name.extend(b"%25"),
            _ => name.push(byte),
        }
    }
    name.extend(MARKER);
    name.extend(tag(slot));
    name.push(b'}');
    name
}

/// The key and slot of a sub-key, or `None` for any other name.
///
/// ```
/// # use hotsplit_core as hotsplit;
/// use hotsplit::placement::parse_sub_key;
/// assert_eq!(parse_sub_key(b"page#hs{a}"), Some((b"page"[..].into(), 15495)));
/// assert_eq!(parse_sub_key(b"page"), None);
/// ```
#[inline]
pub fn parse_sub_key(name: &[u8]) -> Option<(Cow<'_, [u8]>, u16)> {
    let name = name.strip_suffix(b"}")?;
    let (head, found) = name.split_at(name.iter().rposition(|&byte| byte == b'{')? + 1);
    let escaped = head.strip_suffix(MARKER)?;
    let slot = crc(found) % SLOTS;
    if !found.iter().eq(tag(slot)) {
        return None;
    }
    if escaped.iter().all(|&byte| byte != b'%' && byte != b'{') {
        return Some((escaped.into(), slot));
    }
    Some((unescape(escaped)?.into(), slot))
}

fn unescape(escaped: &[u8]) -> Option<Vec<u8>> {
    if escaped.contains(&b'{') {
        return None;
    }
    let mut pieces = escaped.split(|&byte| byte == b'%');
    let mut key = pieces.next()?.to_vec();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        key.push(match code {
            b"7B" => b'{',
            b"25" => b'%',
            _ => return None,
        });
        key.extend(rest);
    }
    Some(key)
}

/// Every slot once, in the order that a plan for `key` tries them.
pub(crate) fn walk(key: &[u8]) -> impl Iterator<Item = u16> + use<> {
    let home = slot(key);
    (0..SLOTS).map(move |step| home.wrapping_add(step.wrapping_mul(STRIDE)) % SLOTS)
}

/// The plan row, of `rows`, that serves a business id of a value or counter.
///
/// ```
/// # use hotsplit_core as hotsplit;
/// assert_eq!(hotsplit::placement::row_of_id(b"1234", 6), 4);
/// ```
pub fn row_of_id(id: &[u8], rows: usize) -> usize {
    let rows = rows.max(1);
    let digits = id.strip_prefix(b"-").unwrap_or(id);
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return usize::from(crc(id)) % rows;
    }
    let row = digits.iter().fold(0, |row, digit| (row * 10 + usize::from(digit - b'0')) % rows);
    if digits.len() < id.len() { (rows - row) % rows } else { row }
}

/// The plan row, of `rows`, that holds a buyer or member: jump consistent hash of its 64-bit FNV-1a.
///
/// ```
/// # use hotsplit_core as hotsplit;
/// use hotsplit::placement::row_of_member;
/// let (before, after) = (row_of_member(b"ada", 5), row_of_member(b"ada", 6));
/// assert!(after == before || after == 5);
/// ```
pub fn row_of_member(name: &[u8], rows: usize) -> usize {
    let mut state = name.iter().fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let mut row = 0;
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let next = ((row + 1) as f64 * ((1_u64 << 31) as f64 / ((state >> 33) + 1) as f64)) as usize;
        if next >= rows {
            return row;
        }
        row = next;
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_key_has_a_sub_key_in_every_slot() {
        let mut rng = StdRng::seed_from_u64(1);
        for wanted in 0..SLOTS {
            let length = rng.random_range(0..8);
            let key: Vec<u8> = (0..length).map(|_| *b"{}%#hs7B25\0\xff".choose(&mut rng).unwrap()).collect();
            let name = sub_key(&key, wanted);
            assert_eq!(slot(&name), wanted);
            assert_eq!(parse_sub_key(&name), Some((key.into(), wanted)));
        }
    }

    #[test]
    fn names_that_only_resemble_sub_keys_are_keys() {
        for name in ["k#hs{}", "k#hs{toolong}", "k%#hs{a}", "k%7b#hs{a}", "{k}#hs{a}", "k#hs{a}x", "k{a}"] {
            assert_eq!(parse_sub_key(name.as_bytes()), None, "{name}");
        }
    }

    #[test]
    fn ids_are_numbers_of_any_size_or_else_hashed() {
        assert_eq!(row_of_id(b"-1", 6), 5);
        assert_eq!(row_of_id(b"007", 6), 1);
        assert_eq!(row_of_id(b"100000000000000000000000001", 10), 1);
        assert_eq!(row_of_id(b"123456789x", 7), usize::from(crc(b"123456789x")) % 7);
    }

    #[test]
    fn one_more_row_takes_an_even_share_and_moves_nothing_else() {
        let mut sizes = [0_i32; 6];
        for number in 0..60_000 {
            let name = format!("user:{number}");
            let (before, after) = (row_of_member(name.as_bytes(), 5), row_of_member(name.as_bytes(), 6));
            assert!(after == before || after == 5);
            sizes[after] += 1;
        }
        assert!(sizes.iter().all(|size| (size - 10_000).abs() < 400), "{sizes:?}");
    }
}
