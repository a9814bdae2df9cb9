//! Lets concurrent calls on a split key share their requests, in an application and in a relay alike.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use smallvec::SmallVec;

use super::call::{Call, Sharing};
use super::lifecycle::Creation;
use crate::manifest::Manifest;
use crate::merge::Merger;
use crate::{Error, ErrorExt, Result};

/// What calls of one type must have in common to be [joined](Call::join).
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize)]
pub struct Group {
    /// So they need the same permission.
    command: Option<&'static str>,
    creation: Creation,
    /// The id of their part, so that no call waits for a part that it does not need. 0 if it is not known.
    part: u64,
}

impl Group {
    #[inline]
    pub fn of<M: AsRef<Manifest>>(call: &impl Call, manifest: impl FnOnce() -> Option<M>) -> Self {
        let part = match call.sharing() {
            Sharing::JoinedFor(name) => manifest().map_or(0, |manifest| manifest.as_ref().source(name).id),
            Sharing::Alone | Sharing::Equal | Sharing::Joined => 0,
        };
        Self { command: Some(call.command()), creation: call.creation(), part }
    }
}

/// Makes calls that can be shared as one, with `run`, and returns each one's result.
pub async fn together<C: Call, F>(calls: &[C], run: impl Fn(C) -> F) -> Vec<Result<C::Reply>>
where
    F: Future<Output = Result<C::Reply>>,
{
    let [first, ..] = calls else { return Vec::new() };
    let mut results = match run(if calls.len() == 1 { first.clone() } else { C::join(calls) }).await {
        Ok(reply) => C::deal(reply, calls.len()).collect(),
        // A sum can be refused, as when it overflows, although some of its terms would be taken.
        Err(Error::Invalid(_))
            if calls.len() > 1 && first.sharing() == Sharing::Joined && first.effect().is_write() =>
        {
            let mut results = Vec::new();
            for call in calls {
                results.push(Box::pin(run(call.clone())).await);
            }
            results
        }
        Err(error) => vec![Err(error); calls.len()],
    };
    results.resize_with(calls.len(), || Err(Error::malformed().after_write_if(first.effect().is_write())));
    results
}

/// A call, and a manifest that its caller knew.
type Known<C> = (C, Option<Arc<Manifest>>);

/// A [`Merger`] for each type of call. It is a list that only grows, so finding one takes no lock.
#[derive(Default)]
pub struct Sharer(OnceLock<Box<(Box<dyn Any + Send + Sync>, Sharer)>>);

impl Sharer {
    fn merger<C: Call>(&self) -> &Arc<Merger<Known<C>, C::Reply>> {
        let new = || Arc::new(Merger::<Known<C>, C::Reply>::new(C::MAX_JOINED));
        let (merger, rest) = &**self.0.get_or_init(|| Box::new((Box::new(new()), Self::default())));
        merger.downcast_ref().unwrap_or_else(|| rest.merger::<C>())
    }

    /// Makes a call that is not [`Sharing::Alone`], with the concurrent ones that it can share a request with.
    ///
    /// Only the first of them has `make_run` called. What that returns makes each shared call. It is given
    /// the time at which the oldest caller began, and the manifest that the newest one knew: an earlier
    /// caller's manifest may predate a change that a later caller has seen.
    pub async fn submit<C: Call, R, F>(
        &self,
        key: &[u8],
        call: C,
        known: Option<Arc<Manifest>>,
        make_run: impl FnOnce() -> R,
    ) -> Result<C::Reply>
    where
        R: Fn(C, Option<Arc<Manifest>>, Instant) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        // An encoding shows where it ends, so no two calls and keys give the same label.
        let mut label = SmallVec::<[u8; 96]>::new();
        match call.sharing() {
            Sharing::Joined | Sharing::JoinedFor(_) => {
                postcard::to_io(&Group::of(&call, || known.as_ref()), &mut label)
            }
            Sharing::Alone | Sharing::Equal => postcard::to_io(&call, &mut label),
        }
        .map_err(Error::invalid)?;
        label.extend_from_slice(key);
        let make_run = || {
            let run = make_run();
            move |mut callers: Vec<Known<C>>, started| {
                let (run, known) = (run.clone(), callers.last_mut().and_then(|newest| newest.1.take()));
                let calls: Vec<C> = callers.into_iter().map(|(call, _)| call).collect();
                async move { together(&calls, |call| run(call, known.clone(), started)).await }
            }
        };
        self.merger::<C>().submit(&label, (call, known), Instant::now, make_run).await
    }
}
