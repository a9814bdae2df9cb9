//! Home's side of taking turns to load a missing key.

use hotsplit_core::Result;
use hotsplit_core::wire::{BellAddress, EndTurn, RenewTurn, Reply, TakeTurn, Turn};

use super::ctx::{Ctx, Endpoint, Needs, Served};
use super::serve::{self, Serve, at_home};
use super::{jobs, rounds};
use crate::ports::Access;
use crate::state::{MAX_LOADS, MAX_MAILBOXES};

pub const ENDPOINTS: &[Endpoint] = &[at_home::<TakeTurn>(), at_home::<RenewTurn>(), at_home::<EndTurn>()];

/// If it is lost or repeated, a turn that nobody uses runs out.
impl Serve for TakeTurn {
    fn needs(&self) -> Needs<'_> {
        Needs::Command("hotsplit.get")
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<Turn>> {
        let value = serve::value(&mut *ctx.open(key, Access::Look));
        if !rounds::may_show(ctx, key)? {
            return Ok(Served::NOT_YET);
        }
        if value != Reply::Null {
            return Ok(Served::now(Turn::Needless(value)));
        }
        let (monitor, now, mut loads) = (&ctx.engine.monitor, ctx.now(), ctx.engine.loads.borrow_mut());
        let refuse = |cause: String| monitor.limit(&monitor.limit_loads, "loads are turned away", cause);
        let turn = loads.take_turn(ctx.db(), key, self.load_ms, now, || ctx.random());
        let turn =
            turn.ok_or_else(|| refuse(format!("{MAX_LOADS} keys are already being loaded on this node")))?;
        if let (Turn::Taken { .. }, Some(BellAddress { mailbox, token })) = (&turn, self.bell) {
            let mailbox = ctx.engine.mailboxes.borrow_mut().open(mailbox, now);
            let mailbox = mailbox.ok_or_else(|| {
                refuse(format!("{MAX_MAILBOXES} processes already wait for loads on this node"))
            })?;
            loads.watch(ctx.db(), key, mailbox, token);
        }
        Ok(Served::now(turn))
    }
}

/// One that is late finds a later ticket, and does nothing.
impl Serve for RenewTurn {
    fn needs(&self) -> Needs<'_> {
        Needs::Command("hotsplit.get")
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<bool>> {
        Ok(Served::now(ctx.engine.loads.borrow_mut().renew(
            ctx.db(),
            key,
            self.ticket,
            self.load_ms,
            ctx.now(),
        )))
    }
}

/// One that is repeated or late finds a later ticket, and does nothing.
impl Serve for EndTurn {
    fn needs(&self) -> Needs<'_> {
        Needs::Command("hotsplit.get")
    }

    fn serve(&self, ctx: &Ctx, key: &[u8]) -> Result<Served<()>> {
        ctx.engine.loads.borrow_mut().end(ctx.db(), key, self.ticket, self.ending, ctx.now());
        Ok(Served::now(()))
    }
}

/// Replies with the mailbox's notes, once it has any, or with nil if there is no such mailbox.
///
/// If the reply is lost, the process wakes all its waiters, and they ask again.
pub fn listen(ctx: &Ctx, id: u64) -> Result<()> {
    let reply = ctx.engine.mailboxes.borrow().listen(id, ctx.now(), || jobs::admit(ctx, None))?;
    reply.inspect(|reply| ctx.reply(reply));
    Ok(())
}
