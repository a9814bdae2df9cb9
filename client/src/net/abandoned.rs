//! Writes that got no reply. Such a write may still be on its way, and must not land after a later one.
//! Closing its connection does not stop bytes that have left. So before the next write to its slot, the
//! server is asked to close that connection from its own end.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::link::Link;
use super::{Failure, Lane, Node, Payload, peer, peer_message};
use crate::wire::HangUp;

/// Longer than a network keeps a packet.
const MAX_AGE: Duration = Duration::from_secs(120);
/// How long a connection gets to show that it works, before another is tried.
const CHANCE: Duration = Duration::from_millis(200);

#[derive(Clone)]
struct Write {
    slot: u16,
    connection: HangUp,
    /// It lives while other calls still wait on it.
    link: Weak<Link>,
    at: Instant,
}

#[derive(Default)]
pub struct Abandoned {
    has_any: AtomicBool,
    writes: Mutex<Vec<Write>>,
}

impl Abandoned {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    pub fn add(&self, slot: u16, link: &Arc<Link>) {
        let Some(connection) = link.name.clone() else { return };
        let mut writes = self.writes.lock();
        writes.push(Write { slot, connection, link: Arc::downgrade(link), at: Instant::now() });
        self.has_any.store(true, Relaxed);
    }

    fn first_in(&self, slot: u16) -> Option<Write> {
        let (mut writes, now) = (self.writes.lock(), Instant::now());
        writes.retain(|write| now < write.at + MAX_AGE);
        self.has_any.store(!writes.is_empty(), Relaxed);
        writes.iter().find(|write| write.slot == slot).cloned()
    }

    /// Returns when each abandoned write to the slot has run, or never will.
    pub async fn settle(&self, node: &Node, slot: u16, deadline: Instant) -> Result<(), Failure> {
        while let Some(Write { connection, link, at, .. }) = self.first_in(slot) {
            let mut settled_at = Instant::now();
            // A reply to a later command settles it too, and spares the other calls on that connection.
            let has_run = match link.upgrade() {
                Some(link) => {
                    let chance = deadline.min(settled_at + CHANCE).into();
                    matches!(tokio::time::timeout_at(chance, link.ask(&redis::cmd("HELLO"))).await, Ok(Ok(_)))
                }
                None => false,
            };
            if !has_run {
                hang_up(node, &connection, deadline).await?;
                settled_at = Instant::now();
            }
            self.writes
                .lock()
                .retain(|write| write.connection != connection || write.at > settled_at.max(at));
        }
        Ok(())
    }
}

async fn hang_up(node: &Node, connection: &HangUp, deadline: Instant) -> Result<(), Failure> {
    let (command, mut patience) = (peer_message(peer("HANGUP"), connection), CHANCE);
    loop {
        let now = Instant::now();
        let until = deadline.min(now + patience);
        match node.send(Lane::Read, Payload::One(&command), now, until).await {
            // A refusal means no module, or no permission for it. Then closing our end was all that can be done.
            Ok(_) => return Ok(()),
            Err(_) if Instant::now() >= until && until < deadline => patience *= 2,
            Err(Failure::NoReply(cause)) => return Err(Failure::NotSent(cause)),
            Err(failure) => return Err(failure),
        }
    }
}
