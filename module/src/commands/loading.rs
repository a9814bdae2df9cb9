//! `HOTSPLIT.GET ... LOAD`: one caller loads a missing key, and the others wait for it.

use std::time::Duration;

use hotsplit_core::loading::Loading;
use hotsplit_core::wire::{RenewTurn, Reply, TakeTurn, Turn, ValueQuery};
use hotsplit_core::{Error, Result};

use super::caller::Caller;
use super::route::{Purpose, Route, route};
use crate::engine::cluster;
use crate::engine::holder::{self, CopyName, Topic};
use crate::engine::jobs::{self, IfAlone};
use crate::engine::serve::Serve;
use crate::ports::Micros;

/// A caller waits for this many loaders in turn before it gives up.
const MAX_TURNS_AWAITED: u32 = 8;

pub fn get_or_load(caller: &Caller, max_age: Option<Micros>, load_ms: u64, wants_ticket: bool) -> Result<()> {
    let &Caller { ctx, key, .. } = caller;
    let your_turn = move |ticket| if wants_ticket { Reply::number(ticket) } else { Reply::Null };
    let at_once = match route(caller, Purpose::Read { may_copy: true })? {
        Route::Copy => {
            holder::peek_or_ask(ctx, &CopyName::new(caller.db, key, Topic::Value, &[]), max_age, &ValueQuery)
                .filter(|reply| *reply != Reply::Null)
        }
        _ => match (TakeTurn { load_ms, bell: None }).serve(ctx, key)?.reply {
            Some(Turn::Needless(value)) => Some(value),
            Some(Turn::Yours { ticket }) => Some(your_turn(ticket)),
            Some(Turn::Taken { .. }) | None => None,
        },
    };
    if let Some(reply) = at_once {
        ctx.reply(&reply);
        return Ok(());
    }
    jobs::defer(ctx, &cluster::view(ctx), key, IfAlone::Stop, |relay, key| async move {
        let (turn, stopwatch) = (Duration::from_millis(load_ms), relay.network.net(None));
        loop {
            let patience =
                (turn * MAX_TURNS_AWAITED + Duration::from_secs(1)).saturating_sub(stopwatch.clock());
            match relay.network.await_load(&key, turn, patience).await? {
                Some(Loading::Value(reply)) => return Ok(reply),
                Some(Loading::Yours(ticket)) => return Ok(your_turn(ticket.spend())),
                // The loader that it waited for stored nothing. This caller asks again, and may get the turn.
                Some(Loading::Ended(_)) => {}
                None => {
                    return Err(Error::TryAgain(format!(
                        "the key is still missing after {MAX_TURNS_AWAITED} turns to load it"
                    )));
                }
            }
        }
    })
}

pub fn renew(caller: &Caller, ticket: u64, load_ms: u64) -> Result<()> {
    let (ctx, request) = (caller.ctx, RenewTurn { ticket, load_ms });
    if let Route::Here(_) = route(caller, Purpose::Read { may_copy: false })? {
        ctx.reply(&Reply::number(request.serve(ctx, caller.key)?.reply == Some(true)));
        return Ok(());
    }
    jobs::defer(ctx, &cluster::view(ctx), caller.key, IfAlone::Finish, |relay, key| async move {
        relay.network.net(None).ask(&key, &request).await.map(Reply::number)
    })
}
