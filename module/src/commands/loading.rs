//! `HOTSPLIT.GET ... LOAD`: one caller loads a missing key, and the others wait for it.

use std::time::{Duration, Instant};

use hotsplit::loading::Loading;
use hotsplit::net::Net;
use hotsplit::wire::{Reply, Request, Response};
use hotsplit::{Error, Result};

use super::Caller;
use crate::lease::Micros;
use crate::node::holder::{self, Name, Topic};
use crate::node::{loads, relay, serve};

/// A caller waits for this many loaders in turn before it gives up.
const MAX_TURNS_AWAITED: u32 = 8;

pub fn get_or_load(caller: &Caller, max_age: Option<Micros>, load_ms: u64, wants_ticket: bool) -> Result<()> {
    let (ctx, key) = (caller.ctx, &*caller.key);
    let your_turn = move |ticket| if wants_ticket { Reply::number(ticket) } else { Reply::Null };
    let at_once = match caller.is_home() {
        true => serve::serve(ctx, key, &Request::Turn { load_ms })?.response,
        false => holder::present_value(ctx, &Name::new(caller.db, key, Topic::Value, []), max_age)
            .map_or(Response::NotYet, Response::Reply),
    };
    match at_once {
        Response::Reply(reply) => ctx.reply(&reply),
        Response::Ticket(ticket) => ctx.reply(&your_turn(ticket)),
        _ => {
            let (key, turn) = (key.to_vec(), Duration::from_millis(load_ms));
            let deadline = Instant::now() + turn * MAX_TURNS_AWAITED + Duration::from_secs(1);
            relay::defer_while_connected(ctx, |link| async move {
                loop {
                    match link.load_waiters.wait(&key, turn, deadline).await? {
                        Some(Loading::Value(reply)) => return Ok(reply),
                        Some(Loading::Turn(ticket)) => return Ok(your_turn(ticket.spend())),
                        // This caller has a loader of its own to try.
                        Some(Loading::Ended(_)) => {}
                        None => {
                            let cause = format!(
                                "the key is still missing after {MAX_TURNS_AWAITED} turns to load it"
                            );
                            return Err(Error::TryAgain(cause));
                        }
                    }
                }
            })?;
        }
    }
    Ok(())
}

pub fn renew(caller: &Caller, ticket: u64, load_ms: u64) -> Result<()> {
    if caller.is_home() {
        caller.ctx.reply(&Reply::Integer(loads::renew(caller.ctx, &caller.key, ticket, load_ms).into()));
        return Ok(());
    }
    let key = caller.key.to_vec();
    relay::defer(caller.ctx, |net| async move {
        match net.ask(&key, &Request::Renew { ticket, load_ms }).await? {
            Response::Reply(reply) => Ok(reply),
            _ => Err(Error::unexpected()),
        }
    })
}
