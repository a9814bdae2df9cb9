//! How home wakes a process's waiters: it puts notes into the process's mailbox, and one blocked command
//! for each node collects them, however many keys are waited for.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::select;
use parking_lot::Mutex;
use redis::Value;
use tokio::sync::watch;

use crate::topology::Address;
use crate::transport::{Lane, Peer, Router, peer_command, peer_message, runtime_tag};
use crate::wire::{self, BellAddress, Ending, LISTEN_TIME, Note};

/// Keeps waiters from asking in a tight loop if the notes cannot be had.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// The ticket of the latest turn that stored nothing, and why.
type LastEnding = Option<(u64, Ending)>;

pub struct Bells {
    secret: u64,
    hasher: foldhash::quality::RandomState,
    /// By a hash of the key. A collision only wakes a waiter early.
    by_token: Mutex<HashMap<u64, watch::Sender<LastEnding>>>,
    /// The mailboxes that are listened to, with their nodes. Dropping one's sender wakes all who wait for that node.
    listeners: Mutex<HashMap<(u64, Address), watch::Sender<()>>>,
}

/// One waiter's bell.
pub struct Bell {
    bells: Arc<Bells>,
    token: u64,
    rings: watch::Receiver<LastEnding>,
}

impl Bells {
    pub fn new() -> Arc<Self> {
        let (hasher, by_token, listeners) = Default::default();
        Arc::new(Self { secret: rand::random(), hasher, by_token, listeners })
    }

    /// One for each runtime.
    fn mailbox(&self) -> u64 {
        self.secret ^ runtime_tag()
    }

    pub fn address_of(&self, key: &[u8]) -> BellAddress {
        BellAddress { mailbox: self.mailbox(), token: self.hasher.hash_one(key) }
    }

    pub fn hang(self: &Arc<Self>, key: &[u8]) -> Bell {
        let token = self.address_of(key).token;
        Bell { bells: self.clone(), token, rings: self.by_token.lock().entry(token).or_default().subscribe() }
    }

    fn ring(&self, Note { token, ending }: Note) {
        if let Some(bell) = self.by_token.lock().get(&token) {
            bell.send_modify(|latest| *latest = ending.or(*latest));
        }
    }
}

impl Bell {
    pub fn forget_rings(&mut self) {
        self.rings.mark_unchanged();
    }

    /// Returns when the bell rings, or when a ring from `home` may have been lost.
    pub async fn rung_by(&mut self, home: Arc<Peer>) {
        let place = (self.bells.mailbox(), home.address.clone());
        let (mut listening, is_new) = {
            let mut listeners = self.bells.listeners.lock();
            let is_new = !listeners.contains_key(&place);
            (listeners.entry(place.clone()).or_default().subscribe(), is_new)
        };
        if is_new {
            tokio::spawn(Listener { bells: self.bells.clone(), home, place }.run());
        }
        select(std::pin::pin!(self.rings.changed()), std::pin::pin!(listening.changed())).await;
    }

    pub fn ending_of(&self, ticket: u64) -> Option<Ending> {
        self.rings.borrow().filter(|(ended, _)| *ended == ticket).map(|(_, ending)| ending)
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        let mut by_token = self.bells.by_token.lock();
        // Drop this receiver under the lock. Otherwise two waiters that leave at once could each count the other, and
        // neither would remove the bell.
        self.rings = watch::channel(None).1;
        if by_token.get(&self.token).is_some_and(watch::Sender::is_closed) {
            by_token.remove(&self.token);
        }
    }
}

struct Listener {
    bells: Arc<Bells>,
    home: Arc<Peer>,
    place: (u64, Address),
}

impl Listener {
    /// Stops only between two `LISTEN`s. If it cancelled one, the server could still hand notes to that, and they
    /// would be lost.
    async fn run(self) {
        let listen = peer_message(peer_command("LISTEN"), &self.place.0);
        loop {
            let reply =
                Router::send_to(&self.home, Lane::Own, &listen, Instant::now() + 2 * LISTEN_TIME).await;
            let notes =
                if let Ok(Value::BulkString(bytes)) = reply { wire::decode(&bytes).ok() } else { None };
            let Some::<Vec<Note>>(notes) = notes else {
                return tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            };
            notes.into_iter().for_each(|note| self.bells.ring(note));
            if self.bells.listeners.lock().get(&self.place).is_none_or(watch::Sender::is_closed) {
                return;
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.bells.listeners.lock().remove(&self.place);
    }
}
