//! Writes to the key itself, as a node makes them for a caller.

use crate::net::Net;
use crate::split::lifecycle;
use crate::wire::{Found, Holding, Reply, Request, Response, Write};
use crate::{Error, Result};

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
