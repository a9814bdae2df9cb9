//! Notes for the processes that wait for a key to be loaded. Each collects its own with `HOTSPLIT.PEER LISTEN`.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use hotsplit_core::Result;
use hotsplit_core::wire::{self, LISTEN_TIME, Note, Reply};

use crate::ports::{Map, Micros, Waiter};

pub const MAX_MAILBOXES: usize = 16_384;
/// A mailbox that nobody has asked after for this long is dropped. If its process comes back, it is told so.
const UNCLAIMED: Micros = 5_000_000;

#[derive(Default)]
pub struct Mailbox {
    notes: Vec<Note>,
    /// With the time that each came.
    listeners: Vec<(Box<dyn Waiter>, Micros)>,
    used_at: Micros,
}

fn encoded(notes: &[Note]) -> Reply {
    Reply::Bulk(wire::encode(&notes).into())
}

impl Mailbox {
    pub fn post(&mut self, note: Note) {
        if self.listeners.is_empty() {
            return self.notes.push(note);
        }
        self.listeners.drain(..).for_each(|(listener, _)| listener.reply(encoded(&[note])));
    }
}

#[derive(Default)]
pub struct Mailboxes(Map<u64, Rc<RefCell<Mailbox>>>);

impl Mailboxes {
    /// `None` if there are too many.
    pub fn open(&mut self, id: u64, now: Micros) -> Option<Weak<RefCell<Mailbox>>> {
        if self.0.len() >= MAX_MAILBOXES && !self.0.contains_key(&id) {
            return None;
        }
        let mailbox = self.0.entry(id).or_default();
        mailbox.borrow_mut().used_at = now;
        Some(Rc::downgrade(mailbox))
    }

    /// The reply to a listener. If there are no notes yet, it is `None`, and `block` has been called.
    pub fn listen(
        &self,
        id: u64,
        now: Micros,
        block: impl FnOnce() -> Result<Box<dyn Waiter>>,
    ) -> Result<Option<Reply>> {
        let Some(mut mailbox) = self.0.get(&id).map(|mailbox| mailbox.borrow_mut()) else {
            return Ok(Some(Reply::Null));
        };
        mailbox.used_at = now;
        if mailbox.notes.is_empty() {
            mailbox.listeners.push((block()?, now));
            return Ok(None);
        }
        Ok(Some(encoded(&std::mem::take(&mut mailbox.notes))))
    }

    pub fn sweep(&mut self, now: Micros) {
        self.0.retain(|_, mailbox| {
            let mut mailbox = mailbox.borrow_mut();
            let is_due = |(_, since): &mut (_, Micros)| now - *since >= LISTEN_TIME.as_micros() as Micros;
            mailbox.listeners.extract_if(.., is_due).for_each(|(listener, _)| listener.reply(encoded(&[])));
            now - mailbox.used_at < UNCLAIMED || !mailbox.listeners.is_empty()
        });
        self.0.shrink_to(self.0.len() * 4);
    }
}
