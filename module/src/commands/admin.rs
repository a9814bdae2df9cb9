//! The commands for a split key of any kind: `PLAN`, `INFO`, `COUNT`, `SPLIT`, `MERGE`, `REPAIR` and `WAIT`.

use std::time::Duration;

use hotsplit_core::split::{Count, Description, Inspect, Location, Plan, SubKey};
use hotsplit_core::split::{Merge, Repair, Split};
use hotsplit_core::wire::Reply;
use hotsplit_core::{Result, kinds};

use super::args::Args;
use super::caller::Caller;
use super::calls::{self, Make, ok};
use super::route::{Purpose, Route, route};
use crate::engine::jobs::{self, IfAlone};
use crate::engine::{cluster, serve};
use crate::ports::Access;

impl Make for Plan {
    const PLANS: bool = true;
    const IS_USE: bool = false;

    /// The view is read within the command, so that its ports are those for the caller's transport.
    fn at_home(&self, caller @ &Caller { ctx, key, .. }: &Caller) -> Option<Result<Vec<SubKey>>> {
        matches!(route(caller, Purpose::Read { may_copy: false }), Ok(Route::Here(_))).then(|| {
            let holding = serve::find(ctx, key, &mut *ctx.open(key, Access::Look))?.holding;
            self.answer(kinds::ALL, &ctx.read_view().topology, key, &holding)
        })
    }
}

impl Make for Inspect {
    const PLANS: bool = true;
    const IS_USE: bool = false;
}

impl Make for Split {
    const PLANS: bool = true;
}

impl Make for Merge {}

impl Make for Repair {}

impl Make for Count {}

fn fields(SubKey { name, slot, address, node }: SubKey) -> [(&'static str, Reply); 4] {
    [
        ("sub-key", Reply::Bulk(name)),
        ("slot", Reply::number(slot)),
        ("address", Reply::text(address)),
        ("node", Reply::text(node)),
    ]
}

fn plan_rows(rows: Vec<SubKey>, _: bool) -> Result<Reply> {
    Ok(Reply::Array(
        rows.into_iter().map(|row| Reply::Array(fields(row).map(|(_, value)| value).into())).collect(),
    ))
}

pub fn plan(caller: &Caller, args: Args) -> Result<()> {
    let mut plan = Plan::default();
    args.options(|args| {
        if !args.keyword("ID") {
            return args.parts(&mut plan.parts);
        }
        plan.id = Some(args.bytes()?);
        Ok(true)
    })?;
    calls::make(caller, plan, None, plan_rows)
}

pub fn info(caller: &Caller, _: Args) -> Result<()> {
    calls::make(caller, Inspect, None, |description, _| {
        let Some(Description { kind, state, expires_at, needs_split, progress, places }) = description else {
            return Ok(Reply::Null);
        };
        let place = |Location { row, size, state }| {
            let own = [("size", size.map_or(Reply::Null, Reply::Integer)), ("state", Reply::text(state))];
            Reply::map(fields(row).into_iter().chain(own))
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

pub fn count(caller: &Caller, args: Args) -> Result<()> {
    calls::make(caller, Count(None), args.read_options(|_| Ok(false))?, |count, _| {
        Ok(count.map_or(Reply::Null, Reply::Integer))
    })
}

pub fn split(caller: &Caller, args: Args) -> Result<()> {
    let mut parts = None;
    args.options(|args| args.parts(&mut parts))?;
    calls::make(caller, Split(parts), None, ok)
}

pub fn merge(caller: &Caller, _: Args) -> Result<()> {
    calls::make(caller, Merge, None, ok)
}

pub fn repair(caller: &Caller, _: Args) -> Result<()> {
    calls::make(caller, Repair, None, plan_rows)
}

/// With a timeout of 0, it waits for as long as its caller stays.
pub fn wait(&Caller { ctx, key, .. }: &Caller, mut args: Args) -> Result<()> {
    let replicas = args.within("replicas", 0..=u32::MAX.into())? as u32;
    let timeout = match args.within("the timeout", 0..=u64::MAX)? {
        0 => Duration::MAX,
        timeout_ms => Duration::from_millis(timeout_ms),
    };
    jobs::defer(ctx, &cluster::view(ctx), key, IfAlone::Stop, |relay, key| async move {
        relay.network.wait(&key, replicas, timeout).await.map(Reply::number)
    })
}
