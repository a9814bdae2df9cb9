//! A holder's side: copies, their leases, and the readers that wait for them.

use std::cell::Cell;
use std::rc::Rc;

use crate::ports::{Map, Micros};

const IDLE: Micros = 2_000_000;
/// When memory is short, a copy counts as idle this soon.
const IDLE_UNDER_PRESSURE: Micros = 100_000;
/// Freeing a flood of copies at once would hold up the server.
const MAX_FREED_A_SWEEP: usize = 8192;
/// The tables' own memory for one copy, with their slack.
const OVERHEAD_BYTES: usize = 512;

/// The caller must fetch from `source`, and pass the outcome to [`Copies::arrive`].
#[must_use]
pub struct Fetch<S, V> {
    pub source: S,
    /// What the holder has already, so that home need not send it again.
    pub kept: Option<V>,
}

pub struct Arrival<V> {
    /// `None` if what was kept is still right.
    pub content: Option<(V, usize)>,
    pub lease: Micros,
    /// Until the key expires.
    pub life: Option<Micros>,
}

struct Sent<W> {
    sent_at: Micros,
    revocations: u64,
    /// The readers for whom any answer to this request is new enough.
    riders: Vec<W>,
}

struct HeldCopy<W, S, V> {
    source: S,
    content: Option<V>,
    bytes: usize,
    /// Counts the revocations of the key, for all its copies.
    revocations: Rc<Cell<u64>>,
    /// The key's count of revocations when the request for this content was sent.
    granted_at_revocation: u64,
    /// When that request was sent. Leases are timed from then, so clocks need not agree.
    as_of: Micros,
    valid_until: Micros,
    dies_at: Micros,
    used_at: Micros,
    request: Option<Sent<W>>,
    /// Readers that came after the request was sent. Its answer may predate a write that they have seen.
    latecomers: Vec<W>,
}

impl<W, S: Clone, V: Clone> HeldCopy<W, S, V> {
    fn is_valid(&self, now: Micros) -> bool {
        now < self.valid_until && self.granted_at_revocation == self.revocations.get()
    }

    fn send(&mut self, now: Micros) -> Fetch<S, V> {
        let riders = std::mem::take(&mut self.latecomers);
        self.request = Some(Sent { sent_at: now, revocations: self.revocations.get(), riders });
        Fetch { source: self.source.clone(), kept: self.content.clone() }
    }
}

/// `W` is a waiting reader, `S` says how to fetch a copy, and `V` is its content.
///
/// A copy has a name of the caller's choosing, and belongs to one key.
pub struct Copies<W, S, V> {
    copies: Map<Vec<u8>, HeldCopy<W, S, V>>,
    keys: Map<Vec<u8>, Rc<Cell<u64>>>,
    bytes: usize,
    is_under_pressure: bool,
}

impl<W, S, V> Default for Copies<W, S, V> {
    fn default() -> Self {
        Self { copies: Map::default(), keys: Map::default(), bytes: 0, is_under_pressure: false }
    }
}

/// What an arrival calls for.
pub struct Delivery<W, S, V> {
    pub readers: Vec<W>,
    /// `None` if the fetch failed.
    pub content: Option<V>,
    /// For the readers that this content is too old for.
    pub next: Option<Fetch<S, V>>,
    pub was_too_large: bool,
}

fn overhead(name: &[u8]) -> usize {
    // The name is stored for the copy, and in parts for its key and its source.
    OVERHEAD_BYTES + 2 * name.len()
}

impl<W, S: Clone, V: Clone> Copies<W, S, V> {
    /// The content, if it is leased or at most `max_age` old, and whether to renew it with [`Self::request`].
    #[inline]
    pub fn hit(&mut self, name: &[u8], now: Micros, max_age: Option<Micros>) -> Option<(&V, bool)> {
        let copy = self.copies.get_mut(name)?;
        let age = now.saturating_sub(copy.as_of);
        let span = match max_age {
            _ if copy.is_valid(now) => copy.valid_until - copy.as_of,
            Some(max_age) if age <= max_age && now < copy.dies_at => max_age,
            _ => return None,
        };
        copy.used_at = now;
        // A renewal cannot lengthen a lease that ends with the key.
        let is_due = age > span - span / 4 && copy.request.is_none() && copy.valid_until < copy.dies_at;
        Some((copy.content.as_ref()?, is_due))
    }

    /// The time until the key of this copy expires, if it does.
    pub fn life(&self, name: &[u8], now: Micros) -> Option<Micros> {
        self.copies
            .get(name)
            .filter(|copy| copy.dies_at != Micros::MAX)
            .map(|copy| copy.dies_at.saturating_sub(now))
    }

    /// Makes sure that content is on its way, and queues `reader` for it.
    pub fn request(
        &mut self,
        key: &[u8],
        name: &[u8],
        source: impl FnOnce() -> S,
        reader: Option<(W, Option<Micros>)>,
        now: Micros,
    ) -> Option<Fetch<S, V>> {
        if !self.copies.contains_key(name) {
            let revocations = self.keys.entry(key.to_vec()).or_default().clone();
            let copy = HeldCopy {
                source: source(),
                content: None,
                bytes: 0,
                revocations,
                granted_at_revocation: 0,
                as_of: 0,
                valid_until: 0,
                dies_at: 0,
                used_at: now,
                request: None,
                latecomers: Vec::new(),
            };
            self.copies.insert(name.to_vec(), copy);
            self.bytes += overhead(name);
        }
        let copy = self.copies.get_mut(name)?;
        copy.used_at = now;
        match (reader, &mut copy.request) {
            (Some((reader, Some(max_age))), Some(request)) if now - request.sent_at <= max_age => {
                request.riders.push(reader)
            }
            (Some((reader, _)), _) => copy.latecomers.push(reader),
            (None, _) => {}
        }
        copy.request.is_none().then(|| copy.send(now))
    }

    /// Takes the outcome of a fetch; `None` for a failure, which all who wait are told of.
    pub fn arrive(
        &mut self,
        name: &[u8],
        arrival: Option<Arrival<V>>,
        now: Micros,
        cap: usize,
    ) -> Delivery<W, S, V> {
        let mut delivery = Delivery { readers: Vec::new(), content: None, next: None, was_too_large: false };
        let Some(copy) = self.copies.get_mut(name) else { return delivery };
        let Some(request) = copy.request.take() else { return delivery };
        delivery.readers = request.riders;
        let is_failure = arrival.is_none();
        if let Some(Arrival { content, lease, life }) = arrival {
            if let Some((content, bytes)) = content {
                self.bytes = self.bytes - copy.bytes + bytes;
                (copy.content, copy.bytes) = (Some(content), bytes);
            }
            // The holder stops early, in case its clock runs slower than home's.
            let end = |span: Micros| request.sent_at.saturating_add(span - span / 64);
            (copy.as_of, copy.granted_at_revocation) = (request.sent_at, request.revocations);
            copy.dies_at = life.map_or(Micros::MAX, end);
            copy.valid_until = end(lease).min(copy.dies_at);
            delivery.content = copy.content.clone();
        }
        if is_failure || copy.is_valid(now) {
            delivery.readers.append(&mut copy.latecomers);
        }
        if self.bytes > cap || copy.bytes > cap / 4 {
            self.is_under_pressure |= copy.bytes <= cap / 4;
            self.bytes -= std::mem::take(&mut copy.bytes);
            delivery.was_too_large = copy.content.take().is_some();
        }
        if !copy.latecomers.is_empty() {
            delivery.next = Some(copy.send(now));
        } else if copy.content.is_none() {
            self.copies.remove(name);
            self.bytes -= overhead(name);
        }
        delivery
    }

    /// Ends the leases on all copies of `key`, also those that are still on their way.
    pub fn revoke(&mut self, key: &[u8]) {
        if let Some(revocations) = self.keys.get(key) {
            revocations.set(revocations.get() + 1);
        }
    }

    pub fn revoke_all(&mut self) {
        self.keys.values().for_each(|revocations| revocations.set(revocations.get() + 1));
    }

    /// Frees the copies that are idle, and more if the cap has been lowered.
    pub fn sweep(&mut self, now: Micros, cap: usize) {
        let idle = if std::mem::take(&mut self.is_under_pressure) { IDLE_UNDER_PRESSURE } else { IDLE };
        let mut freed = 0;
        self.copies.retain(|name, copy| {
            let is_in_use = now.saturating_sub(copy.used_at) < idle && self.bytes <= cap;
            let is_kept = is_in_use || copy.request.is_some() || freed == MAX_FREED_A_SWEEP;
            if !is_kept {
                freed += 1;
                self.bytes -= copy.bytes + overhead(name);
            }
            is_kept
        });
        // Drops the counters of keys that have no copy left. The condition spares most sweeps that walk.
        if freed > 0 || self.keys.len() > self.copies.len() {
            self.keys.retain(|_, revocations| Rc::strong_count(revocations) > 1);
        }
        self.copies.shrink_to(self.copies.len() * 4);
        self.keys.shrink_to(self.keys.len() * 4);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn count(&self) -> usize {
        self.copies.len()
    }
}
