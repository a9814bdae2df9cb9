//! Home's side of leases, joined to the server and the relay.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use hotsplit::placement::slot;
use hotsplit::wire::Reply;
use hotsplit::{Error, Result};

use super::{cluster, holder, relay, settings, stats, takeovers};
use crate::lease::{Home, Micros, Revocation, Strangers};
use crate::server::{Blocked, Ctx, Locked, now, on_main_thread};

/// A reply that waits for a round, and then for replicas.
struct Held {
    caller: Blocked,
    db: usize,
    reply: Reply,
    replicas: u32,
}

static HOME: Locked<Home<Held>> = Locked::new();

/// Tries to record a lease for the node with this id. Returns its length, or 0.
pub fn grant(ctx: &Ctx, key: &[u8], holder: &str, life: Option<Micros>) -> Micros {
    // A node whose writes are paused is about to hand over, and would not hear of the next write. And
    // the next owner takes a failed node that refuses connections to have no copies.
    if cluster::view(ctx).topology.node(holder).is_none_or(|holder| holder.failed)
        || ctx.is_paused()
        || cluster::strangers(ctx, key).is_some()
    {
        return 0;
    }
    let lease = settings::lease().min(life.unwrap_or(Micros::MAX));
    if !HOME.borrow(ctx).grant(key, holder.into(), now() + lease) {
        stats::LIMIT_LEASES.add();
        return 0;
    }
    stats::LEASES_GRANTED.add();
    lease
}

/// For a hotsplit write, whose reply will wait for the round.
pub fn written(ctx: &Ctx, key: &[u8]) {
    open(ctx, key, cluster::strangers(ctx, key));
}

/// For any other change. Nobody waits for it, so in a takeover the strangers' leases simply run out.
#[inline]
pub fn changed(ctx: &Ctx, key: &[u8]) {
    if HOME.borrow(ctx).has(key) {
        open(ctx, key, None);
    }
}

/// Whether a reader may see the key now. If not, a round is open.
#[inline]
pub fn may_show(ctx: &Ctx, key: &[u8]) -> Result<bool> {
    if let Some(strangers) =
        cluster::strangers(ctx, key).filter(|_| HOME.borrow(ctx).needs_clearing(key, now()))
    {
        if HOME.borrow(ctx).is_overfull() {
            stats::LIMIT_LEASES.add();
            return Err(Error::TryAgain("this node is taking over too many keys at once".into()));
        }
        open(ctx, key, Some(strangers));
    }
    Ok(!is_open(ctx, key))
}

#[inline]
pub fn is_open(ctx: &Ctx, key: &[u8]) -> bool {
    HOME.borrow(ctx).is_round_open(key)
}

/// For a write to a part. In a slot that was just taken over, the first one opens a round, so that it is
/// not acknowledged while the former owner still answers for the part.
#[inline]
pub fn fence_former_owner(ctx: &Ctx, sub_key: &[u8], slot: u16) {
    if ctx.is_cluster() && !cluster::was_steady(ctx, slot) && HOME.borrow(ctx).needs_clearing(sub_key, now())
    {
        written(ctx, sub_key);
    }
}

fn open(ctx: &Ctx, key: &[u8], strangers: Option<Strangers>) {
    let (began, is_takeover) = (now(), strangers.is_some());
    let Some(Revocation { id, mut holders }) = HOME.borrow(ctx).written(key, began, strangers) else {
        return;
    };
    stats::ROUNDS.add();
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
    let (link, key) = (relay::link(ctx, 0), Bytes::copy_from_slice(key));
    let (revoked, takeover) = (key.clone(), is_takeover.then(|| takeovers::own(&view)));
    let job = async move {
        let link = link?;
        let revokes = holders.iter().map(|(holder, until)| {
            let revoke = async {
                match view.topology.node(holder) {
                    Some(node) => link.revoke(node, Some(revoked.clone()), takeover.clone()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::time::timeout(Duration::from_micros(until - began), revoke)
        });
        Ok(join_all(revokes.collect::<Vec<_>>()).await.iter().any(Result::is_err))
    };
    // If the job fails, nothing is known of the holders, and `sweep` ends the round when their leases have.
    relay::spawn(ctx, job, move |outcome| {
        if let Ok(has_timed_out) = outcome {
            on_main_thread(move |ctx| end(ctx, &key, id, has_timed_out));
        }
    });
}

fn end(ctx: &Ctx, key: &[u8], id: u64, has_timed_out: bool) {
    let Some(waiters) = HOME.borrow(ctx).end(key, id, now() + settings::lease()) else { return };
    if has_timed_out {
        stats::ROUND_TIMEOUTS.add();
    }
    waiters.into_iter().for_each(|held| release(ctx, held));
}

/// Replies once the key has no round open, and `replicas` replicas have all that was written.
#[inline]
pub fn reply_when_settled(ctx: &Ctx, key: &[u8], reply: Reply, replicas: u32) {
    // Where a caller cannot block there are no rounds, and a write that needs replicas was refused.
    if (replicas == 0 && !is_open(ctx, key)) || !ctx.flags().can_block() {
        return ctx.reply(&reply);
    }
    let held = Held { caller: ctx.block(), db: ctx.db(), reply, replicas };
    let free = HOME.borrow(ctx).wait(key, held);
    free.into_iter().for_each(|held| release(ctx, held));
}

fn release(ctx: &Ctx, Held { caller, db, reply, replicas }: Held) {
    if replicas == 0 {
        return caller.reply(reply);
    }
    let (link, view) = (relay::link(ctx, db), cluster::view(ctx));
    let job = async move {
        let me = view
            .topology
            .node(&view.me)
            .ok_or_else(|| Error::invalid("this node does not know its own address"))?;
        let link = link?;
        link.waits.confirm(&link.router.node(me), replicas).await
    };
    relay::spawn(ctx, job, |outcome| {
        caller.reply(outcome.map_or_else(|error| error.after_write().into(), |()| reply))
    });
}

pub fn revoke_where(ctx: &Ctx, is_affected: impl Fn(&[u8]) -> bool) {
    let keys: Vec<Vec<u8>> =
        HOME.borrow(ctx).keys().filter(|key| is_affected(key)).map(<[u8]>::to_vec).collect();
    keys.iter().for_each(|key| changed(ctx, key));
}

pub fn holders(ctx: &Ctx, key: &[u8]) -> Vec<String> {
    HOME.borrow(ctx).holders(key, now()).map(ToString::to_string).collect()
}

pub fn sweep(ctx: &Ctx) {
    let overdue = HOME.borrow(ctx).sweep(now());
    overdue.into_iter().for_each(|(key, id)| end(ctx, &key, id, true));
}

pub fn leased_keys(ctx: &Ctx) -> usize {
    HOME.borrow(ctx).keys().len()
}
