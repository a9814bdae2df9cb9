//! Writes to the key itself, as a node makes them for a caller.

use super::lifecycle;
use super::net::Net;
use crate::Result;
use crate::wire::{Change, Record, Reply, Write, Written};

/// Makes a write at home. If it deletes or expires a split key, carries it on to the parts.
pub async fn write(net: &dyn Net, key: &[u8], write: &Write) -> Result<Reply> {
    loop {
        let done = match (net.ask(key, write).await?, &write.change) {
            (Written::Done(reply), _) => return Ok(reply),
            (Written::Split(Record(manifest)), &Change::Expire(ttl_s)) => {
                lifecycle::expire(net, key, manifest, ttl_s).await?
            }
            (Written::Split(Record(manifest)), _) => lifecycle::delete(net, key, &manifest).await?,
        };
        if let Some(was_changed) = done {
            return Ok(Reply::Integer(was_changed.into()));
        }
        net.back_off(0).await?;
    }
}
