//! Runs a request on a part that this node stores.

use std::cell::Cell;
use std::sync::Arc;

use hotsplit_core::manifest::Manifest;
use hotsplit_core::placement::parse_sub_key;
use hotsplit_core::wire::{self, Basis, Cursor, Frame, Holding, Origin, PartOp, PartReply, Record, Refusal};
use hotsplit_core::{Error, ErrorExt, Result};

use super::ctx::{Ctx, Endpoint, Incoming, Needs, Served};
use super::{holder, jobs, rounds, serve};
use crate::ports::{Access, Store};
use crate::stored::{Layout, OpenPart};

/// Where an op runs: one part of one key, as a manifest names it.
pub struct Site<'a> {
    pub ctx: &'a Ctx<'a>,
    pub layout: &'static dyn Layout,
    pub manifest: &'a Arc<Manifest>,
    pub key: &'a [u8],
    pub sub_key: &'a [u8],
    pub slot: u16,
    /// Set by an op that has outdated what other nodes have leased from this part. Its reply then waits for a round.
    pub must_revoke: Cell<bool>,
}

impl<'a> Site<'a> {
    #[inline]
    pub fn new(
        ctx: &'a Ctx<'a>,
        manifest: &'a Arc<Manifest>,
        key: &'a [u8],
        sub_key: &'a [u8],
        slot: u16,
    ) -> Result<Self> {
        Ok(Self {
            ctx,
            layout: ctx.engine.layout(manifest)?,
            manifest,
            key,
            sub_key,
            slot,
            must_revoke: false.into(),
        })
    }

    pub fn cursor(&self, position: u64) -> Cursor {
        Cursor { process: self.ctx.engine.process, position }
    }

    /// Runs `work` for `op`, if the store holds the part that the manifest names.
    #[inline]
    pub fn with_part<O: PartOp>(
        &self,
        op: &O,
        store: &mut dyn Store,
        work: impl FnOnce(&mut OpenPart) -> Result<O::Reply>,
    ) -> Result<PartReply<O::Reply>> {
        let mut part = match OpenPart::open(self.layout, store, self.manifest, self.slot)? {
            Ok(part) => part,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if op.effect().is_write() {
            part.enter_epoch();
        }
        let reply = work(&mut part);
        Ok(Ok((part.close()?, reply?)))
    }
}

/// How a part serves an op.
///
/// An op may be lost, repeated or late. The part's header refuses one from an earlier epoch or for another
/// part, and every step leaves the same state when it is taken twice.
pub trait Apply: PartOp {
    /// Whether it must not run while the part has a round open, since it would show what holders do not know yet.
    const WAITS_FOR_ROUND: bool = false;
    /// Whether a change that it makes is one that a caller can see. Upkeep, such as passing on an expiry, is not.
    const IS_VISIBLE: bool = !matches!(Self::SENDER, Origin::Step);

    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>>;

    /// Whether anyone will rely on this reply after a failover. Only then can it need replicas.
    fn is_promise(_: &Self::Reply) -> bool {
        true
    }
}

pub const fn on_part<O: Apply>() -> Endpoint {
    let serve = |ctx: &Ctx, incoming: &Incoming| {
        let op: O = wire::decode_body(incoming.body)?;
        let needs = match (incoming.basis, O::SENDER) {
            (Some(Basis::Leased(_)), Origin::Caller(command)) => Needs::Command(command),
            _ => Needs::STEP,
        };
        (incoming.admit)(op.effect(), needs)?;
        let (key, slot) = parse_sub_key(incoming.name).ok_or_else(Error::reserved_name)?;
        let served = match manifest_for(ctx, &key, incoming.basis, O::SENDER)? {
            None => Served::NOT_YET,
            Some(Err(refusal)) => Served::now(Err(refusal)),
            Some(Ok(manifest)) => {
                let access = if op.effect().is_write() { Access::Write } else { Access::Use };
                serve(&op, &Site::new(ctx, &manifest, &key, incoming.name, slot)?, access)?
            }
        };
        Ok(served.and_then(|reply| Some(Frame(wire::encode(&reply).into(), None))))
    };
    Endpoint { is_for_part: true, name: O::NAME, serve }
}

/// The manifest that a part's caller goes by. `None` if this node has no copy of it yet.
fn manifest_for(
    ctx: &Ctx,
    key: &[u8],
    basis: Option<&Basis>,
    sender: Origin,
) -> Result<Option<Result<Arc<Manifest>, Refusal>>> {
    let (version, holding) = match (basis, sender) {
        (Some(Basis::Given(Record(manifest))), _) if manifest.is_sound() => {
            return Ok(Some(Ok(manifest.clone())));
        }
        (Some(&Basis::Leased(version)), Origin::Caller(_)) if ctx.flags().is_cluster => {
            (version, holder::holding(ctx, key))
        }
        (Some(&Basis::Leased(version)), Origin::Caller(_)) => {
            (version, Some(serve::find(ctx, key, &mut *ctx.open(key, Access::Use))?.holding))
        }
        _ => return Err(Error::malformed()),
    };
    Ok(holding.map(|holding| match holding {
        Holding::Split(manifest) if manifest.version() == version && manifest.is_usable() => Ok(manifest),
        _ => Err(Refusal::Stale),
    }))
}

/// The replicas that a caller's write waits for. It is refused before any change if they cannot all answer.
fn replicas_for_write(ctx: &Ctx, manifest: &Manifest) -> Result<u32> {
    let replicas = rounds::replicas_for_step(ctx, Some(manifest));
    match manifest.replicas {
        Some(wanted) if wanted > replicas => Err(Error::TryAgain(format!(
            "the {} waits for {wanted} replicas, and this shard has {replicas}",
            manifest.kind
        ))),
        _ if replicas > 0 && !ctx.flags().can_block => Err(jobs::cannot_block()),
        _ => Ok(replicas),
    }
}

/// Shows a change of a part to `WATCH` and `CLIENT TRACKING` as a change of the key itself. In a
/// cluster, the key's watchers are on another node, and only `WATCH` of the part's sub-key sees it.
#[inline]
pub fn signal_key(ctx: &Ctx, key: &[u8]) {
    if !ctx.flags().is_cluster {
        ctx.signal_change(key);
    }
}

#[inline]
pub fn serve<O: Apply>(op: &O, site: &Site, access: Access) -> Result<Served<PartReply<O::Reply>>> {
    let &Site { ctx, manifest, sub_key, .. } = site;
    if O::KIND.is_some_and(|kind| kind != manifest.kind) {
        return Err(Error::invalid("the request does not apply to this part"));
    }
    let mut store = ctx.open(sub_key, access);
    if O::WAITS_FOR_ROUND && rounds::is_open(ctx, sub_key) {
        return Ok(Served::NOT_YET);
    }
    let replicas = match O::SENDER {
        Origin::Step => rounds::replicas_for_step(ctx, Some(manifest)),
        _ if op.effect().is_write() && site.layout.waits_for_replicas() => replicas_for_write(ctx, manifest)?,
        _ => 0,
    };
    let reply = op.apply(&mut *store, site)?;
    let is_changed = store.is_changed();
    if is_changed && O::IS_VISIBLE {
        signal_key(ctx, site.key);
    }
    if site.must_revoke.get() {
        rounds::written(ctx, sub_key);
    } else if is_changed && ctx.flags().is_cluster {
        rounds::fence_former_owner(ctx, sub_key, site.slot);
    }
    let is_promise = reply.as_ref().is_ok_and(|(_, reply)| O::is_promise(reply));
    Ok(Served { reply: Some(reply), replicas: if is_promise { replicas } else { 0 } })
}
