//! Calls on the key itself that an application and a relay make alike.

use std::time::Duration;

use crate::net::Net;
use crate::split::lifecycle;
use crate::wire::{Found, Holding, Reply, Request, Response, Write};
use crate::{Error, Result};

const LOAD_POLL: Duration = Duration::from_millis(5);
/// A caller waits for this many loaders in turn before it gives up.
const MAX_TURNS_AWAITED: u32 = 8;

/// Makes a write at home. If it deletes or expires a split key, carries it on to the parts.
pub async fn write(net: &impl Net, key: &[u8], write: Write, resp3: bool) -> Result<Reply> {
    let ttl_s = if let Write::Expire(ttl_s) = write { ttl_s } else { Some(0) };
    let request = Request::Write { write, resp3 };
    loop {
        match net.ask(key, &request).await? {
            Response::Reply(reply) => return Ok(reply),
            Response::Found(Found { holding: Holding::Split(manifest), .. }) => {
                let done = match ttl_s {
                    Some(0) => lifecycle::delete(net, key, &manifest).await?,
                    _ => lifecycle::expire(net, key, manifest, ttl_s).await?,
                };
                if let Some(reply) = done {
                    return Ok(reply);
                }
            }
            _ => return Err(Error::unexpected()),
        }
        net.back_off(0).await?;
    }
}

pub enum Loading {
    Value(Reply),
    /// It is the caller's turn. A write to the key cancels this ticket.
    Turn(u64),
}

/// Waits until the key has a value, or until it is this caller's turn to load it.
pub async fn await_load(net: &impl Net, key: &[u8], turn: Duration) -> Result<Loading> {
    let request = Request::Turn { load_ms: u64::try_from(turn.as_millis()).unwrap_or(u64::MAX).max(1) };
    let mut poller = None;
    while net.clock() < turn.saturating_mul(MAX_TURNS_AWAITED) + Duration::from_secs(1) {
        net.progressed();
        match net.ask(key, &request).await? {
            Response::Reply(reply) => return reply.into_result().map(Loading::Value),
            Response::Ticket(ticket) => return Ok(Loading::Turn(ticket)),
            _ if poller.is_some() => net.pause(LOAD_POLL).await?,
            // One caller polls for all. The others ask again when it is done, or at their deadline.
            _ => poller = net.alone(key).await.ok().flatten(),
        }
    }
    Err(Error::TryAgain(format!("the key is still missing after {MAX_TURNS_AWAITED} turns to load it")))
}
