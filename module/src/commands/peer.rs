//! `HOTSPLIT.PEER`: what nodes and the client crate send.

use hotsplit::manifest::Kind;
use hotsplit::placement::{slot, sub_key};
use hotsplit::wire::{
    self, CONNECTION_NAME, Call, Class, Content, Grant, HangUp, PartOp, Query, Reply, Request, Response,
    Revoke, Takeover, View, Write,
};
use hotsplit::{Error, Result};

use super::access::{self, Standing};
use super::args::{self, Args};
use super::{Caller, calls, check, values};
use crate::node::{cluster, holder, inner, mailboxes, rounds, serve, takeovers};
use crate::server::Ctx;

pub const COMMAND: &str = "hotsplit.peer";

pub fn read(caller: &Caller, args: Args) -> Result<()> {
    keyed(caller, args, Class::Read)
}

pub fn write(caller: &Caller, args: Args) -> Result<()> {
    keyed(caller, args, Class::Write)
}

pub fn settle(caller: &Caller, args: Args) -> Result<()> {
    keyed(caller, args, Class::Settle)
}

pub fn convert(caller: &Caller, mut args: Args) -> Result<()> {
    if **args.word()? != sub_key(caller.name, slot(caller.name)) {
        return Err(Error::invalid("the second key must be the sub-key in the first one's slot"));
    }
    keyed(caller, args, Class::Convert)
}

fn encoded(response: &Response) -> Reply {
    Reply::Bulk(wire::encode(response).into())
}

fn keyed(caller: &Caller, args: Args, class: Class) -> Result<()> {
    let request: Request = wire::decode(&args.message())?;
    // Under any other subcommand's flags, Redis would not apply the right rules to it.
    if request.class() != class {
        return Err(Error::invalid("the message belongs to another subcommand"));
    }
    authorize(caller, &request)?;
    if let Request::Call { call, max_age_ms } = request {
        let caller = Caller { command: COMMAND, key: caller.key.clone(), ..*caller };
        return calls::gather(
            &caller,
            call,
            max_age_ms.map(args::max_age),
            |answer, _| Ok(encoded(&Response::Answer(answer))),
            0,
        );
    }
    if caller.flags.is_replica() {
        return Err(Error::Refused("READONLY this node is a replica now".into()));
    }
    let serve::Served { mut response, replicas } = serve::serve(caller.ctx, caller.name, &request)?;
    let value = match &mut response {
        Response::Grant(Grant { content, .. }) => {
            content.take_if(|content| matches!(content, Content::Reply(Reply::Bulk(_))))
        }
        _ => None,
    };
    match value {
        Some(Content::Reply(value)) => caller.ctx.reply(&Reply::Array(vec![encoded(&response), value])),
        _ if class == Class::Read || response == Response::NotYet => caller.ctx.reply(&encoded(&response)),
        _ => rounds::reply_when_settled(caller.ctx, caller.name, encoded(&response), replicas),
    }
    Ok(())
}

/// Each request needs the permission for the public command that does as much.
fn authorize(caller: &Caller, request: &Request) -> Result<()> {
    let standing = access::standing_of(caller.ctx, caller.user());
    if standing == Standing::Peer {
        return Ok(());
    }
    let require = |command| access::require(caller, command);
    let is_for_nodes = match request {
        // Redis has checked the key, and this shows no more than its kind and placement.
        Request::Find => return Ok(()),
        Request::Turn { .. }
        | Request::Watch { .. }
        | Request::Renew { .. }
        | Request::Pass { .. }
        | Request::GiveUp { .. } => return require("hotsplit.get"),
        Request::Call { call: Call::Items { items, .. }, .. }
        | Request::Part(View::Leased(_), PartOp::Items(items)) => {
            let mut commands: Vec<_> = items.iter().map(|item| item.op.command()).collect();
            commands.dedup();
            // Even an empty list tells the key's kind.
            return if items.is_empty() {
                require("hotsplit.zscore")
            } else {
                commands.into_iter().try_for_each(require)
            };
        }
        Request::Call { call, .. } => return require(command_of(call)),
        Request::Part(View::Leased(_), op) => {
            return require(match op {
                PartOp::Incr(_) => "hotsplit.incrby",
                PartOp::Restock(_) => "hotsplit.restock",
                PartOp::Survey => "hotsplit.info",
                PartOp::Window(_) | PartOp::Ranks { .. } => "hotsplit.zrange",
                PartOp::Scan { .. } => require("hotsplit.claims").map(|()| "hotsplit.zscan")?,
                _ => return Err(access::not_a_node()),
            });
        }
        _ => standing == Standing::Default,
    };
    if !is_for_nodes {
        return Err(access::not_a_node());
    }
    match request {
        Request::Lease { query: Query::Value, .. } => require("hotsplit.get"),
        Request::Lease { query: Query::Read { words, .. }, .. } => {
            let whole = inner::with_key(&caller.key, words.iter().map(|word| &**word));
            inner::check(caller.ctx, &whole, false)?;
            require("hotsplit.read").and_then(|()| access::require_words(caller, &whole))
        }
        Request::Lease { .. } | Request::Describe => require("hotsplit.info"),
        Request::Write { write, .. } => {
            values::check_write(caller, write)?;
            require(match write {
                Write::Set { .. } => "hotsplit.set",
                Write::Command { .. } => "hotsplit.write",
                Write::Del => "hotsplit.del",
                Write::Expire(Some(_)) => "hotsplit.expire",
                Write::Expire(None) => "hotsplit.persist",
            })
        }
        Request::Adopt => require("hotsplit.split"),
        // With a manifest of its own making, a caller can read, change or destroy the key. No command
        // in `@dangerous` is asked for, since every split key needs these steps.
        _ => ["hotsplit.claim", "hotsplit.del"].into_iter().try_for_each(require),
    }
}

fn command_of(call: &Call) -> &'static str {
    match call {
        Call::Incr { .. } => "hotsplit.incrby",
        Call::Count | Call::CountOf(_) => "hotsplit.count",
        Call::Stock { .. } => "hotsplit.stock",
        Call::Restock(_) => "hotsplit.restock",
        Call::Scan { kind: Kind::Stock, .. } => "hotsplit.claims",
        Call::Scan { .. } => "hotsplit.zscan",
        Call::Len(span) if *span == wire::Span::all(false) => "hotsplit.zcard",
        Call::Len(_) => "hotsplit.zcount",
        Call::Range(..) | Call::Items { .. } => "hotsplit.zrange",
        Call::Ranks { reverse: false, .. } => "hotsplit.zrank",
        Call::Ranks { .. } => "hotsplit.zrevrank",
        Call::Around { .. } => "hotsplit.zaround",
        Call::Trim(..) => "hotsplit.zremrangebyrank",
        Call::Plan { .. } => "hotsplit.plan",
        Call::Info => "hotsplit.info",
        Call::Split(_) => "hotsplit.split",
        Call::Merge => "hotsplit.merge",
        Call::Repair => "hotsplit.repair",
    }
}

fn require_node(ctx: &Ctx) -> Result<()> {
    if access::standing(ctx) == Standing::Other { Err(access::not_a_node()) } else { Ok(()) }
}

/// If it is lost, home sends it again or waits out the lease. If it is repeated, late or from a former
/// primary, it costs the holder one fetch. It is no write and has no key, so no pause or redirect delays it.
pub fn revoke(ctx: &Ctx, args: Args) -> Result<()> {
    require_node(ctx)?;
    let message = args.message();
    let (Revoke { holder, keys }, takeover) = match wire::decode::<(Revoke, Takeover)>(&message) {
        Ok((revoke, takeover)) => (revoke, Some(takeover)),
        Err(_) => (wire::decode(&message)?, None),
    };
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
        None if !ctx.flags().is_replica() => Ok(()),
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
pub fn hang_up(ctx: &Ctx, args: Args) -> Result<()> {
    let HangUp { client_id, name } = wire::decode(&args.message())?;
    if name.starts_with(CONNECTION_NAME) {
        ctx.close_client_named(client_id, name.as_bytes());
    }
    ctx.reply(&Reply::word("OK"));
    Ok(())
}

/// A mailbox's number is its process's secret, and its notes name no key. So any user may listen.
pub fn listen(ctx: &Ctx, args: Args) -> Result<()> {
    mailboxes::listen(ctx, wire::decode(&args.message())?)
}

/// Precedes the relay's `WAIT`.
pub fn mark(ctx: &Ctx, _: Args) -> Result<()> {
    require_node(ctx)?;
    ctx.replicate_mark();
    ctx.reply(&Reply::word("OK"));
    Ok(())
}

pub fn hello(ctx: &Ctx, _: Args) -> Result<()> {
    require_node(ctx)?;
    ctx.reply(&Reply::map(check::identity(ctx).into_iter().map(|(name, value)| (name, Reply::text(value)))));
    Ok(())
}

/// The module's own call to itself; see [`Ctx::render`]. Anyone else finds nothing waiting.
pub fn render(ctx: &Ctx, _: Args) -> Result<()> {
    ctx.reply(&ctx.take_reply_to_render().ok_or_else(access::not_a_node)?);
    Ok(())
}
