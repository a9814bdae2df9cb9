//! `HOTSPLIT.ZREMRANGEBYRANK`.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::rows::{Cut, Row, Slice, Span};
use super::{KIND, ranges};
use crate::split::{Attempt, Call, Job, Run, Session, Stop, Try};
use crate::wire::request;
use crate::{Error, ErrorExt, Result};

/// Removes the members from one rank to the other, and replies how many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trim(pub i64, pub i64);
request!(Trim, "board.trim", u64, Effect(Class::Settle, Resend::Never, Delay::Replicas));

impl Call for Trim {
    fn command(&self) -> &'static str {
        "hotsplit.zremrangebyrank"
    }

    fn kind(&self) -> Option<&str> {
        Some(KIND)
    }
}

impl Run for Trim {
    async fn run(&self, job: &mut Job<'_>) -> Result<u64> {
        let (mut trimming, mut stop) = (Trimming::default(), None);
        loop {
            stop = match job
                .next(self, stop)
                .await
                .map_err(|error| error.after_write_if(trimming.may_have_removed))?
            {
                Try::On(session) => match trimming.attempt(&session, self).await {
                    Ok(()) => return Ok(trimming.removed),
                    Err(stop) => Some(stop),
                },
                Try::Missing => return Ok(trimming.removed),
                Try::Through(name) => return job.net.delegate(&name, self, None).await,
            };
        }
    }
}

/// The ranks are turned into two rows once, so repeating the cut under a new manifest removes no more.
#[derive(Default)]
struct Trimming {
    cut: Option<Cut>,
    removed: u64,
    may_have_removed: bool,
}

impl Trimming {
    async fn attempt(&mut self, session: &Session<'_>, &Trim(start, stop): &Trim) -> Attempt<()> {
        let live = session.manifest.live();
        session.require_node(live[0])?;
        if self.cut.is_none() {
            self.cut = find_ends(session, start, stop).await?.map(|(from, to)| Cut(from, to));
        }
        let Some(cut) = &self.cut else { return Ok(()) };
        for attempt in 0.. {
            let cuts: Vec<_> = live.iter().map(|&part| session.exchange(part, cut.clone())).collect();
            let cuts = join_all(cuts).await;
            self.removed += cuts.iter().flatten().map(|(_, removed)| removed).sum::<u64>();
            self.may_have_removed |= self.removed > 0
                || cuts.iter().any(|cut| matches!(cut, Err(Stop::Failed(Error::Unknown(_)))));
            let transits: Vec<_> = cuts.into_iter().map(|cut| Ok(cut?.0)).collect::<Attempt<_>>()?;
            if session.await_quiet(&live, &transits, attempt).await? {
                break;
            }
        }
        Ok(())
    }
}

async fn find_ends(session: &Session<'_>, start: i64, stop: i64) -> Attempt<Option<(Row, Row)>> {
    let span = Span::all(false);
    let len = ranges::len(session, span).await?;
    let (first, count) = Slice::Ranks(start, stop).resolve(len);
    if count == 0 {
        return Ok(None);
    }
    // An index from the end stays one, so that new members below never cut into the top.
    let at = |index: u64, given: i64| if given < 0 { index as i64 - len as i64 } else { index as i64 };
    let (start, stop) = (at(first, start), at(first + count - 1, stop));
    let from = ranges::select(session, span, Slice::Ranks(start, start)).await?.1.pop();
    let to = ranges::select(session, span, Slice::Ranks(stop, stop)).await?.1.pop();
    Ok(from.zip(to))
}
