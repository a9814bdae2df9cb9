//! Makes a call on a split key, by its [route](super::route).

use std::sync::Arc;

use hotsplit_core::manifest::Manifest;
use hotsplit_core::placement::sub_key;
use hotsplit_core::split::{
    Call, Creation, ForNames, ItemOp, Items, Job, Outcome, Outcomes, Reports, Run, Scan, Scannable, Sharing,
};
use hotsplit_core::wire::{self, Reply};
use hotsplit_core::{Error, ErrorExt, Result};

use super::caller::Caller;
use super::route::{Purpose, Route, onward, route};
use crate::engine::holder::{self, CopyName, Render, Subject, Topic};
use crate::engine::inline::Inline;
use crate::engine::jobs::{self, IfAlone};
use crate::engine::parts::{self, Apply, Site};
use crate::engine::{Served, cluster, rounds};
use crate::ports::{Access, Micros};
use crate::stored::manifest;

/// What a node needs to know of a call, beyond how to run it.
pub trait Make: Run {
    /// Whether its answer, or the key that it makes, depends on the slot map being up to date.
    const PLANS: bool = false;
    /// Whether it counts as a use of the key, for eviction and for keyspace hits.
    const IS_USE: bool = true;

    /// Whether the part in this slot can serve it alone.
    fn fits_part(&self, _: &Manifest, _slot: u16) -> bool {
        false
    }

    /// Serves it on a part that it fits. With no reply, nothing has happened, and it needs other parts after all.
    fn on_part(&self, _: &Site, _: Access) -> Result<Served<Self::Reply>> {
        Ok(Served::NOT_YET)
    }

    /// The answer, if the key's home can give it from the key alone.
    fn at_home(&self, _: &Caller) -> Option<Result<Self::Reply>> {
        None
    }
}

/// [`Make::on_part`] for a call that is one op, with the same reply.
#[inline]
pub fn apply<O: Apply>(op: &O, site: &Site, access: Access) -> Result<Served<O::Reply>> {
    Ok(parts::serve(op, site, access)?.and_then(|reply| Some(reply.ok()?.1)))
}

impl<T: Scannable> Make for Scan<T> {}

impl<O: ItemOp> Make for Items<O>
where
    ForNames<O>: Apply<Reply = Reports<O>>,
{
    #[inline]
    fn fits_part(&self, manifest: &Manifest, slot: u16) -> bool {
        // Of several items that can come up short, some would be done and others not.
        let is_all_or_nothing = self.items.0.len() == 1 || !O::CAN_BE_SHORT;
        is_all_or_nothing && self.items.0.iter().all(|item| manifest.source(&item.name).slot == slot)
    }

    #[inline]
    fn on_part(&self, site: &Site, access: Access) -> Result<Served<Outcomes<O>>> {
        Ok(apply(&self.items, site, access)?
            .and_then(|outcomes| outcomes.into_iter().map(Outcome::done).collect()))
    }
}

pub fn ok((): (), _: bool) -> Result<Reply> {
    Ok(Reply::word("OK"))
}

pub fn number(number: u64, _: bool) -> Result<Reply> {
    Ok(Reply::number(number))
}

/// The replies to all items, or else the first failure. `is_change` tells the replies of items that have written.
pub fn all<O: ItemOp>(
    outcomes: Outcomes<O>,
    is_change: fn(&O::Reply) -> bool,
) -> Result<impl Iterator<Item = O::Reply>> {
    let Some(Err(fault)) = outcomes.iter().find(|outcome| outcome.is_err()) else {
        return Ok(outcomes.into_iter().flatten());
    };
    let may_have_written = outcomes
        .iter()
        .any(|outcome| outcome.as_ref().map_or_else(|fault| matches!(fault.0, Error::Unknown(_)), is_change));
    Err(fault.0.clone().after_write_if(may_have_written))
}

#[inline]
fn validate(caller: &Caller, call: &impl Call) -> Result<()> {
    call.validate()?;
    match call.creation() {
        Creation { parts: Some(0), .. } => Err(Error::invalid("PARTS must be at least 1")),
        Creation { ttl_s: Some(..=0), .. } => Err(Error::invalid("invalid expire time")),
        Creation { ttl_s: Some(ttl_s), .. } => manifest::expiry(caller.ctx.unix_ms(), ttl_s).map(drop),
        Creation { ttl_s: None, .. } => Ok(()),
    }
}

/// Makes the call and replies. A read of all parts may be answered from a copy that is at most `max_age` old.
#[inline]
pub fn make<C: Make>(
    caller: &Caller,
    call: C,
    max_age: Option<Micros>,
    render: Render<C::Reply>,
) -> Result<()> {
    validate(caller, &call)?;
    let &Caller { ctx, key, flags, .. } = caller;
    if let Some(answer) = call.at_home(caller) {
        ctx.reply(&render(answer?, flags.is_resp3)?);
        return Ok(());
    }
    let is_write = call.effect().is_write();
    let purpose = Purpose::Call {
        is_write,
        may_copy: max_age.is_some_and(|age| age > 0)
            && !is_write
            && matches!(call.sharing(), Sharing::Equal | Sharing::Joined),
        access: if !C::IS_USE {
            Access::Look
        } else if is_write {
            Access::Use
        } else {
            Access::Read
        },
        fits_part: &|manifest, slot| call.kind() == Some(&manifest.kind) && call.fits_part(manifest, slot),
    };
    let mut route = route(caller, purpose)?;
    loop {
        route = match route {
            Route::Part(manifest, slot) => {
                let other_name = (caller.slot != Some(slot)).then(|| sub_key(key, slot));
                let name = other_name.as_deref().unwrap_or(caller.name);
                // A standalone server has counted the look at the manifest as the caller's read.
                let access = if is_write {
                    Access::Write
                } else if flags.is_cluster {
                    Access::Read
                } else {
                    Access::Use
                };
                let Served { reply, replicas } =
                    call.on_part(&Site::new(ctx, &manifest, key, name, slot)?, access)?;
                if let Some(reply) = reply {
                    rounds::reply_when_settled(ctx, name, render(reply, flags.is_resp3)?, replicas);
                    return Ok(());
                }
                onward(caller, Some(manifest))
            }
            Route::Copy => return from_copy(caller, call, max_age, render),
            Route::Here(known) => return here(caller, call, known, render),
            Route::Relay(known) => return by_relay(caller, call, known, render),
        };
    }
}

fn from_copy<C: Make>(
    caller: &Caller,
    call: C,
    max_age: Option<Micros>,
    render: Render<C::Reply>,
) -> Result<()> {
    let resp3 = caller.flags.is_resp3;
    let topic = if resp3 { Topic::CallInResp3 } else { Topic::CallInResp2 };
    // One call has several forms of reply, as with and without scores. The address of `render` tells them apart.
    let words: [&[u8]; 3] = [C::NAME.as_bytes(), &(render as usize).to_le_bytes(), &wire::encode(&call)];
    let name = CopyName::new(caller.db, caller.key, topic, &words);
    holder::reply(caller.ctx, &name, max_age, resp3, &|| Subject::call(call.clone(), render, resp3))
}

#[inline(never)]
fn here<C: Make>(
    &Caller { ctx, key, flags, .. }: &Caller,
    call: C,
    known: Option<Arc<Manifest>>,
    render: Render<C::Reply>,
) -> Result<()> {
    let inline = Inline::new(ctx);
    let (answer, replicas) = inline.run(ctx, key, call.run(&mut Job::new(&inline, key, known, None)))?;
    let reply = render(answer, flags.is_resp3).inspect_err(|error| ctx.engine.monitor.note(key, error))?;
    rounds::reply_when_settled(ctx, key, reply, replicas);
    Ok(())
}

#[inline(never)]
fn by_relay<C: Make>(
    caller: &Caller,
    call: C,
    known: Option<Arc<Manifest>>,
    render: Render<C::Reply>,
) -> Result<()> {
    let (ctx, resp3, view) = (caller.ctx, caller.flags.is_resp3, cluster::view(caller.ctx));
    // With no sub-key to go by, the node's own part spares a hop and spreads a balancer's callers.
    let near = caller.slot.or_else(|| view.slot_of_own_shard());
    let may_create = known.is_none() && call.creates(1).unwrap_or(false);
    let fresh_view = (C::PLANS || may_create).then(|| jobs::fresh_view(ctx));
    jobs::defer(ctx, &view, caller.key, IfAlone::Finish, |relay, key| async move {
        if let Some(fresh_view) = fresh_view {
            fresh_view.await;
        }
        render(relay.call(key, call, known, near).await?, resp3)
    })
}
