//! Talking to the parts that one manifest names.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use super::mover;
use crate::Error;
use crate::manifest::{Manifest, Part};
use crate::net::Net;
use crate::placement::sub_key;
use crate::wire::{PartOp, PartReply, Request, Response, Step, Survey, Transit, View, flow_with};

/// After this many attempts, a caller stops waiting for a parcel's mover and delivers it itself.
pub const ATTEMPTS_BEFORE_HELPING: u32 = 12;

/// Why an attempt under one manifest ended.
#[derive(Debug)]
pub enum Stop {
    Failed(Error),
    /// This part goes by a later manifest.
    Stale(Part),
    /// This part is not there. A later manifest may explain that.
    Lost(Part),
    /// A node must go on: the one with this slot, or home.
    NeedsNode(Option<u16>),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type Attempt<T> = Result<T, Stop>;

pub struct Session<'a, N> {
    pub net: &'a N,
    pub key: &'a [u8],
    pub manifest: Arc<Manifest>,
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

impl<N: Net> Session<'_, N> {
    pub fn any_part(&self, near: Option<u16>) -> Part {
        let manifest = &self.manifest;
        // Not a part that is joining: a failover may yet take back the manifest by which readers include it.
        let staying: Vec<Part> =
            manifest.next.iter().filter(|part| manifest.parts.contains(part)).copied().collect();
        let targets = if staying.is_empty() { manifest.targets() } else { &staying };
        let topology = self.net.topology();
        let nearby = near.and_then(|slot| {
            targets.iter().find(|part| topology.owner_index(part.slot) == topology.owner_index(slot))
        });
        nearby.copied().unwrap_or_else(|| targets[self.net.random() as usize % targets.len()])
    }

    pub fn require_node(&self, part: Part) -> Attempt<()> {
        if self.net.is_node() { Ok(()) } else { Err(Stop::NeedsNode(Some(part.slot))) }
    }

    pub async fn ask(&self, part: Part, op: PartOp) -> Attempt<(Transit, PartReply)> {
        let name = sub_key(self.key, part.slot);
        let response = if self.net.is_node() {
            self.net.insist(&name, &Request::Part(View::Given(self.manifest.clone()), op)).await
        } else {
            self.net.ask(&name, &Request::Part(View::Leased(self.manifest.version()), op)).await
        };
        Err(match response {
            Ok(Response::Part(transit, reply)) => return Ok((transit, reply)),
            Ok(Response::NotYet) => Stop::NeedsNode(Some(part.slot)),
            Ok(Response::Stale) => Stop::Stale(part),
            Ok(Response::Lost) => Stop::Lost(part),
            Ok(_) => Error::unexpected().into(),
            // The user may be allowed the key but not its sub-keys, or this call but not the part's wider one.
            Err(Error::NoPerm(_)) if !self.net.is_node() => Stop::NeedsNode(None),
            Err(Error::TryAgain(cause)) => Error::TryAgain(format!("{}: {cause}", describe(part))).into(),
            Err(error) => error.into(),
        })
    }

    pub async fn step(&self, part: Part, step: Step) -> Attempt<PartReply> {
        self.require_node(part)?;
        match self.ask(part, PartOp::Step(step)).await {
            Ok((_, reply)) => Ok(reply),
            Err(Stop::Failed(error)) => Err(error.before_write().into()),
            Err(stop) => Err(stop),
        }
    }

    /// Takes the step on all of `parts`, even if it fails on some.
    pub async fn step_all(&self, parts: &[Part], step: Step) -> Vec<Attempt<PartReply>> {
        join_all(parts.iter().map(|&part| self.step(part, step.clone()))).await
    }

    /// As [`Self::step_all`], with only the first failure for a result.
    pub async fn step_every(&self, parts: &[Part], step: Step) -> Attempt<()> {
        self.step_all(parts, step).await.into_iter().try_for_each(|reply| reply.map(drop))
    }

    /// Asks each live part, by its index, at a time when no data is on its way between two of them.
    pub async fn gather(&self, op: impl Fn(usize) -> PartOp) -> Attempt<Vec<PartReply>> {
        let live = self.manifest.live();
        let mut attempt = 0;
        loop {
            let asks: Vec<_> =
                live.iter().enumerate().map(|(index, &part)| self.ask(part, op(index))).collect();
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
            let is_received = |(to, receiver): (Part, &Transit)| {
                flow_with(&sender.flows, to).parcel_sent == flow_with(&receiver.flows, from).parcel_received
            };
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
                Box::pin(mover::ship(self, part, crate::wire::Pack::Nothing)).await?;
            }
        }
        Ok(self.net.back_off(attempt.min(ATTEMPTS_BEFORE_HELPING / 2)).await?)
    }

    pub async fn survey(&self) -> Attempt<Vec<Survey>> {
        let replies = self.gather(|_| PartOp::Survey).await?;
        let surveys = replies.into_iter().map(|reply| match reply {
            PartReply::Survey(survey) => Ok(survey),
            _ => Err(Error::unexpected().into()),
        });
        surveys.collect()
    }
}
