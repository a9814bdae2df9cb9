//! `HOTSPLIT.CHECK`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hotsplit::net::{Lane, Router, explain_to_operator, peer};
use hotsplit::topology::{Address, Node};
use hotsplit::wire::{PROTOCOL, Reply};
use hotsplit::{Error, Result};

use super::args::Args;
use crate::node::{cluster, relay, settings};
use crate::server::Ctx;

const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// The fields of an [`identity`] that may differ between nodes.
const OWN_FIELDS: [&str; 2] = ["version", "address"];

type Identity = BTreeMap<String, String>;

/// What a node tells of itself. `address` is the one that it believes it has in the cluster.
pub fn identity(ctx: &Ctx) -> BTreeMap<&'static str, String> {
    let user = settings::PEER_USER.with(ctx, |user| String::from_utf8_lossy(user).into_owned());
    let numbers = settings::NUMBERS.iter().map(|setting| (setting.name(), setting.get().to_string()));
    let address =
        ctx.node_id().and_then(|id| ctx.peer_address(&id)).filter(|address| !address.host.is_empty());
    numbers
        .chain([("peer-user", user), ("protocol", PROTOCOL.to_string()), ("version", crate::VERSION.into())])
        .chain(address.map(|address| ("address", address.to_string())))
        .collect()
}

pub fn check(ctx: &Ctx, _: Args) -> Result<()> {
    let (own, view) = (identity(ctx), cluster::view(ctx));
    relay::defer(ctx, |net| async move {
        let rows: Vec<_> = view.topology.nodes.iter().map(|node| row(net.router(), node, &own)).collect();
        Ok(Reply::Array(join_all(rows).await))
    })
}

async fn greet(router: &Arc<Router>, node: &Node) -> Result<Identity> {
    let (node, deadline) = (router.node(node), Instant::now() + CHECK_TIMEOUT);
    Ok(redis::from_redis_value(Router::send_to(&node, Lane::Read, &peer("HELLO"), deadline).await?)?)
}

/// After a restart on a new IP, the others learn it, but the node itself goes on giving clients the old one.
async fn check_own_address(router: &Arc<Router>, node: &Node, identity: &Identity) -> Option<String> {
    let address = Address::parse(identity.get("address")?, "")?;
    let error = greet(router, &Node { peer_addresses: vec![address.clone()], ..node.clone() }).await.err()?;
    Some(format!(
        "it gives {address} as its address, but is not there ({error}): set cluster-announce-ip on it to its present IP"
    ))
}

async fn row(router: &Arc<Router>, node: &Node, own: &BTreeMap<&str, String>) -> Reply {
    let hello = greet(router, node).await;
    let error = match &hello {
        Ok(identity) => check_own_address(router, node, identity).await,
        Err(error) => Some(explain_to_operator(error.clone()).to_string()),
    };
    let is_reachable = !matches!(hello, Err(Error::TryAgain(_)));
    let is_signed_in = is_reachable && !matches!(hello, Err(Error::NoPerm(_)));
    let theirs = hello.iter().flatten().filter(|(name, value)| {
        !OWN_FIELDS.contains(&name.as_str()) && own.get(name.as_str()) != Some(value)
    });
    Reply::map([
        ("node", Reply::text(&node.id)),
        ("address", Reply::text(node.peer_addresses.first().unwrap_or(&node.address))),
        ("role", Reply::text(if node.primary.is_some() { "replica" } else { "primary" })),
        ("reachable", Reply::Integer(is_reachable.into())),
        ("signed-in", Reply::Integer(is_signed_in.into())),
        ("version", hello.iter().find_map(|hello| hello.get("version")).map_or(Reply::Null, Reply::text)),
        (
            "disagrees",
            Reply::Array(theirs.map(|(name, value)| Reply::text(format_args!("{name}={value}"))).collect()),
        ),
        ("error", error.map_or(Reply::Null, Reply::text)),
    ])
}
