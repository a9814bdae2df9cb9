//! Adding up a counter or stock, and moving a stock's units to the part that needs them.

use std::time::Duration;

use super::session::{Attempt, Session};
use crate::Error;
use crate::manifest::{Part, narrow_total};
use crate::net::Net;
use crate::placement::sub_key;
use crate::wire::{self, PartReply, Step, Survey, flow_with};

/// A counter's total, or a stock's units left.
pub async fn count(session: &Session<'_, impl Net>) -> Attempt<i64> {
    let total = total(&survey(session).await?, &session.manifest.live());
    // Parts are read at different moments, so a release and a claim of it can show as less than nothing.
    let total = if session.manifest.kind == crate::manifest::Kind::Stock { total.max(0) } else { total };
    Ok(narrow_total(total)?)
}

fn total(surveys: &[Survey], live: &[Part]) -> i128 {
    surveys.iter().map(|survey| wire::net(survey.level, &survey.flows, live)).fold(0, i128::saturating_add)
}

/// Surveys every part, once none has a hold that has run out.
async fn survey(session: &Session<'_, impl Net>) -> Attempt<Vec<Survey>> {
    loop {
        let surveys = session.survey().await?;
        let all = session.manifest.live().into_iter().zip(&surveys);
        let due: Vec<Part> = all.filter(|(_, survey)| survey.has_due_holds).map(|(part, _)| part).collect();
        if due.is_empty() {
            return Ok(surveys);
        }
        session.step_every(&due, Step::Reap).await?;
        session.net.back_off(0).await?;
    }
}

/// Moves units to `part` for claims of these sizes. Returns the units left in the whole stock, at one
/// moment, if some of the claims are larger than that.
pub async fn refill(
    session: &Session<'_, impl Net>,
    part: Part,
    wants: &[u64],
    attempt: u32,
) -> Attempt<Option<u64>> {
    let live = session.manifest.live();
    let Some(me) = live.iter().position(|other| *other == part) else {
        return Err(Error::unexpected().into());
    };
    let Some(_alone) = session.net.alone(&sub_key(session.key, part.slot)).await? else { return Ok(None) };
    if attempt >= 2 {
        // Two parts may be pulling the last units from each other. The lower one waits less, and wins.
        let most_us = 500 * (me as u64 + 1) * u64::from(attempt.min(8));
        session.net.pause(Duration::from_micros(session.net.random() % most_us)).await?;
    }
    let surveys = survey(session).await?;
    let left = u64::try_from(total(&surveys, &live).max(0)).unwrap_or(u64::MAX);
    if wants.iter().any(|&want| want > left) {
        // Claims only lower a net. So if nothing raised one between two surveys, the first survey's
        // sum is at least what was left between them.
        let again = survey(session).await?;
        if surveys.iter().zip(&again).any(|(first, second)| first.raises != second.raises) {
            return Ok(None);
        }
        if wants.iter().all(|&want| want > left) {
            return Ok(Some(left));
        }
    }
    let at_hand = |index: usize| u64::try_from(surveys[index].level).unwrap_or(0);
    let wanted =
        wants.iter().filter(|&&want| want <= left).fold(0_u64, |sum, &want| sum.saturating_add(want));
    let mut missing = wanted.saturating_sub(at_hand(me));
    let mut givers: Vec<usize> = (0..live.len()).filter(|&index| index != me && at_hand(index) > 0).collect();
    givers.sort_by_key(|&index| std::cmp::Reverse(at_hand(index)));
    for giver in givers {
        if missing == 0 {
            break;
        }
        // Half of what the giver has, so that a whole sale needs only a few transfers.
        let units = missing.max(at_hand(giver) / 2).min(at_hand(giver));
        transfer(session, live[giver], part, units).await?;
        missing = missing.saturating_sub(units);
    }
    if missing > 0 {
        settle(session, &surveys).await?;
    }
    Ok(wants.iter().any(|&want| want > left).then_some(left))
}

/// Credits `to` with all that `from` has ever given it, after `from` gives up to `units` more.
/// The giver answers only when its replicas have the total, so no failover can undo the debit alone.
async fn transfer(session: &Session<'_, impl Net>, from: Part, to: Part, units: u64) -> Attempt<()> {
    let PartReply::Number(total) = session.step(from, Step::Give { to, units }).await? else {
        return Err(Error::unexpected().into());
    };
    session.step(to, Step::Credit { from, total }).await.map(drop)
}

/// Finishes the transfers that were half done at the time of `surveys`.
async fn settle(session: &Session<'_, impl Net>, surveys: &[Survey]) -> Attempt<()> {
    let live = session.manifest.live();
    for (giver, &from) in live.iter().enumerate() {
        for (taker, &to) in live.iter().enumerate() {
            if flow_with(&surveys[giver].flows, to).units_given
                > flow_with(&surveys[taker].flows, from).units_received
            {
                transfer(session, from, to, 0).await?;
            }
        }
    }
    Ok(())
}

/// At the end of a move, leaves no unit in, or on its way to or from, a part that retires.
pub async fn evacuate(session: &Session<'_, impl Net>) -> Attempt<()> {
    let manifest = &session.manifest;
    settle(session, &session.survey().await?).await?;
    for (index, &part) in manifest.parts.iter().enumerate() {
        if !manifest.next.contains(&part) {
            transfer(session, part, manifest.next[index % manifest.next.len()], u64::MAX).await?;
        }
    }
    settle(session, &session.survey().await?).await?;
    // A credit that someone else made must be on the replicas too, before its giver is deleted.
    session.step_every(&manifest.next, Step::Fence).await
}
