//! Calls on split keys: everything that involves more than one part, or a part and its manifest.
//!
//! An application and a relay run this same code. The steps that create, move or delete are a
//! node's alone, so an application that needs one hands the rest of its call to a node.

mod board;
mod describe;
mod gatherer;
mod items;
pub mod lifecycle;
mod mover;
mod ranks;
mod scan;
mod session;
mod stock;

use std::sync::Arc;

pub use self::describe::plan;
pub use self::gatherer::Gatherer;
pub use self::session::lost;
use self::session::{Attempt, Session, Stop};
use crate::manifest::{Kind, Manifest, Part, add_within_share};
use crate::net::Net;
use crate::placement::sub_key;
use crate::wire::{Answer, Call, Found, Holding, ItemOp, Outcome, PartOp, Request, Response, Scanned};
use crate::{Error, Result};

/// Makes `call` on `key`.
///
/// `known` is the manifest to try first, and is left holding the latest one. A node may pass only
/// one that it read during this call. `near` is a slot to prefer, where any part would do.
pub async fn run(
    net: &impl Net,
    key: &[u8],
    known: &mut Option<Arc<Manifest>>,
    call: &Call,
    near: Option<u16>,
) -> Result<Answer> {
    let mut work = Work { call, near, outcomes: Vec::new(), trim: board::Trim::default() };
    if let Call::Items { items, .. } = call {
        work.outcomes.resize(items.len(), Outcome::Busy);
    }
    let result = match call {
        Call::Stock { .. } | Call::Split(_) | Call::Merge | Call::Repair => {
            Box::pin(lifecycle::run(net, key, call)).await
        }
        Call::Plan { parts, id } => {
            Ok(plan(&net.topology(), key, &find(net, key).await?.holding, *parts, id.as_deref()))
        }
        Call::Info => Box::pin(describe::info(net, key)).await,
        _ => work.drive(net, key, known).await,
    };
    let mut answer = match result {
        Err(error) if matches!(call, Call::Items { .. }) => {
            work.complete(std::iter::repeat(Outcome::Failed(error)))
        }
        Err(error) if work.trim.may_have_removed => return Err(error.after_write()),
        result => result?,
    };
    if let (Answer::Outcomes(outcomes), true) = (&mut answer, net.has_resent_write()) {
        for outcome in outcomes {
            if let Outcome::Failed(error) = outcome {
                *error = error.clone().after_write();
            }
        }
    }
    Ok(answer)
}

/// Has the node that holds `name` make the whole call.
pub async fn delegate(net: &impl Net, name: &[u8], call: Call, max_age_ms: Option<u64>) -> Result<Answer> {
    match net.ask(name, &Request::Call { call, max_age_ms }).await? {
        Response::Answer(answer) => Ok(answer),
        _ => Err(Error::unexpected()),
    }
}

pub async fn find(net: &impl Net, key: &[u8]) -> Result<Found> {
    match net.insist(key, &Request::Find).await? {
        Response::Found(found) => Ok(found),
        _ => Err(Error::unexpected()),
    }
}

/// The error for a split key's command on an ordinary key of this Redis type.
pub fn not_split(redis_type: &str) -> Error {
    let hint = match redis_type {
        "string" => "; HOTSPLIT.SPLIT turns an integer into a counter",
        "zset" => "; HOTSPLIT.SPLIT turns it into a leaderboard",
        _ => "",
    };
    Error::WrongType(format!("the key is a plain {redis_type}, not a split key{hint}"))
}

/// What a call that does not create the key answers when it is missing.
pub fn answer_for_missing(call: &Call) -> Result<Answer> {
    let no_stock = || Error::invalid("no such stock: HOTSPLIT.STOCK creates one");
    Ok(match call {
        Call::Count | Call::CountOf(_) => Answer::Number(None),
        Call::Len(_) | Call::Trim(..) => Answer::Number(Some(0)),
        Call::Range(..) => Answer::Rows(Some((0, Vec::new()))),
        Call::Ranks { members, .. } => Answer::Ranks(vec![None; members.len()]),
        Call::Around { .. } => Answer::Rows(None),
        Call::Scan { kind: Kind::Stock, .. } => Answer::Scanned(0, Scanned::Orders(Vec::new())),
        Call::Scan { .. } => Answer::Scanned(0, Scanned::Rows(Vec::new())),
        Call::Items { items, .. } => {
            let outcomes = items.iter().map(|item| match item.op {
                ItemOp::Add { .. } => Outcome::Added { new: false, changed: false, score: None },
                ItemOp::Remove => Outcome::Removed(false),
                ItemOp::Score => Outcome::Score(None),
                ItemOp::Claimed => Outcome::Units(0),
                _ => Outcome::Failed(no_stock()),
            });
            Answer::Outcomes(outcomes.collect())
        }
        _ => return Err(no_stock()),
    })
}

/// A call, with as much of it as is done. That survives a change of manifest, so no write runs twice.
struct Work<'a> {
    call: &'a Call,
    near: Option<u16>,
    outcomes: Vec<Outcome>,
    trim: board::Trim,
}

impl Work<'_> {
    async fn drive(
        &mut self,
        net: &impl Net,
        key: &[u8],
        known: &mut Option<Arc<Manifest>>,
    ) -> Result<Answer> {
        // The manifest that a part refused, and that part.
        let mut refused: Option<((u64, u64), Part)> = None;
        for attempt in 0.. {
            let manifest =
                match known.take().filter(|manifest| manifest.is_usable() && self.call.fits(manifest.kind)) {
                    Some(manifest) => manifest,
                    None => match Box::pin(self.open(net, key)).await? {
                        Ok(manifest) => manifest,
                        Err(answer) => return Ok(answer),
                    },
                };
            let session = Session { net, key, manifest: manifest.clone() };
            if let Some((_, part)) = refused.take().filter(|(version, _)| *version == manifest.version()) {
                if !net.is_node() {
                    return self.hand_over(net, key).await;
                }
                Box::pin(lifecycle::catch_up(&session, part)).await?;
                continue;
            }
            let stop = match self.attempt(&session).await {
                Ok(answer) => {
                    *known = Some(manifest);
                    return Ok(answer);
                }
                Err(stop) => stop,
            };
            match stop {
                Stop::Stale(part) | Stop::Lost(part) => refused = Some((manifest.version(), part)),
                Stop::Failed(error) => return Err(error),
                Stop::NeedsNode(slot) => {
                    *known = Some(manifest);
                    return self
                        .hand_over(net, &slot.map_or_else(|| key.to_vec(), |slot| sub_key(key, slot)))
                        .await;
                }
            }
            net.back_off(attempt).await?;
        }
        Err(crate::net::timed_out())
    }

    /// A usable manifest, read just now, or else the call's whole answer.
    async fn open(&mut self, net: &impl Net, key: &[u8]) -> Result<Result<Arc<Manifest>, Answer>> {
        let mut found = find(net, key).await?;
        loop {
            let creates = self.call.creates();
            let is_gone = match &found.holding {
                Holding::Plain(redis_type) => return Err(not_split(redis_type)),
                Holding::Split(manifest) if manifest.deleting => true,
                Holding::Split(manifest) if !self.call.fits(manifest.kind) => {
                    return Err(manifest.kind.wrong_type());
                }
                Holding::Split(manifest) if manifest.is_usable() => return Ok(Ok(manifest.clone())),
                Holding::Split(_) => false,
                Holding::Missing => true,
            };
            if is_gone && creates.is_none() {
                return Ok(Err(self.with_rest(answer_for_missing(&self.rest())?)));
            }
            if !net.is_node() {
                return self.hand_over(net, key).await.map(Err);
            }
            net.back_off(0).await?;
            found = match creates.filter(|_| found.holding == Holding::Missing) {
                Some((kind, creation)) => {
                    let manifest = lifecycle::draft(net, key, kind, creation)?;
                    if let Call::Incr { by, .. } = *self.call {
                        add_within_share(0, by, manifest.parts.len())?;
                    }
                    lifecycle::create(net, key, manifest, creation).await
                }
                None => lifecycle::advance(net, key, found, Manifest::is_usable).await,
            }
            .map_err(Error::before_write)?;
        }
    }

    async fn attempt(&mut self, session: &Session<'_, impl Net>) -> Attempt<Answer> {
        let number = |number: u64| Answer::Number(i64::try_from(number).ok());
        Ok(match self.call {
            Call::Incr { by, .. } => {
                session.ask(session.any_part(self.near), PartOp::Incr(*by)).await.map(|_| Answer::Done)?
            }
            Call::Restock(units) => session
                .ask(session.any_part(self.near), PartOp::Restock(*units))
                .await
                .map(|_| Answer::Done)?,
            Call::Items { items, .. } => {
                items::serve(session, items, &mut self.outcomes).await?;
                Answer::Outcomes(std::mem::take(&mut self.outcomes))
            }
            Call::Count | Call::CountOf(_) => Answer::Number(Some(Box::pin(stock::count(session)).await?)),
            Call::Scan { cursor, count, pattern, .. } => {
                Box::pin(scan::next(session, *cursor, *count, pattern)).await?
            }
            Call::Len(span) => number(Box::pin(board::len(session, *span)).await?),
            Call::Range(span, slice) => {
                Answer::Rows(Some(Box::pin(board::select(session, *span, *slice)).await?))
            }
            Call::Ranks { members, reverse } => {
                Answer::Ranks(Box::pin(ranks::ranks(session, members, *reverse)).await?)
            }
            Call::Around { member, each_side, reverse } => {
                Answer::Rows(Box::pin(board::around(session, member, *each_side, *reverse)).await?)
            }
            Call::Trim(start, stop) => number(Box::pin(self.trim.run(session, *start, *stop)).await?),
            _ => return Err(Error::unexpected().into()),
        })
    }

    /// Hands what is left of the call to the node that holds `name`.
    async fn hand_over(&mut self, net: &impl Net, name: &[u8]) -> Result<Answer> {
        let answer = Box::pin(delegate(net, name, self.rest(), None)).await?;
        Ok(self.with_rest(answer))
    }

    fn rest(&self) -> Call {
        let Call::Items { items, creation } = self.call else { return self.call.clone() };
        let open = items.iter().zip(&self.outcomes).filter(|(_, outcome)| !outcome.is_final());
        Call::Items { items: open.map(|(item, _)| item.clone()).collect(), creation: *creation }
    }

    /// The whole answer, given the answer to [`Self::rest`].
    fn with_rest(&mut self, answer: Answer) -> Answer {
        match answer {
            Answer::Outcomes(outcomes) => self.complete(outcomes),
            answer => answer,
        }
    }

    fn complete(&mut self, rest: impl IntoIterator<Item = Outcome>) -> Answer {
        for (open, outcome) in self.outcomes.iter_mut().filter(|outcome| !outcome.is_final()).zip(rest) {
            *open = outcome;
        }
        Answer::Outcomes(std::mem::take(&mut self.outcomes))
    }
}
