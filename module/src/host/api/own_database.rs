//! Keeps each client in its own database, on the Valkey releases that move it.
//!
//! To report a keyspace event to a module, they select the event's database on the client that is
//! running, and leave it there (<https://github.com/valkey-io/valkey/pull/4024>). After `MOVE` or
//! `COPY ... DB`, the command is then replicated from the wrong database, and the next ones run in it.
//! The module is called only after the switch, so it must learn beforehand which database to go back to.

use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use foldhash::HashMap;
use redis_module::raw;

use super::filter::Filtered;
use super::word::{OwnedWord, Word};
use super::{Context, Locked, OK, flavor};

/// 9.0.3 and 9.1.0 are known to do it. The range also has the release lines that the cause may have been
/// copied to, or the cure not: where nobody is moved, putting a client back changes nothing.
const AFFECTED_VALKEYS: RangeInclusive<c_int> = 0x08_01_00..=0x09_01_ff;

struct PendingCopy {
    client: u64,
    db: usize,
    /// Whether the last sweep found its client with nothing to run.
    was_idle: bool,
    /// Keeps the address from being used again.
    _destination: OwnedWord,
}

#[derive(Default)]
struct Origins {
    /// Where the latest `MOVE` took its key from.
    moved_from: usize,
    /// Each `COPY ... DB` that is about to run, by the address of its destination's name. Its events
    /// carry that very string, which tells it from any other in a transaction or a script.
    copies: HashMap<usize, PendingCopy>,
    /// By client: the database that its transaction will be in, after the commands queued so far.
    queued_selects: HashMap<u64, usize>,
    /// A client whose command may touch all databases, such as `DEBUG RELOAD` or `CLUSTER FLUSHSLOT`.
    roaming: Option<(u64, usize)>,
}

static ORIGINS: Locked<Origins> = Locked::new();

#[inline]
pub(super) fn is_at_risk() -> bool {
    static IS_AT_RISK: LazyLock<bool> =
        LazyLock::new(|| flavor::is_valkey() && AFFECTED_VALKEYS.contains(&flavor::version()));
    *IS_AT_RISK
}

/// The client's flags, if it is a connection.
fn connection_flags(client: u64) -> Option<u64> {
    // SAFETY: the struct holds only integers, and the server fills in the version that it names.
    unsafe {
        let mut info = raw::RedisModuleClientInfoV1 { version: 1, ..std::mem::zeroed() };
        (api!(RedisModule_GetClientInfoById((&raw mut info).cast(), client)) == OK).then_some(info.flags)
    }
}

fn has_any(client: u64, wanted: u32) -> bool {
    connection_flags(client).is_some_and(|flags| flags & u64::from(wanted) != 0)
}

fn is_queueing(client: u64) -> bool {
    has_any(client, raw::REDISMODULE_CLIENTINFO_FLAG_MULTI)
}

fn sender(command: &Filtered) -> (u64, usize) {
    assert!(is_at_risk());
    // SAFETY: the affected releases are among those that this asks for.
    unsafe { command.sender() }
}

pub(super) fn is_from_connection(command: &Filtered) -> bool {
    connection_flags(sender(command).0).is_some()
}

/// For every command, before it runs. Only for a server that [`is_at_risk`].
#[inline]
pub(super) fn note(ctx: &Context, command: &Filtered) {
    let sender = || sender(command);
    let mut origins = ORIGINS.borrow(ctx);
    if let Some((client, _)) = origins.roaming.filter(|(client, _)| *client == sender().0)
        // In a transaction it has yet to run, and its database stays right unless one is selected.
        && (!is_queueing(client) || origins.queued_selects.contains_key(&client))
    {
        origins.roaming = None;
    }
    command.with(0, |name| {
        let name: &[u8] = name;
        let is = |keyword: &[u8]| name.eq_ignore_ascii_case(keyword);
        if is(b"COPY") && command.count() >= 5 {
            origins.note_copy(sender(), command);
        } else if is(b"SELECT") {
            origins.note_select(ctx, sender().0, command);
        } else if is(b"MULTI") && !origins.queued_selects.is_empty() && !is_queueing(sender().0) {
            origins.queued_selects.remove(&sender().0);
        } else if (is(b"DEBUG") || is(b"CLUSTER")) && is_from_connection(command) {
            origins.roaming = Some(sender());
        }
    });
}

impl Origins {
    fn note_copy(&mut self, (client, db): (u64, usize), command: &Filtered) {
        let db = self.queued_selects.get(&client).filter(|_| is_queueing(client)).map_or(db, |&db| db);
        if let Some(name) = command.with(2, OwnedWord::share) {
            self.copies.insert(
                name.as_ptr().addr(),
                PendingCopy { client, db, was_idle: false, _destination: name },
            );
        }
    }

    fn note_select(&mut self, ctx: &Context, client: u64, command: &Filtered) {
        let db = command.with(1, Word::integer).flatten().and_then(|db| usize::try_from(db).ok());
        // One that is out of range fails when it runs, and the transaction goes on where it was.
        if let Some(db) = db.filter(|&db| is_queueing(client) && ctx.in_db(db, |_| ()).is_some()) {
            self.queued_selects.insert(client, db);
        }
    }
}

/// The last thing to do for a keyspace event, in its context. Only for a server that [`is_at_risk`].
#[inline]
pub(super) fn restore(ctx: &Context, event: &[u8], key: &Word) {
    let (mut origins, address) = (ORIGINS.borrow(ctx), key.as_ptr().addr());
    let db = match event {
        b"move_from" => return origins.moved_from = ctx.db(),
        b"move_to" => Some(origins.moved_from),
        b"copy_to" => origins.copies.remove(&address).map(|copy| copy.db),
        b"expired" if origins.copies.contains_key(&address) => {
            origins.copies.get(&address).map(|copy| copy.db)
        }
        _ => origins.roaming.filter(|(client, _)| *client == ctx.client_id()).map(|(_, db)| db),
    };
    if let Some(db) = db {
        ctx.select(db);
    }
}

/// Forgets the commands that failed or were discarded. For the timer, which never runs within a command.
pub(super) fn sweep(ctx: &Context) {
    let may_yet_run = |client| {
        has_any(client, raw::REDISMODULE_CLIENTINFO_FLAG_MULTI | raw::REDISMODULE_CLIENTINFO_FLAG_BLOCKED)
    };
    let mut origins = ORIGINS.borrow(ctx);
    // Between the end of a pause and the commands that waited for it, their clients look idle too.
    origins.copies.retain(|_, copy| {
        let is_idle = !may_yet_run(copy.client);
        !(std::mem::replace(&mut copy.was_idle, is_idle) && is_idle)
    });
    origins.queued_selects.retain(|&client, _| may_yet_run(client));
    origins.copies.shrink_to_fit();
}
