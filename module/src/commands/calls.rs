//! Makes a call on a split key by the shortest way: on this node's own part, from a copy, or through the relay.

use std::sync::Arc;

use bytes::Bytes;
use hotsplit::manifest::Manifest;
use hotsplit::wire::{self, Answer, Call, Creation, Holding, Outcome, PartOp, PartReply, Reply, Response};
use hotsplit::{Error, Result, split};

use super::Caller;
use crate::lease::Micros;
use crate::node::holder::{self, Name, Render, Subject, Topic};
use crate::node::inline::Inline;
use crate::node::{cluster, parts, relay, rounds, serve, view};
use crate::server::Key;
use crate::stored::{MAX_UNITS, manifest};

pub fn ok(_: Answer, _: bool) -> Result<Reply> {
    Ok(Reply::word("OK"))
}

pub fn number(answer: Answer, _: bool) -> Result<Reply> {
    let Answer::Number(number) = answer else { return Err(Error::unexpected()) };
    Ok(number.map_or(Reply::Null, Reply::Integer))
}

/// The outcomes, or the first failure among them.
pub fn outcomes(answer: Answer) -> Result<Vec<Outcome>> {
    let Answer::Outcomes(outcomes) = answer else { return Err(Error::unexpected()) };
    let Some(Outcome::Failed(error)) = outcomes.iter().find(|outcome| matches!(outcome, Outcome::Failed(_)))
    else {
        return Ok(outcomes);
    };
    let may_have_written = |outcome: &Outcome| {
        matches!(
            outcome,
            Outcome::Added { changed: true, .. }
                | Outcome::Removed(true)
                | Outcome::Failed(Error::Unknown(_))
        )
    };
    Err(error.clone().after_write_if(outcomes.iter().any(may_have_written)))
}

/// The limits that hold whether a call was typed or came from the client crate.
#[inline]
fn validate(caller: &Caller, call: &Call) -> Result<()> {
    let within = |what: &str, units: u64| match units {
        1..=MAX_UNITS => Ok(()),
        _ => Err(Error::invalid(format_args!("{what} must be from 1 to {MAX_UNITS}"))),
    };
    let creation = match *call {
        Call::Stock { units, limit, creation, .. } => {
            within("units", units).and(within("LIMIT", limit)).map(|()| creation)?
        }
        Call::Restock(units) => return within("units", units),
        Call::Ranks { ref members, .. } => return wire::check_ranks(members.len()),
        Call::Incr { creation, .. } | Call::Items { creation, .. } => creation,
        Call::Split(parts) | Call::Plan { parts, .. } => Creation { parts, ttl_s: None },
        _ => return Ok(()),
    };
    match creation {
        Creation { parts: Some(0), .. } => Err(Error::invalid("PARTS must be at least 1")),
        Creation { ttl_s: Some(..=0), .. } => Err(Error::invalid("invalid expire time")),
        Creation { ttl_s: Some(ttl_s), .. } => manifest::expiry(caller.ctx.unix_ms(), ttl_s).map(drop),
        _ => Ok(()),
    }
}

/// A read of all parts, from this node's copy of the answer if the caller accepts its age.
pub fn gather(
    caller: &Caller,
    call: Call,
    max_age: Option<Micros>,
    render: Render,
    variant: u8,
) -> Result<()> {
    let is_on_one_server = !caller.flags.is_cluster() && !caller.flags.is_replica();
    if max_age.is_none_or(|age| age == 0) || is_on_one_server || !call.is_gather() {
        return make(caller, call, render);
    }
    let resp3 = caller.flags.is_resp3();
    // The empty word keeps these apart from the copies of inner commands, and `variant` from other renderings.
    let words: [&[u8]; 4] = [b"", caller.command.as_bytes(), &[variant], &wire::encode(&call)];
    let name = Name::new(caller.db, &caller.key, if resp3 { Topic::Resp3 } else { Topic::Resp2 }, words);
    holder::reply(caller.ctx, &name, max_age, resp3, || Subject::Gathered {
        call: call.clone(),
        render,
        resp3,
    })
}

#[inline]
pub fn make(caller: &Caller, mut call: Call, render: Render) -> Result<()> {
    validate(caller, &call)?;
    let mut known = None;
    if caller.flags.is_cluster()
        && !caller.is_home()
        && let Some(Holding::Split(manifest)) = holder::holding(caller.ctx, &caller.key)
    {
        if try_own_part(caller, &manifest, &mut call, render)? {
            return Ok(());
        }
        known = Some(manifest);
    }
    make_slowly(caller, call, render, known)
}

/// Serves the call and replies, if the sub-key that it came to is the one part that it needs.
#[inline]
fn try_own_part(caller: &Caller, manifest: &Arc<Manifest>, call: &mut Call, render: Render) -> Result<bool> {
    let Some(slot) = caller.slot.filter(|_| caller.is_declared && !caller.flags.is_replica()) else {
        return Ok(false);
    };
    if manifest.moving || !manifest.is_usable() || !call.fits(manifest.kind) {
        return Ok(false);
    }
    let op = match call {
        Call::Incr { by, .. } => PartOp::Incr(*by),
        Call::Restock(units) => PartOp::Restock(*units),
        // Several claims could end differently, and then only some would be left to the relay.
        Call::Items { items, .. }
            if caller.command != super::peer::COMMAND
                && items.iter().all(|item| manifest.source(&item.name).slot == slot) =>
        {
            PartOp::Items(std::mem::take(items))
        }
        _ => return Ok(false),
    };
    let place = parts::Place { sub_key: caller.name, key: &caller.key, slot };
    let store = || Key::declared(caller.ctx, caller.name, caller.may_write).counted();
    let served = parts::serve(caller.ctx, &mut store(), place, manifest, &op)?;
    let answer = match served.response {
        Response::Part(_, PartReply::Done) => Answer::Done,
        Response::Part(_, PartReply::Outcomes(outcomes)) if outcomes.iter().all(Outcome::is_final) => {
            Answer::Outcomes(outcomes)
        }
        _ => {
            if let (Call::Items { items, .. }, PartOp::Items(taken)) = (call, op) {
                *items = taken;
            }
            return Ok(false);
        }
    };
    rounds::reply_when_settled(
        caller.ctx,
        caller.name,
        render(answer, caller.flags.is_resp3())?,
        served.replicas,
    );
    Ok(true)
}

fn make_slowly(caller: &Caller, call: Call, render: Render, mut known: Option<Arc<Manifest>>) -> Result<()> {
    let (ctx, key, resp3) = (caller.ctx, &*caller.key, caller.flags.is_resp3());
    if caller.is_home() {
        let store = || match call {
            Call::Plan { .. } | Call::Info => serve::look(ctx, key),
            _ if call.is_read() => Key::new(ctx, key, false).counted(),
            _ => Key::new(ctx, key, false),
        };
        let holding = serve::find(ctx, key, &mut store())?.holding;
        if let Call::Plan { parts, id } = &call {
            ctx.reply(&render(
                split::plan(&view::read(ctx).topology, key, &holding, *parts, id.as_deref()),
                resp3,
            )?);
            return Ok(());
        }
        if let Holding::Split(manifest) = holding {
            known = rounds::may_show(ctx, key)?.then_some(manifest);
        }
    }
    if !caller.flags.is_cluster() && caller.is_home_for(!call.is_read()) {
        let inline = Inline::new(ctx);
        let answer = inline.run(split::run(&inline, key, &mut known, &call, None))?;
        rounds::reply_when_settled(ctx, key, render(answer, resp3)?, inline.replicas());
        return Ok(());
    }
    if call.is_gather() {
        let key = Bytes::copy_from_slice(key);
        return relay::defer_on_link(ctx, |link, _| async move {
            render(link.gather(key, call, known).await?, resp3)
        });
    }
    // With no sub-key to go by, the node's own part spares a hop and spreads a balancer's callers.
    let view = cluster::view(ctx);
    let shard = view.topology.node(&view.me).map(|me| me.primary.as_ref().unwrap_or(&me.id));
    let own_slot = || {
        view.topology
            .ranges()
            .iter()
            .find(|range| Some(&view.topology.nodes[range.2].id) == shard)
            .map(|range| range.0)
    };
    let near = caller.slot.or_else(own_slot);
    let plans = matches!(call, Call::Stock { .. } | Call::Split(_) | Call::Plan { .. } | Call::Info)
        || (known.is_none() && call.creates().is_some());
    let key = key.to_vec();
    relay::defer(ctx, |net| async move {
        if plans {
            relay::refresh_topology().await;
        }
        render(split::run(&net, &key, &mut known, &call, near).await?, resp3)
    })
}
