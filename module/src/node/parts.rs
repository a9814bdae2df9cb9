//! Runs a request on a part that this node stores.

use std::sync::{Arc, LazyLock};

use hotsplit::manifest::{Kind, Manifest};
use hotsplit::wire::{Class, ItemOp, Outcome, PartOp, PartReply, Response, Step};
use hotsplit::{Error, Result};

use super::serve::Served;
use super::{cluster, holder, relay, rounds};
use crate::server::{Ctx, Key};
use crate::stored::{self, World};

static PROCESS: LazyLock<u64> = LazyLock::new(rand::random);

/// Where a part is: its sub-key, and the key and slot that this stands for.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub sub_key: &'a [u8],
    pub key: &'a [u8],
    pub slot: u16,
}

struct Surroundings<'a> {
    ctx: &'a Ctx,
    place: Place<'a>,
    manifest: &'a Arc<Manifest>,
    /// Once it has been looked for: the sum of the other parts' leased nets, if that was low enough to use.
    other_nets: Option<Option<i128>>,
    has_net_risen: bool,
}

impl World for Surroundings<'_> {
    fn now_ms(&self) -> i64 {
        self.ctx.unix_ms()
    }

    fn random(&mut self) -> u64 {
        rand::random()
    }

    fn process(&self) -> u64 {
        *PROCESS
    }

    fn are_other_nets_below(&mut self, units: i128) -> bool {
        let Self { ctx, place, manifest, .. } = *self;
        let look = || {
            let can_lease = manifest.parts.len() == 1 || ctx.flags().is_cluster();
            can_lease.then(|| holder::nets_below(ctx, place.key, manifest, place.slot, units)).flatten()
        };
        self.other_nets.get_or_insert_with(look).is_some_and(|sum| sum < units)
    }

    fn net_rose(&mut self) {
        self.has_net_risen = true;
    }
}

/// The replicas that a step on this key waits for. A stock that waits for none does so in all its steps.
pub fn replicas_for_step(ctx: &Ctx, manifest: Option<&Manifest>) -> u32 {
    let wanted = manifest.and_then(|manifest| manifest.replicas).unwrap_or(1);
    wanted.min(cluster::view(ctx).replicas)
}

/// The replicas that a grant waits for. It is refused before any change if they cannot all answer.
fn replicas_for_grant(ctx: &Ctx, manifest: &Manifest) -> Result<u32> {
    let replicas = replicas_for_step(ctx, Some(manifest));
    match manifest.replicas {
        Some(wanted) if wanted > replicas => Err(Error::TryAgain(format!(
            "the stock waits for {wanted} replicas, and this shard has {replicas}"
        ))),
        _ if replicas > 0 && !ctx.flags().can_block() => Err(relay::cannot_block()),
        _ => Ok(replicas),
    }
}

/// Shows a change of a part to `WATCH` and `CLIENT TRACKING` as a change of the key itself. In a
/// cluster, the key's watchers are on another node, and only `WATCH` of the part's sub-key sees it.
#[inline]
pub fn signal_key(ctx: &Ctx, key: &[u8]) {
    if !ctx.is_cluster() {
        ctx.signal_change(key);
    }
}

#[inline]
pub fn serve(
    ctx: &Ctx,
    store: &mut Key,
    place: Place,
    manifest: &Arc<Manifest>,
    op: &PartOp,
) -> Result<Served> {
    let (is_stock, is_write) = (manifest.kind == Kind::Stock, op.class() != Class::Read);
    let shows_units = match op {
        PartOp::Items(items) => items.iter().any(|item| matches!(item.op, ItemOp::Claim { .. })),
        PartOp::Survey | PartOp::Step(Step::Give { .. }) => true,
        _ => false,
    };
    // While some node may still say "sold out", nobody may see the units that were put back.
    if is_stock && shows_units && rounds::is_open(ctx, place.sub_key) {
        return Ok(Response::NotYet.into());
    }
    let mut replicas = match op {
        PartOp::Step(Step::Room | Step::Reap) => 0,
        PartOp::Step(_) => replicas_for_step(ctx, Some(manifest)),
        _ if is_stock && is_write => replicas_for_grant(ctx, manifest)?,
        _ => 0,
    };
    let mut world = Surroundings { ctx, place, manifest, other_nets: None, has_net_risen: false };
    let response = stored::apply(store, manifest, place.slot, op, &mut world)?;
    // Upkeep, such as passing on an expiry, comes late and changes nothing that a caller can see.
    if store.is_changed() && !matches!(op, PartOp::Step(step) if *step != Step::Reap) {
        signal_key(ctx, place.key);
    }
    if world.has_net_risen {
        rounds::written(ctx, place.sub_key);
    } else if store.is_changed() {
        rounds::fence_former_owner(ctx, place.sub_key, place.slot);
    }
    let promises = |outcome: &Outcome| {
        matches!(outcome, Outcome::Granted | Outcome::Confirmed | Outcome::Released | Outcome::Units(_))
    };
    match &response {
        Response::Part(_, PartReply::Outcomes(outcomes)) if !outcomes.iter().any(promises) => replicas = 0,
        Response::Part(..) => {}
        _ => replicas = 0,
    }
    Ok(Served { response, replicas })
}
