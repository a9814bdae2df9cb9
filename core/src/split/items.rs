//! Calls about buyers and members, which go to the parts that hold them.

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::attempt::{Attempt, Stop};
use super::call::{Call, Job, Run, Sharing, Try};
use super::lifecycle::Creation;
use super::session::Session;
use crate::manifest::Part;
use crate::wire::{Data, Delay, Effect, Fault, Origin, PartOp, Request, bounded};
use crate::{Error, ErrorExt, Result};

/// Something that is done to one buyer or member.
pub trait ItemOp: Data {
    const NAME: &'static str;
    const KIND: &'static str;
    /// The public command that does this, and whose permission it needs.
    const COMMAND: &'static str;
    const EFFECT: Effect;
    /// Whether a part can answer [`Outcome::Short`] or [`Outcome::Busy`].
    const CAN_BE_SHORT: bool = false;
    type Reply: Data;

    /// The reply if the key does not exist, and this does not create it.
    fn if_missing() -> Result<Self::Reply>;

    fn creates(&self) -> bool {
        false
    }

    /// For items that `part` has answered with [`Outcome::Short`]: brings it what it lacks. Returns how much
    /// the whole key had at one moment, if that is too little for some of them.
    fn supply(
        _: &Session,
        _: Part,
        _: &[&Item<Self>],
        _attempt: u32,
    ) -> impl Future<Output = Attempt<Option<u64>>> + Send {
        async { Err(Error::malformed().into()) }
    }

    /// The reply if its part is still short, and the whole key was seen to have only this much.
    fn if_short(&self, _left: u64) -> Option<Self::Reply> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item<O> {
    pub name: Bytes,
    pub op: O,
}

/// Most calls have one item, which then needs no allocation.
type List<T> = SmallVec<[T; 1]>;

/// What a part says of one item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome<T> {
    Done(Result<T, Fault>),
    /// Ask again: the part has other work to finish first.
    Busy,
    /// Ask the part that the name is moving to.
    Moved,
    /// The name is in this part's outbox.
    InTransit,
    /// This part alone has too little for it.
    Short,
}

impl<T> Outcome<T> {
    pub fn done(self) -> Option<Result<T, Fault>> {
        if let Self::Done(result) = self { Some(result) } else { None }
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }
}

/// The items for one part.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "O: ItemOp")]
pub struct ForNames<O>(#[serde(deserialize_with = "bounded")] pub List<Item<O>>);

/// What a part says of each item.
pub type Reports<O> = List<Outcome<<O as ItemOp>::Reply>>;

impl<O: ItemOp> Request for ForNames<O> {
    const NAME: &'static str = O::NAME;
    type Reply = Reports<O>;

    fn effect(&self) -> Effect {
        O::EFFECT
    }
}

impl<O: ItemOp> PartOp for ForNames<O> {
    const KIND: Option<&'static str> = Some(O::KIND);
    const SENDER: Origin = Origin::Caller(O::COMMAND);
}

/// The items of a whole call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "O: ItemOp")]
pub struct Items<O> {
    pub creation: Creation,
    pub items: ForNames<O>,
}

/// One result for each item.
pub type Outcomes<O> = List<Result<<O as ItemOp>::Reply, Fault>>;

impl<O: ItemOp> Items<O> {
    pub fn new(items: impl IntoIterator<Item = Item<O>>, creation: Creation) -> Self {
        Self { creation, items: ForNames(items.into_iter().collect()) }
    }

    #[inline]
    pub fn one(name: Bytes, op: O, creation: Creation) -> Self {
        Self { creation, items: ForNames([Item { name, op }].into()) }
    }

    /// The result of a call that has one item.
    #[inline]
    pub fn only(mut outcomes: Outcomes<O>) -> Result<O::Reply> {
        outcomes.pop().ok_or_else(Error::malformed)?.map_err(|fault| fault.0)
    }
}

impl<O: ItemOp> Request for Items<O> {
    const NAME: &'static str = O::NAME;
    type Reply = Outcomes<O>;

    fn effect(&self) -> Effect {
        // A write may have to create the key, or to finish a move.
        let Effect(class, resend, delay) = O::EFFECT;
        Effect(class, resend, if O::EFFECT.is_write() { Delay::Replicas } else { delay })
    }
}

impl<O: ItemOp> Call for Items<O> {
    fn command(&self) -> &'static str {
        O::COMMAND
    }

    fn kind(&self) -> Option<&str> {
        Some(O::KIND)
    }

    fn creation(&self) -> Creation {
        self.creation
    }

    fn creates(&self, _: usize) -> Result<bool> {
        Ok(self.items.0.iter().any(|item| item.op.creates()))
    }

    fn sharing(&self) -> Sharing<'_> {
        if let [item] = &self.items.0[..] { Sharing::JoinedFor(&item.name) } else { Sharing::Alone }
    }

    fn join(calls: &[Self]) -> Self {
        Self::new(calls.iter().map(|call| call.items.0[0].clone()), calls[0].creation)
    }

    fn deal(outcomes: Outcomes<O>, _: usize) -> impl Iterator<Item = Result<Outcomes<O>>> {
        outcomes.into_iter().map(|outcome| Ok([Ok(outcome.map_err(|fault| fault.0)?)].into()))
    }
}

impl<O: ItemOp> Run for Items<O> {
    /// The outcomes so far survive a change of manifest, so that no write runs twice.
    async fn run(&self, job: &mut Job<'_>) -> Result<Outcomes<O>> {
        let items = &self.items.0;
        let (mut outcomes, mut stop) = (vec![Outcome::Busy; items.len()], None);
        // What the items that are still open come to: one result each, or one error for all.
        let rest: Result<Outcomes<O>> = loop {
            let open = || {
                items
                    .iter()
                    .zip(&outcomes)
                    .filter(|(_, outcome)| !outcome.is_done())
                    .map(|(item, _)| item.clone())
            };
            stop = match job.next(self, stop).await {
                Ok(Try::On(session)) => match serve(&session, items, &mut outcomes).await {
                    Ok(()) => break Ok(List::new()),
                    Err(stop) => Some(stop),
                },
                Ok(Try::Missing) => break Ok(open().map(|_| O::if_missing().map_err(Fault)).collect()),
                Ok(Try::Through(name)) => {
                    let rest = Self::new(open(), self.creation);
                    break Box::pin(job.net.delegate(&name, &rest, None)).await;
                }
                Err(error) => break Err(error),
            };
        };
        let (mut rest, error) =
            rest.map_or_else(|error| (List::new().into_iter(), Some(error)), |rest| (rest.into_iter(), None));
        let failure = || Err(Fault(error.clone().unwrap_or_else(Error::malformed)));
        let has_resent = job.net.has_resent_write();
        let results = outcomes
            .into_iter()
            .map(|outcome| outcome.done().or_else(|| rest.next()).unwrap_or_else(failure));
        Ok(results.map(|result| result.map_err(|fault| Fault(fault.0.after_write_if(has_resent)))).collect())
    }
}

/// Works on each item that is not done, until it is.
///
/// During a move, a name is asked for at its old part first. That part serves it for as long as it
/// has it, and takes no new names, so once it says "moved" the new part is right for good.
async fn serve<O: ItemOp>(
    session: &Session<'_>,
    items: &[Item<O>],
    outcomes: &mut [Outcome<O::Reply>],
) -> Attempt<()> {
    let manifest = &session.manifest;
    let mut has_moved = vec![false; items.len()];
    // The least that the whole key was seen to have, at some moment during this call.
    let mut least_left = u64::MAX;
    for attempt in 0.. {
        let mut groups: Vec<(Part, Vec<usize>)> = Vec::new();
        for (index, item) in items.iter().enumerate().filter(|(index, _)| !outcomes[*index].is_done()) {
            let part =
                if has_moved[index] { manifest.target(&item.name) } else { manifest.source(&item.name) };
            match groups.iter_mut().find(|group| group.0 == part) {
                Some(group) => group.1.push(index),
                None => groups.push((part, vec![index])),
            }
        }
        if groups.is_empty() {
            break;
        }
        let batch = |indexes: &[usize]| ForNames(indexes.iter().map(|&index| items[index].clone()).collect());
        let asks: Vec<_> = groups.iter().map(|(part, indexes)| session.ask(*part, batch(indexes))).collect();
        let mut stopped = None;
        for ((_, indexes), reply) in groups.iter().zip(join_all(asks).await) {
            let failed = |error| List::from_elem(Outcome::Done(Err(Fault(error))), indexes.len());
            let fresh = match reply {
                Ok(fresh) if fresh.len() == indexes.len() => fresh,
                Ok(_) => failed(Error::malformed().after_write_if(O::EFFECT.is_write())),
                Err(Stop::Failed(error)) => failed(error),
                Err(stop) => {
                    stopped = Some(stop);
                    continue;
                }
            };
            for (&index, outcome) in indexes.iter().zip(fresh) {
                has_moved[index] |= matches!(outcome, Outcome::Moved);
                // `least_left` was seen before this answer. That order matters: a caller sends a claim twice,
                // the first is told "short", and the second takes the last unit. The first then sees an empty
                // stock, but its order is granted, which only asking the part once more can show.
                let verdict = matches!(outcome, Outcome::Short).then(|| items[index].op.if_short(least_left));
                outcomes[index] = verdict.flatten().map_or(outcome, |reply| Outcome::Done(Ok(reply)));
            }
        }
        if let Some(stop) = stopped {
            return Err(stop);
        }
        for (part, indexes) in &groups {
            let short = indexes.iter().filter(|&&index| matches!(outcomes[index], Outcome::Short));
            let short: Vec<_> = short.map(|&index| &items[index]).collect();
            if indexes.iter().any(|&index| matches!(outcomes[index], Outcome::InTransit)) {
                Box::pin(session.await_delivery(&[*part], attempt)).await?;
            } else if !short.is_empty() {
                let left = Box::pin(O::supply(session, *part, &short, attempt)).await?;
                least_left = least_left.min(left.unwrap_or(u64::MAX));
            }
        }
        if !outcomes.iter().all(Outcome::is_done) {
            session.net.back_off(0).await?;
        }
    }
    Ok(())
}
