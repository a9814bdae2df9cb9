//! Home's side of leases. A write opens a round, which revokes the copies. Until each holder has confirmed or
//! its lease has run out, home shows the new value to nobody.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use hotsplit_core::manifest::Manifest;
use hotsplit_core::placement::slot;
use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, ErrorExt, Result};

use super::ctx::{Ctx, Held, Report};
use super::{cluster, holder, jobs};
use crate::ports::{Micros, Urgency};
use crate::state::{Revocation, Strangers};

/// Tries to record a lease for the node with this id. Returns its length, or 0.
pub fn grant(ctx: &Ctx, key: &[u8], holder: &str, life: Option<Micros>) -> Micros {
    // If this node's writes are paused, it is about to hand over, and would not hear of the next write. A
    // holder that is marked as failed gets no lease either, since `Relay::revoke` relies on it having none.
    if cluster::view(ctx).topology.node(holder).is_none_or(|holder| holder.failed)
        || ctx.is_paused()
        || cluster::strangers(ctx, key).is_some()
    {
        return 0;
    }
    let lease = ctx.settings().lease.min(life.unwrap_or(Micros::MAX));
    if !ctx.engine.home.borrow_mut().grant(key, holder.into(), ctx.now() + lease) {
        limit(ctx, "this node leases too many keys, or the key's name is too long");
        return 0;
    }
    ctx.engine.monitor.leases_granted.add();
    lease
}

fn limit(ctx: &Ctx, cause: &str) -> Error {
    ctx.engine.monitor.limit(&ctx.engine.monitor.limit_leases, "some keys get no copies", cause)
}

/// For a hotsplit write, whose reply will wait for the round.
pub fn written(ctx: &Ctx, key: &[u8]) {
    open(ctx, key, cluster::strangers(ctx, key));
}

/// For any other change. Nobody waits for it, so in a takeover the strangers' leases simply run out.
#[inline]
pub fn changed(ctx: &Ctx, key: &[u8]) {
    if ctx.engine.home.borrow().has(key) {
        open(ctx, key, None);
    }
}

/// Whether a reader may see the key now. If not, a round is open.
#[inline]
pub fn may_show(ctx: &Ctx, key: &[u8]) -> Result<bool> {
    if let Some(strangers) =
        cluster::strangers(ctx, key).filter(|_| ctx.engine.home.borrow().needs_clearing(key, ctx.now()))
    {
        if ctx.engine.home.borrow().is_overfull() {
            return Err(limit(ctx, "this node is taking over too many keys at once"));
        }
        open(ctx, key, Some(strangers));
    }
    Ok(!is_open(ctx, key))
}

#[inline]
pub fn is_open(ctx: &Ctx, key: &[u8]) -> bool {
    ctx.engine.home.borrow().is_round_open(key)
}

/// For a write to a part in a cluster. In a slot that was just taken over, the first one opens a round, so that it is
/// not acknowledged while the former owner still answers for the part.
#[inline]
pub fn fence_former_owner(ctx: &Ctx, sub_key: &[u8], slot: u16) {
    if !cluster::was_steady(ctx, slot) && ctx.engine.home.borrow().needs_clearing(sub_key, ctx.now()) {
        written(ctx, sub_key);
    }
}

fn open(ctx: &Ctx, key: &[u8], strangers: Option<Strangers>) {
    let (began, is_takeover) = (ctx.now(), strangers.is_some());
    let Some(Revocation { id, mut holders }) = ctx.engine.home.borrow_mut().written(key, began, strangers)
    else {
        return;
    };
    ctx.engine.monitor.rounds.add();
    holder::revoke(ctx, key);
    if is_takeover && !cluster::owns(ctx, slot(key)) {
        // The slot may have come since the last poll, and its former owner must be told so.
        cluster::refresh(ctx, 0);
    }
    let view = cluster::view(ctx);
    holders.retain(|(holder, _)| *holder != view.me);
    if holders.is_empty() {
        return end(ctx, key, id, false);
    }
    let (relay, key) = (jobs::relay(ctx, 0, &view), Bytes::copy_from_slice(key));
    let (revoked, takeover) = (key.clone(), is_takeover.then(|| view.takeover()));
    let job = async move {
        let relay = relay?;
        let revokes = holders.iter().map(|(holder, until)| {
            let revoke = async {
                match view.topology.node(holder) {
                    Some(node) => relay.revoke(node, Some(revoked.clone()), takeover.clone()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::time::timeout(Duration::from_micros(until - began), revoke)
        });
        Ok(join_all(revokes.collect::<Vec<_>>()).await.iter().any(Result::is_err))
    };
    // If the job fails, nothing is known of the holders, and `sweep` ends the round when their leases have.
    let reporter = ctx.engine.reporter.clone();
    jobs::spawn(ctx, Urgency::Revocation, key.clone(), job, move |outcome| {
        outcome
            .into_iter()
            .for_each(|has_timed_out| reporter(Report::Revoked { key: key.clone(), id, has_timed_out }));
    });
}

pub fn end(ctx: &Ctx, key: &[u8], id: u64, has_timed_out: bool) {
    let Some(waiters) = ctx.engine.home.borrow_mut().end(key, id, ctx.now() + ctx.settings().lease) else {
        return;
    };
    if has_timed_out {
        ctx.engine.monitor.round_timeouts.add();
        ctx.engine.monitor.warn(
            "a write waited out a lease",
            key,
            "a node did not confirm: HOTSPLIT.CHECK shows which",
        );
    }
    waiters.into_iter().for_each(|held| release(ctx, held));
}

/// The replicas that a step on this key waits for. A key that is made to wait for none does so in all its steps.
pub fn replicas_for_step(ctx: &Ctx, manifest: Option<&Manifest>) -> u32 {
    manifest.and_then(|manifest| manifest.replicas).unwrap_or(1).min(cluster::view(ctx).replicas)
}

/// Replies once the key has no round open, and `replicas` replicas have all that was written.
#[inline]
pub fn reply_when_settled(ctx: &Ctx, key: &[u8], reply: Reply, replicas: u32) {
    // Where a caller cannot block there are no rounds, and a write that needs replicas was refused.
    if (replicas == 0 && !is_open(ctx, key)) || !ctx.flags().can_block {
        return ctx.reply(&reply);
    }
    let held = Held { caller: ctx.block(None), db: ctx.db(), reply, replicas };
    let free = ctx.engine.home.borrow_mut().wait(key, held);
    free.into_iter().for_each(|held| release(ctx, held));
}

fn release(ctx: &Ctx, Held { caller, db, reply, replicas }: Held) {
    if replicas == 0 {
        return caller.reply(reply);
    }
    let (view, patience) = (cluster::view(ctx), ctx.settings().timeout * 3 / 4);
    let relay = jobs::relay(ctx, db, &view);
    let job = async move {
        let me = view
            .topology
            .node(&view.me)
            .ok_or_else(|| Error::invalid("this node does not know its own address"))?;
        relay?.confirm(me, replicas, patience).await
    };
    jobs::spawn(ctx, Urgency::Ordinary, Bytes::new(), job, |outcome| {
        caller.reply(outcome.map_or_else(|error| error.after_write().into(), |()| reply))
    });
}

pub fn revoke_where(ctx: &Ctx, is_affected: impl Fn(&[u8]) -> bool) {
    let keys: Vec<Vec<u8>> =
        ctx.engine.home.borrow().keys().filter(|key| is_affected(key)).map(<[u8]>::to_vec).collect();
    keys.iter().for_each(|key| changed(ctx, key));
}

pub fn sweep(ctx: &Ctx) {
    let overdue = ctx.engine.home.borrow_mut().sweep(ctx.now());
    overdue.into_iter().for_each(|(key, id)| end(ctx, &key, id, true));
}
