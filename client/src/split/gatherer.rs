//! Lets concurrent reads of all parts share their requests, in an application and in a relay alike.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;

use crate::net::Merger;
use crate::wire::{self, Answer, Call, MAX_RANKS, Rank};
use crate::{Error, Result};

pub struct Gatherer {
    equal_calls: Arc<Merger<(), Arc<Answer>>>,
    /// Lowest first, and highest first.
    ranks: [Arc<Merger<Bytes, Option<Rank>>>; 2],
}

impl Default for Gatherer {
    fn default() -> Self {
        Self { equal_calls: Arc::default(), ranks: [(); 2].map(|()| Arc::new(Merger::new(MAX_RANKS))) }
    }
}

impl Gatherer {
    /// Answers a call that [is a gather](Call::is_gather).
    ///
    /// Only the first of the concurrent callers has `make_run` called. What that returns makes the first
    /// caller's call alone, and then each shared call, given the time at which its oldest caller began.
    pub async fn read<R, F>(
        &self,
        key: &[u8],
        mut call: Call,
        make_run: impl FnOnce() -> R,
    ) -> Result<Arc<Answer>>
    where
        R: Fn(Call, Instant) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        if let Call::Ranks { members, reverse } = &mut call
            && let [member] = &mut members[..]
        {
            let reverse = *reverse;
            let make_run = || {
                let run = make_run();
                move |members: Vec<Bytes>, started| {
                    let count = members.len();
                    run(Call::Ranks { members, reverse }, started).map(move |answer| match answer {
                        Ok(Answer::Ranks(ranks)) if ranks.len() == count => {
                            ranks.into_iter().map(Ok).collect()
                        }
                        other => vec![Err(other.err().unwrap_or_else(Error::unexpected)); count],
                    })
                }
            };
            let rank =
                self.ranks[usize::from(reverse)].submit(key, std::mem::take(member), Instant::now, make_run);
            return Ok(Arc::new(Answer::Ranks(vec![rank.await?])));
        }
        // An encoding shows where it ends, so no two calls and keys give the same name.
        let mut name = wire::encode(&call);
        name.extend_from_slice(key);
        let make_run = || {
            let run = make_run();
            move |callers: Vec<()>, started| {
                run(call.clone(), started).map(move |answer| vec![answer.map(Arc::new); callers.len()])
            }
        };
        self.equal_calls.submit(&name, (), Instant::now, make_run).await
    }
}
