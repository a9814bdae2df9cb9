//! `HOTSPLIT.CHECK`.

use futures_util::future::join_all;

use hotsplit_core::topology::{Address, Node};
use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, Result};

use super::args::Args;
use super::caller::Table;
use crate::engine::jobs::{self, IfAlone};
use crate::engine::{Ctx, cluster};
use crate::ports::{Identity, Network};

/// The fields of an [`Identity`] that may differ between nodes.
const OWN_FIELDS: [&str; 2] = ["version", "address"];

pub fn check(ctx: &Ctx, _: &Table, _: Args) -> Result<()> {
    let (own, view) = (ctx.identity(), cluster::view(ctx));
    jobs::defer(ctx, &view.clone(), b"", IfAlone::Finish, |relay, _| async move {
        let rows: Vec<_> = view.topology.nodes.iter().map(|node| row(&*relay.network, node, &own)).collect();
        Ok(Reply::Array(join_all(rows).await))
    })
}

/// After a restart on a new IP, the others learn it, but the node itself goes on giving clients the old one.
async fn check_own_address(network: &dyn Network, node: &Node, identity: &Identity) -> Option<String> {
    let address = Address::parse(identity.get("address")?, "")?;
    let error = network.greet(&Node { peer_addresses: vec![address.clone()], ..node.clone() }).await.err()?;
    Some(format!(
        "it gives {address} as its address, but is not there ({error}): set cluster-announce-ip on it to its present IP"
    ))
}

async fn row(network: &dyn Network, node: &Node, own: &Identity) -> Reply {
    let hello = network.greet(node).await;
    let error = match &hello {
        Ok(identity) => check_own_address(network, node, identity).await,
        Err(error) => Some(error.to_string()),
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
