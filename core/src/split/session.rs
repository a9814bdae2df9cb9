//! Talking to the parts that one manifest names.

use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::{join_all, try_join_all};

use super::attempt::{Attempt, Stop};
use super::net::{Kind, Net, kind_named};
use crate::manifest::{Manifest, Part};
use crate::placement::sub_key;
use crate::wire::{
    self, Accept, Addressee, Basis, ClearOutbox, Cursor, Frame, Message, Origin, Pack, Parcel, PartOp,
    PartReply, Record, Refusal, Transit,
};
use crate::{Error, ErrorExt, Result};

/// After this many attempts, a caller stops waiting for a parcel's mover and delivers it itself.
const ATTEMPTS_BEFORE_HELPING: u32 = 12;

pub struct Session<'a> {
    pub net: &'a dyn Net,
    pub key: &'a [u8],
    pub manifest: Arc<Manifest>,
    /// A slot to prefer, where any part would do.
    pub near: Option<u16>,
}

/// Names a part by its slot, as `HOTSPLIT.INFO` lists it. The key itself is the user's data.
fn describe(part: Part) -> String {
    format!("the part in slot {} (sub-key ...{})", part.slot, sub_key(b"", part.slot).escape_ascii())
}

pub fn lost(part: Part) -> Error {
    Error::PartLost(format!(
        "{} was deleted, evicted or overwritten, or the key was renamed; HOTSPLIT.REPAIR writes it off",
        describe(part)
    ))
}

impl<'a> Session<'a> {
    pub fn new(net: &'a dyn Net, key: &'a [u8], manifest: Arc<Manifest>) -> Self {
        Self { net, key, manifest, near: None }
    }

    pub fn kind(&self) -> Result<&'static dyn Kind> {
        kind_named(self.net.kinds(), &self.manifest.kind)
    }

    pub fn any_part(&self) -> Part {
        let manifest = &self.manifest;
        // Not a part that is joining: a failover may yet take back the manifest by which readers include it.
        let staying: Vec<Part> =
            manifest.next.iter().filter(|part| manifest.parts.contains(part)).copied().collect();
        let targets = if staying.is_empty() { manifest.targets() } else { &staying };
        let topology = self.net.topology();
        let nearby = self.near.and_then(|slot| {
            targets.iter().find(|part| topology.owner_index(part.slot) == topology.owner_index(slot))
        });
        nearby.copied().unwrap_or_else(|| targets[self.net.random() as usize % targets.len()])
    }

    pub fn require_node(&self, part: Part) -> Attempt<()> {
        if self.net.is_node() { Ok(()) } else { Err(Stop::NeedsNode(Some(part.slot))) }
    }

    /// Runs `op` on a part. The reply comes with what is on its way to or from that part.
    pub async fn exchange<O: PartOp>(&self, part: Part, op: O) -> Attempt<(Transit, O::Reply)> {
        let (name, is_node, is_step) =
            (sub_key(self.key, part.slot), self.net.is_node(), O::SENDER == Origin::Step);
        let basis = match O::SENDER {
            _ if is_node => Basis::Given(Record(self.manifest.clone())),
            Origin::Caller(_) => Basis::Leased(self.manifest.version()),
            Origin::Node | Origin::Step => return Err(Stop::NeedsNode(Some(part.slot))),
        };
        let message = Message { is_step, ..Message::new(&Addressee::Part(basis), &op) };
        let frame = if is_node {
            self.net.insist(&name, &message).await.map(Some)
        } else {
            self.net.send(&name, &message).await
        };
        let decode = |frame: Frame| {
            wire::decode::<PartReply<O::Reply>>(&frame.0)
                .map_err(|error| error.after_write_if(message.effect.is_write()))
        };
        let reply = frame.and_then(|frame| frame.map(decode).transpose());
        let error = match reply {
            Ok(Some(Ok(reply))) => return Ok(reply),
            Ok(Some(Err(Refusal::Stale))) => return Err(Stop::Stale(part)),
            Ok(Some(Err(Refusal::Lost))) => return Err(Stop::Lost(part)),
            Ok(None) => return Err(Stop::NeedsNode(Some(part.slot))),
            // The user may be allowed the key but not its sub-keys, or this call but not the part's wider one.
            Err(Error::NoPerm(_)) if !is_node => return Err(Stop::NeedsNode(None)),
            Err(Error::TryAgain(cause)) => Error::TryAgain(format!("{}: {cause}", describe(part))),
            Err(error) => error,
        };
        Err(if is_step { error.before_write() } else { error }.into())
    }

    pub fn ask<O: PartOp>(&self, part: Part, op: O) -> impl Future<Output = Attempt<O::Reply>> {
        self.exchange(part, op).map_ok(|(_, reply)| reply)
    }

    /// Runs `op` on all of `parts`, even if it fails on some.
    pub async fn ask_all<O: PartOp>(&self, parts: &[Part], op: O) -> Vec<Attempt<O::Reply>> {
        let asks: Vec<_> = parts.iter().map(|&part| self.ask(part, op.clone())).collect();
        join_all(asks).await
    }

    /// As [`Self::ask_all`], with only the first failure for a result.
    pub async fn tell_all(&self, parts: &[Part], op: impl PartOp<Reply = ()>) -> Attempt<()> {
        self.ask_all(parts, op).await.into_iter().collect()
    }

    /// Asks each live part, by its index, at a time when no data is on its way between two of them.
    pub async fn gather<O: PartOp>(&self, op: impl Fn(usize) -> O) -> Attempt<Vec<O::Reply>> {
        let live = self.manifest.live();
        let mut attempt = 0;
        loop {
            let asks: Vec<_> =
                live.iter().enumerate().map(|(index, &part)| self.exchange(part, op(index))).collect();
            let (transits, replies): (Vec<_>, Vec<_>) = try_join_all(asks).await?.into_iter().unzip();
            if self.await_quiet(&live, &transits, attempt).await? {
                return Ok(replies);
            }
            attempt += 1;
        }
    }

    /// Whether every parcel that one part has sent, the other has received. If not, waits a little.
    pub async fn await_quiet(&self, parts: &[Part], transits: &[Transit], attempt: u32) -> Attempt<bool> {
        let all = || parts.iter().copied().zip(transits);
        let is_level = |(from, sender): (Part, &Transit)| {
            let is_received = |(to, receiver): (Part, &Transit)| sender.with(to).0 == receiver.with(from).1;
            !sender.has_outbox && all().all(is_received)
        };
        if !self.manifest.moving || all().all(is_level) {
            return Ok(true);
        }
        let senders: Vec<Part> =
            all().filter(|(_, transit)| transit.has_outbox).map(|(part, _)| part).collect();
        self.await_delivery(&senders, attempt).await?;
        Ok(false)
    }

    pub async fn await_delivery(&self, senders: &[Part], attempt: u32) -> Attempt<()> {
        if attempt >= ATTEMPTS_BEFORE_HELPING {
            for &part in senders {
                Box::pin(self.ship(part, Pack::Nothing)).await?;
            }
        }
        Ok(self.net.back_off(attempt.min(ATTEMPTS_BEFORE_HELPING / 2)).await?)
    }

    /// Delivers the part's outbox, or else a new parcel. Returns where its scan stands, if it got further.
    pub async fn ship(&self, from: Part, pack: Pack) -> Attempt<Option<Cursor>> {
        let (parcel, cursor) = self.ask(from, pack).await?;
        let Some(Parcel { number, entries }) = parcel else { return Ok(cursor) };
        let mut shares: Vec<(Part, Parcel)> = Vec::new();
        for entry in entries {
            let to = self.manifest.target(&entry.0);
            match shares.iter_mut().find(|share| share.0 == to) {
                Some(share) => share.1.entries.push(entry),
                None => shares.push((to, Parcel { number, entries: vec![entry] })),
            }
        }
        let accepts: Vec<_> =
            shares.into_iter().map(|(to, parcel)| self.ask(to, Accept { from, parcel })).collect();
        try_join_all(accepts).await?;
        self.ask(from, ClearOutbox(number)).await?;
        Ok(cursor)
    }
}
