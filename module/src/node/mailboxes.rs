//! Notes for the processes that wait for a key to be loaded. Each collects its own with `HOTSPLIT.PEER LISTEN`.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use foldhash::HashMap;
use hotsplit::wire::{self, LISTEN_TIME, Note, Reply};
use hotsplit::{Error, Result};

use super::{relay, stats};
use crate::lease::Micros;
use crate::server::{Blocked, Ctx, Locked, now};

const MAX_MAILBOXES: usize = 16_384;
/// A mailbox that nobody has asked after for this long is dropped. If its process comes back, it is told so.
const UNCLAIMED: Micros = 5_000_000;

#[derive(Default)]
pub struct Mailbox {
    notes: Vec<Note>,
    /// With the time that each came.
    listeners: Vec<(Blocked, Micros)>,
    used_at: Micros,
}

static MAILBOXES: Locked<HashMap<u64, Rc<RefCell<Mailbox>>>> = Locked::new();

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

pub fn open(ctx: &Ctx, id: u64) -> Result<Weak<RefCell<Mailbox>>> {
    let mut mailboxes = MAILBOXES.borrow(ctx);
    if mailboxes.len() >= MAX_MAILBOXES && !mailboxes.contains_key(&id) {
        stats::LIMIT_LOADS.add();
        return Err(Error::TryAgain(format!(
            "{MAX_MAILBOXES} processes already wait for loads on this node"
        )));
    }
    let mailbox = mailboxes.entry(id).or_default();
    mailbox.borrow_mut().used_at = now();
    Ok(Rc::downgrade(mailbox))
}

/// Replies with the mailbox's notes, once it has any, or with nil if there is no such mailbox.
///
/// If the reply is lost, the process wakes all its waiters, and they ask again.
pub fn listen(ctx: &Ctx, id: u64) -> Result<()> {
    let Some(mailbox) = MAILBOXES.borrow(ctx).get(&id).cloned() else {
        ctx.reply(&Reply::Null);
        return Ok(());
    };
    let mut mailbox = mailbox.borrow_mut();
    mailbox.used_at = now();
    if mailbox.notes.is_empty() {
        mailbox.listeners.push((relay::admit(ctx)?, now()));
    } else {
        ctx.reply(&encoded(&std::mem::take(&mut mailbox.notes)));
    }
    Ok(())
}

pub fn sweep(ctx: &Ctx) {
    let (mut mailboxes, now) = (MAILBOXES.borrow(ctx), now());
    mailboxes.retain(|_, mailbox| {
        let mut mailbox = mailbox.borrow_mut();
        let is_due = |(_, since): &mut (Blocked, Micros)| now - *since >= LISTEN_TIME.as_micros() as Micros;
        mailbox.listeners.extract_if(.., is_due).for_each(|(listener, _)| listener.reply(encoded(&[])));
        now - mailbox.used_at < UNCLAIMED || !mailbox.listeners.is_empty()
    });
    let room = mailboxes.len() * 4;
    mailboxes.shrink_to(room);
}
