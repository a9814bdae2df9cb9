//! `PLAN`, `INFO`, `SPLIT`, `MERGE`, `REPAIR` and `WAIT`.

use std::time::Duration;

use hotsplit::wire::{Answer, Call, Info, Place, PlanRow, Reply};
use hotsplit::{Error, Result};

use super::Caller;
use super::args::Args;
use super::calls::{self, ok};
use crate::node::relay;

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

/// With a timeout of 0, it waits for as long as its caller stays.
pub fn wait(caller: &Caller, mut args: Args) -> Result<()> {
    let replicas = args.within("replicas", 0..=u32::MAX.into())? as u32;
    let timeout = match args.within("the timeout", 0..=u64::MAX)? {
        0 => Duration::MAX,
        timeout_ms => Duration::from_millis(timeout_ms),
    };
    let key = caller.key.to_vec();
    relay::defer_while_connected(caller.ctx, |link| async move {
        link.waits.for_key(&link.net(), &key, replicas, timeout).await.map(Reply::number)
    })
}
