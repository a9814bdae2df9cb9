//! Writes that got no reply. Such a write may still be on its way, and must not land after a later one.
//! Closing its connection does not stop bytes that have left. So before the next write to its key, the
//! server is asked to close that connection from its own end.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::Value;

use super::connection::Connection;
use super::{Failure, Lane, Payload, Peer, peer_command, peer_message};
use crate::Error;
use crate::wire::{HangUp, OTHER_PROTOCOL};

/// Longer than a network keeps a packet.
const MAX_AGE: Duration = Duration::from_secs(120);
/// How long a connection gets to show that it works, before another is tried.
const CHANCE: Duration = Duration::from_millis(200);
/// After a node could not be reached, writes to the key's other parts do not wait for it for this long.
const REPRIEVE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct LostWrite {
    /// The slot of its key, whichever part it was for.
    home: u16,
    node: Arc<Peer>,
    hang_up: HangUp,
    /// It lives while other calls still wait on it.
    connection: Weak<Connection>,
    at: Instant,
    reprieved_until: Instant,
}

#[derive(Default)]
pub struct Abandoned {
    has_any: AtomicBool,
    writes: Mutex<Vec<LostWrite>>,
}

impl Abandoned {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    pub fn add(&self, home: u16, node: &Arc<Peer>, connection: &Arc<Connection>) {
        let (Some(hang_up), at) = (connection.name.clone(), Instant::now()) else { return };
        let (mut writes, connection) = (self.writes.lock(), Arc::downgrade(connection));
        writes.push(LostWrite { home, node: node.clone(), hang_up, connection, at, reprieved_until: at });
        self.has_any.store(true, Relaxed);
    }

    fn next(&self, home: u16, target: &Arc<Peer>) -> Option<LostWrite> {
        let (mut writes, now) = (self.writes.lock(), Instant::now());
        writes.retain(|write| now < write.at + MAX_AGE);
        self.has_any.store(!writes.is_empty(), Relaxed);
        let is_due = |write: &&LostWrite| Arc::ptr_eq(&write.node, target) || write.reprieved_until <= now;
        writes.iter().filter(|write| write.home == home).find(is_due).cloned()
    }

    /// For a write to `target`. Returns when each abandoned write to a key of this slot has run, or never
    /// will. Another node that cannot be reached is passed over, so that one dead shard does not stop the rest.
    pub async fn settle(&self, home: u16, target: &Arc<Peer>, deadline: Instant) -> Result<(), Failure> {
        while let Some(write) = self.next(home, target) {
            let (began, is_target) = (Instant::now(), Arc::ptr_eq(&write.node, target));
            let outcome =
                write.settle(if is_target { deadline } else { deadline.min(began + 3 * CHANCE) }).await;
            let (mut writes, is_same) =
                (self.writes.lock(), |other: &LostWrite| other.hang_up == write.hang_up);
            match outcome {
                Ok(()) => writes.retain(|other| !is_same(other) || other.at > began),
                Err(failure) if is_target || Instant::now() >= deadline => return Err(failure),
                Err(_) => {
                    let until = Instant::now() + REPRIEVE;
                    let on_node = writes.iter_mut().filter(|other| Arc::ptr_eq(&other.node, &write.node));
                    on_node.for_each(|other| other.reprieved_until = until);
                }
            }
        }
        Ok(())
    }
}

impl LostWrite {
    async fn settle(&self, deadline: Instant) -> Result<(), Failure> {
        // A reply to a later command proves that the write has ended, so the connection need not be closed under its
        // other calls.
        if let Some(connection) = self.connection.upgrade() {
            let chance = deadline.min(Instant::now() + CHANCE).into();
            if let Ok(Ok(_)) = tokio::time::timeout_at(chance, connection.ask(&redis::cmd("HELLO"))).await {
                return Ok(());
            }
            connection.close();
        }
        let (command, mut patience) = (peer_message(peer_command("HANGUP"), &self.hang_up), CHANCE);
        loop {
            let now = Instant::now();
            let until = deadline.min(now + patience);
            match self.node.send(Lane::Read, Payload::One(&command), now, until).await {
                Ok(Value::ServerError(error)) => {
                    return match self.node.refusal(&error) {
                        // This server will never close it for us, so closing our own end was all that can be done.
                        Error::NoPerm(_) | Error::ModuleMissing(_) | Error::Invalid(_) => Ok(()),
                        Error::TryAgain(cause) if cause.starts_with(OTHER_PROTOCOL) => Ok(()),
                        error => Err(Failure::NotSent(format!("{} says {error}", self.node.address))),
                    };
                }
                Ok(_) => return Ok(()),
                Err(_) if Instant::now() >= until && until < deadline => patience *= 2,
                Err(Failure::NoReply(cause)) => return Err(Failure::NotSent(cause)),
                Err(failure) => return Err(failure),
            }
        }
    }
}
