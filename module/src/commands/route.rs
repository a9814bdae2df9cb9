//! How a command on a key is served. This is the one place that decides it.

use std::sync::Arc;

use hotsplit_core::Result;
use hotsplit_core::manifest::Manifest;
use hotsplit_core::wire::Holding;

use super::caller::Caller;
use crate::engine::{holder, rounds, serve};
use crate::ports::Access;

pub enum Route {
    /// In this command, from this node's keyspace, which has the key itself. With the manifest, if a call has one.
    Here(Option<Arc<Manifest>>),
    /// In this command, on the one part that the call needs, which this node stores in this slot.
    Part(Arc<Manifest>, u16),
    /// From this node's copy of the reply: at once if it has one, or else when that arrives.
    Copy,
    /// By the relay, while the caller is blocked. With the latest manifest, if this node knows it.
    Relay(Option<Arc<Manifest>>),
}

/// What a command does, as far as that decides its route.
pub enum Purpose<'a> {
    /// Reads the key itself.
    Read { may_copy: bool },
    /// Writes the key itself.
    Write,
    /// A call on a split key.
    Call {
        is_write: bool,
        /// Whether it reads all parts, and its caller accepts an age.
        may_copy: bool,
        /// How its look at the manifest counts, on the key's home.
        access: Access,
        /// Whether the part in this slot is the only one that it needs.
        fits_part: &'a dyn Fn(&Manifest, u16) -> bool,
    },
}

#[inline(always)]
pub fn route(caller: &Caller, purpose: Purpose) -> Result<Route> {
    let &Caller { ctx, flags, key, .. } = caller;
    // In a cluster, a command may touch only the name that Redis has routed it by.
    let is_home = !flags.is_replica && (!flags.is_cluster || (caller.is_declared && caller.slot.is_none()));
    let is_standalone_primary = is_home && !flags.is_cluster;
    Ok(match purpose {
        Purpose::Read { .. } if is_home => Route::Here(None),
        Purpose::Read { may_copy: true } => Route::Copy,
        Purpose::Write if is_home && caller.may_write => Route::Here(None),
        Purpose::Read { may_copy: false } | Purpose::Write => Route::Relay(None),
        Purpose::Call { may_copy: true, .. } if !is_standalone_primary => Route::Copy,
        Purpose::Call { is_write, access, fits_part, .. } => {
            let manifest = match is_home {
                true => manifest_at_home(caller, access)?,
                false if flags.is_cluster => match holder::holding(ctx, key) {
                    Some(Holding::Split(manifest)) => Some(manifest),
                    _ => None,
                },
                false => None,
            };
            // A standalone primary has all parts, so it needs no relay.
            let has_all = is_standalone_primary && (caller.may_write || !is_write);
            let own_slot = match &manifest {
                Some(manifest) if has_all => Some(manifest.parts[0].slot),
                _ => caller.slot.filter(|_| flags.is_cluster && caller.is_declared && !flags.is_replica),
            };
            match (manifest, own_slot) {
                (Some(manifest), Some(slot))
                    if !manifest.moving && manifest.is_usable() && fits_part(&manifest, slot) =>
                {
                    Route::Part(manifest, slot)
                }
                (manifest, _) if has_all => Route::Here(manifest),
                (manifest, _) => Route::Relay(manifest),
            }
        }
    })
}

/// The route of a command that [`Route::Here`] or [`Route::Part`] could not finish, as it needs other parts too.
pub fn onward(caller: &Caller, manifest: Option<Arc<Manifest>>) -> Route {
    if caller.flags.is_cluster { Route::Relay(manifest) } else { Route::Here(manifest) }
}

/// `None` also while a round is open, since holders may still go by the manifest before.
fn manifest_at_home(&Caller { ctx, key, .. }: &Caller, access: Access) -> Result<Option<Arc<Manifest>>> {
    let holding = serve::find(ctx, key, &mut *ctx.open(key, access))?.holding;
    let Holding::Split(manifest) = holding else { return Ok(None) };
    Ok(rounds::may_show(ctx, key)?.then_some(manifest))
}
