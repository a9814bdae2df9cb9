//! `PLAN`, `INFO`, `SPLIT`, `MERGE`, `REPAIR` and `CHECK`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hotsplit::net::{Lane, Router, peer};
use hotsplit::topology::Node;
use hotsplit::wire::{Answer, Call, Info, PROTOCOL, Place, PlanRow, Reply};
use hotsplit::{Error, Result};

use super::Caller;
use super::args::Args;
use super::calls::{self, ok};
use crate::node::{cluster, relay, settings};
use crate::server::Ctx;

const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

fn fields(PlanRow { sub_key, slot, address, node }: PlanRow) -> [(&'static str, Reply); 4] {
    [
        ("sub-key", Reply::Bulk(sub_key)),
        ("slot", Reply::number(slot)),
        ("address", Reply::text(address)),
        ("node", Reply::text(node)),
    ]
}

fn plan_rows(answer: Answer, _: bool) -> Result<Reply> {
    let Answer::Plan(rows) = answer else { return Err(Error::unexpected()) };
    Ok(Reply::Array(
        rows.into_iter().map(|row| Reply::Array(fields(row).map(|(_, value)| value).into())).collect(),
    ))
}

pub fn plan(caller: &Caller, args: Args) -> Result<()> {
    let (mut parts, mut id) = (None, None);
    args.options(|args| {
        if !args.keyword("ID") {
            return args.parts(&mut parts);
        }
        id = Some(args.word()?.bytes());
        Ok(true)
    })?;
    calls::make(caller, Call::Plan { parts, id }, plan_rows)
}

pub fn info(caller: &Caller, _: Args) -> Result<()> {
    calls::make(caller, Call::Info, |answer, _| {
        let Answer::Info(info) = answer else { return Err(Error::unexpected()) };
        let Some(Info { kind, state, expires_at, needs_split, progress, places }) = info else {
            return Ok(Reply::Null);
        };
        let place =
            |Place { row, size, state }| {
                Reply::map(fields(row).into_iter().chain([
                    ("size", size.map_or(Reply::Null, Reply::Integer)),
                    ("state", Reply::text(state)),
                ]))
            };
        let progress = progress
            .into_iter()
            .flat_map(|(moved, of)| [("moved", Reply::number(moved)), ("to-move", Reply::number(of))]);
        let places = (
            if kind == "value" { "holders" } else { "parts" },
            Reply::Array(places.into_iter().map(place).collect()),
        );
        let head = [
            ("kind", Reply::text(kind)),
            ("state", Reply::text(state)),
            ("expiry", Reply::Integer(expires_at.unwrap_or(-1))),
            ("needs-split", Reply::Integer(needs_split.into())),
        ];
        Ok(Reply::map(head.into_iter().chain(progress).chain([places])))
    })
}

pub fn split(caller: &Caller, args: Args) -> Result<()> {
    let mut parts = None;
    args.options(|args| args.parts(&mut parts))?;
    calls::make(caller, Call::Split(parts), ok)
}

pub fn merge(caller: &Caller, _: Args) -> Result<()> {
    calls::make(caller, Call::Merge, ok)
}

pub fn repair(caller: &Caller, _: Args) -> Result<()> {
    calls::make(caller, Call::Repair, plan_rows)
}

/// What a node tells of itself. All but the version should be equal on all nodes.
pub fn identity(ctx: &Ctx) -> BTreeMap<&'static str, String> {
    let user = settings::PEER_USER.with(ctx, |user| String::from_utf8_lossy(user).into_owned());
    let numbers = settings::NUMBERS.iter().map(|setting| (setting.name(), setting.get().to_string()));
    numbers
        .chain([("peer-user", user), ("protocol", PROTOCOL.to_string()), ("version", crate::VERSION.into())])
        .collect()
}

pub fn check(ctx: &Ctx, _: Args) -> Result<()> {
    let (own, view) = (identity(ctx), cluster::view(ctx));
    relay::defer(ctx, |net| async move {
        let (hello, deadline) = (peer("HELLO"), Instant::now() + CHECK_TIMEOUT);
        let links: Vec<_> = view.topology.nodes.iter().map(|node| net.router().node(&node.address)).collect();
        let hellos: Vec<_> =
            links.iter().map(|link| Router::send_to(link, Lane::Read, &hello, deadline)).collect();
        let rows = view.topology.nodes.iter().zip(join_all(hellos).await).map(|(node, reply)| {
            check_row(node, &own, reply.and_then(|reply| Ok(redis::from_redis_value(reply)?)))
        });
        Ok(Reply::Array(rows.collect()))
    })
}

fn check_row(node: &Node, own: &BTreeMap<&str, String>, hello: Result<BTreeMap<String, String>>) -> Reply {
    let is_reachable = !matches!(hello, Err(Error::TryAgain(_)));
    let is_signed_in = is_reachable && !matches!(hello, Err(Error::NoPerm(_)));
    let theirs = hello
        .iter()
        .flatten()
        .filter(|(name, value)| *name != "version" && own.get(name.as_str()) != Some(value));
    Reply::map([
        ("node", Reply::text(&node.id)),
        ("address", Reply::text(&node.address)),
        ("role", Reply::text(if node.primary.is_some() { "replica" } else { "primary" })),
        ("reachable", Reply::Integer(is_reachable.into())),
        ("signed-in", Reply::Integer(is_signed_in.into())),
        ("version", hello.iter().find_map(|hello| hello.get("version")).map_or(Reply::Null, Reply::text)),
        (
            "disagrees",
            Reply::Array(theirs.map(|(name, value)| Reply::text(format_args!("{name}={value}"))).collect()),
        ),
        (
            "error",
            hello
                .as_ref()
                .err()
                .map_or(Reply::Null, |error| Reply::text(hotsplit::net::explain_to_operator(error.clone()))),
        ),
    ])
}
