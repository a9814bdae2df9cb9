//! `HOTSPLIT.PEER`: what nodes and the client crate send.

use hotsplit_core::placement::{slot, sub_key};
use hotsplit_core::wire::{
    self, Addressee, CONNECTION_NAME, Class, Effect, Frame, HangUp, Heading, Reply, Revoke,
};
use hotsplit_core::{Error, ErrorExt, Result};

use super::access::{self, require_node};
use super::args::{self, Args};
use super::caller::{CallEndpoint, Caller, Table};
use super::calls::{self, Make};
use crate::engine::{Ctx, Incoming, Needs, Served, cluster, holder, loads, rounds, serve, takeovers};

pub fn convert(caller: &Caller, mut args: Args) -> Result<()> {
    if args.word()? != sub_key(caller.name, slot(caller.name)) {
        return Err(Error::invalid("the second key must be the sub-key in the first one's slot"));
    }
    keyed(caller, args, Class::Convert)
}

/// `class` is that of the subcommand which has carried the request.
fn admit(caller: &Caller, class: Class, effect: Effect, needs: Needs) -> Result<()> {
    // Under any other subcommand's flags, Redis would not apply the right rules to it.
    if effect.0 != class {
        return Err(Error::invalid("the message belongs to another subcommand"));
    }
    access::authorize(caller, needs)
}

pub fn keyed(caller: &Caller, args: Args, class: Class) -> Result<()> {
    let (message, &Caller { ctx, name, .. }) = (args.message(), caller);
    let ((to, request), body) = wire::decode_start::<Heading>(&message)?;
    let basis = match &to {
        Addressee::Home => None,
        Addressee::Part(basis) => Some(basis),
        Addressee::Node { max_age_ms } => {
            let endpoint = caller.table.calls.get(request).ok_or_else(serve::unknown_request)?;
            return (endpoint.serve)(caller, class, body, max_age_ms.map(args::max_age));
        }
    };
    let admit = |effect, needs: Needs| match admit(caller, class, effect, needs) {
        Ok(()) if caller.flags.is_replica => {
            Err(Error::Refused("READONLY this node is a replica now".into()))
        }
        verdict => verdict,
    };
    let Served { reply, replicas } =
        serve::message(ctx, request, &Incoming { name, basis, body, admit: &admit })?;
    if class == Class::Read || reply.is_none() {
        ctx.reply(&reply.into());
    } else {
        rounds::reply_when_settled(ctx, name, reply.into(), replicas);
    }
    Ok(())
}

/// The handler of a call that the client crate hands to a node. It goes as the public command does.
pub const fn delegated<C: Make>() -> CallEndpoint {
    let serve = |caller: &Caller, class, body: &[u8], max_age| {
        let call: C = wire::decode_body(body)?;
        admit(caller, class, call.effect(), Needs::Command(call.command()))?;
        calls::make(caller, call, max_age, |reply, _| Ok(Some(Frame::of::<C>(reply)).into()))
    };
    CallEndpoint { name: C::NAME, serve }
}

/// If it is lost, home sends it again or waits out the lease. If it is repeated, late or from a former
/// primary, it costs the holder one fetch. It is no write and has no key, so no pause or redirect delays it.
pub fn revoke(ctx: &Ctx, _: &Table, args: Args) -> Result<()> {
    require_node(ctx)?;
    let Revoke { holder, keys, takeover } = wire::decode(&args.message())?;
    require_identity(ctx, &holder)?;
    keys.iter().for_each(|key| holder::revoke(ctx, key));
    if let Some(takeover) = takeover {
        takeovers::hear(ctx, takeover);
        // The former owner may have granted leases to nodes that the new one does not know of.
        keys.iter().for_each(|key| rounds::changed(ctx, key));
        if keys.iter().any(|key| rounds::is_open(ctx, key)) {
            return Err(Error::TryAgain("this node is still revoking the leases that it granted".into()));
        }
    }
    ctx.reply(&Reply::word("OK"));
    Ok(())
}

/// The sender must have reached the node with this id, or for the empty id, a standalone primary.
fn require_identity(ctx: &Ctx, id: &str) -> Result<()> {
    match ctx.node_id() {
        Some(own) if own == id => Ok(()),
        Some(own) => Err(Error::TryAgain(format!("it is node {own}"))),
        None if !id.is_empty() => Err(Error::TryAgain("it is not in cluster mode".into())),
        None if !ctx.flags().is_replica => Ok(()),
        None => {
            let mut primary =
                cluster::view(ctx).topology.nodes.first().ok_or_else(Error::bug)?.address.clone();
            // That name means this server's own host, which the sender knows by another.
            if ["127.0.0.1", "::1", "localhost"].contains(&&*primary.host) {
                primary.host.clear();
            }
            Err(Error::Refused(format!("MOVED 0 {primary}")))
        }
    }
}

/// Only a connection that has named itself for this can be closed, and only by someone who knows that name.
/// If it is repeated or late, that connection is gone.
pub fn hang_up(ctx: &Ctx, _: &Table, args: Args) -> Result<()> {
    let HangUp { client_id, name } = wire::decode(&args.message())?;
    if name.starts_with(CONNECTION_NAME) {
        ctx.close_client_named(client_id, name.as_bytes());
    }
    ctx.reply(&Reply::word("OK"));
    Ok(())
}

/// A mailbox's number is its process's secret, and its notes name no key. So any user may listen.
pub fn listen(ctx: &Ctx, _: &Table, args: Args) -> Result<()> {
    loads::listen(ctx, wire::decode(&args.message())?)
}

/// Replicates a no-op, so that the relay's `WAIT` on the same connection covers all that was written before.
pub fn mark(ctx: &Ctx, _: &Table, _: Args) -> Result<()> {
    require_node(ctx)?;
    ctx.replicate_mark();
    ctx.reply(&Reply::word("OK"));
    Ok(())
}

pub fn hello(ctx: &Ctx, _: &Table, _: Args) -> Result<()> {
    require_node(ctx)?;
    ctx.reply(&Reply::Map(
        ctx.identity().into_iter().flat_map(<[String; 2]>::from).map(Reply::text).collect(),
    ));
    Ok(())
}

/// The module's own call to itself; see `Host::render`. The host answers that before it comes here.
pub fn render(_: &Ctx, _: &Table, _: Args) -> Result<()> {
    Err(access::not_a_node())
}
