//! Fences a slot's former owner.
//!
//! A node learns that it has lost a slot from the cluster bus, some time after the new owner has begun to
//! take writes. Until then it would answer with old data. So the new owner tells it, with each of its
//! first revocations, and it redirects callers from then on.

use hotsplit_core::placement::slot;
use hotsplit_core::wire::Takeover;
use hotsplit_core::{Error, Result};

use super::ctx::Ctx;
use super::{cluster, rounds};
use crate::state::has_slot;

/// If it is lost, it comes again with the next revocation, or the bus says the same. If it is repeated or
/// late, this node has given up those slots, or has won them back with a higher epoch.
pub fn hear(ctx: &Ctx, takeover: Takeover) {
    let view = cluster::view(ctx);
    if ctx.engine.fences.borrow().is_news(&view, &takeover) {
        rounds::revoke_where(ctx, |key| has_slot(&takeover.slots, slot(key)));
        ctx.engine.fences.borrow_mut().raise(&view, takeover, ctx.now());
    }
}

/// Redirects a command that Redis has let in, if its slot is fenced.
#[inline]
pub fn check(ctx: &Ctx, name: &[u8]) -> Result<()> {
    if ctx.engine.fences.borrow().is_empty() { Ok(()) } else { check_slot(ctx, slot(name)) }
}

#[cold]
fn check_slot(ctx: &Ctx, slot: u16) -> Result<()> {
    let claimant = || ctx.engine.fences.borrow().claimant(slot);
    let Some((_, heard_at)) = claimant() else { return Ok(()) };
    cluster::refresh(ctx, ctx.now() - heard_at);
    // A replica, or a node that imports the slot, serves it by other rules.
    let Some((owner, _)) = claimant().filter(|_| cluster::owns(ctx, slot)) else { return Ok(()) };
    let view = ctx.read_view();
    Err(match view.topology.node(&owner) {
        Some(node) if view.hides_hosts => Error::Refused(format!("MOVED {slot} :{}", node.address.port)),
        Some(node) => Error::Refused(format!("MOVED {slot} {}", node.address)),
        None => Error::TryAgain(format!("slot {slot} has been taken over")),
    })
}
