//! Adding up a stock's units, and moving them to the part that needs them.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::KIND;
use crate::manifest::{Manifest, Part};
use crate::placement::sub_key;
use crate::split::{Attempt, Session, narrow_total};
use crate::wire::{EnterEpoch, Query, Record, part_op, request, step};
use crate::{Error, ErrorExt};

/// The units that a part has given to another and received from it, as running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transfers {
    pub peer: u64,
    pub given: u64,
    pub received: u64,
}

/// A part's units, plus all that it gave, less all that it received. A transfer changes no part's net, so
/// the nets always add up to the units left, wherever those are.
pub fn net(units: u64, transfers: impl Iterator<Item = Transfers>, live: &[Part]) -> i128 {
    let current = transfers.filter(|with| live.iter().any(|part| part.id == with.peer));
    i128::from(units) + current.map(|with| i128::from(with.given) - i128::from(with.received)).sum::<i128>()
}

/// A copy of a part's [`net`] under this manifest. The leased key is the part's sub-key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NetQuery(pub Record<Arc<Manifest>>);

impl Query for NetQuery {
    const NAME: &'static str = "stock.lease-net";
    type Content = i64;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audit;
request!(Audit, "stock.audit", Account, Effect::READ);
part_op!(Audit, Some(KIND), Caller("hotsplit.info"));

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    /// Those at hand.
    pub units: u64,
    /// Counts the releases and restocks, which are all that raises a net.
    pub raises: u64,
    pub has_due_holds: bool,
    pub transfers: Vec<Transfers>,
}

impl Account {
    fn with(&self, peer: Part) -> Transfers {
        self.transfers.iter().find(|with| with.peer == peer.id).copied().unwrap_or_default()
    }
}

/// Releases holds that have run out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reap;
step!(Reap, "stock.reap", (), Some(KIND), Settle);

/// Takes up to `units` out of a part. The reply is all that it has ever given to `to`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Give {
    pub to: Part,
    pub units: u64,
}
step!(Give, "stock.give", u64, Some(KIND), Settle);

/// Tells a part all that `from` has ever given it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credit {
    pub from: Part,
    pub total: u64,
}
step!(Credit, "stock.credit", (), Some(KIND), Settle);

/// The units left.
pub async fn count(session: &Session<'_>) -> Attempt<i64> {
    // Parts are read at different moments, so a release and a claim of it can show as less than nothing.
    Ok(narrow_total(total(&audit(session).await?, &session.manifest.live()).max(0))?)
}

fn total(accounts: &[Account], live: &[Part]) -> i128 {
    let nets = accounts.iter().map(|account| net(account.units, account.transfers.iter().copied(), live));
    nets.fold(0, i128::saturating_add)
}

/// Every live part's account, once none has a hold that has run out.
async fn audit(session: &Session<'_>) -> Attempt<Vec<Account>> {
    loop {
        let accounts = session.gather(|_| Audit).await?;
        let all = session.manifest.live().into_iter().zip(&accounts);
        let due: Vec<Part> = all.filter(|(_, account)| account.has_due_holds).map(|(part, _)| part).collect();
        if due.is_empty() {
            return Ok(accounts);
        }
        session.tell_all(&due, Reap).await?;
        session.net.back_off(0).await?;
    }
}

/// Moves units to `part` for claims of these sizes. Returns the units left in the whole stock, at one
/// moment, if some of the claims are larger than that.
pub async fn refill(session: &Session<'_>, part: Part, wants: &[u64], attempt: u32) -> Attempt<Option<u64>> {
    let live = session.manifest.live();
    let me = live.iter().position(|other| *other == part).ok_or_else(Error::bug)?;
    let Some(_alone) = session.net.alone(&sub_key(session.key, part.slot)).await? else { return Ok(None) };
    if attempt >= 2 {
        // Two parts may be pulling the last units from each other. The lower one waits less, and wins.
        let most_us = 500 * (me as u64 + 1) * u64::from(attempt.min(8));
        session.net.pause(Duration::from_micros(session.net.random() % most_us)).await?;
    }
    let accounts = audit(session).await?;
    let left = u64::try_from(total(&accounts, &live).max(0)).unwrap_or(u64::MAX);
    if wants.iter().any(|&want| want > left) {
        // Claims only lower a net. So if nothing raised one between two audits, the first audit's
        // sum is at least what was left between them.
        let again = audit(session).await?;
        if accounts.iter().zip(&again).any(|(first, second)| first.raises != second.raises) {
            return Ok(None);
        }
        if wants.iter().all(|&want| want > left) {
            return Ok(Some(left));
        }
    }
    let at_hand = |index: usize| accounts[index].units;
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
        settle(session, &accounts).await?;
    }
    Ok(wants.iter().any(|&want| want > left).then_some(left))
}

/// Credits `to` with all that `from` has ever given it, after `from` gives up to `units` more.
/// The giver answers only when its replicas have the total, so no failover can undo the debit alone.
async fn transfer(session: &Session<'_>, from: Part, to: Part, units: u64) -> Attempt<()> {
    let total = session.ask(from, Give { to, units }).await?;
    session.ask(to, Credit { from, total }).await
}

/// Finishes the transfers that were half done at the time of `accounts`.
async fn settle(session: &Session<'_>, accounts: &[Account]) -> Attempt<()> {
    let live = session.manifest.live();
    for (giver, &from) in live.iter().enumerate() {
        for (taker, &to) in live.iter().enumerate() {
            if accounts[giver].with(to).given > accounts[taker].with(from).received {
                transfer(session, from, to, 0).await?;
            }
        }
    }
    Ok(())
}

/// At the end of a move, leaves no unit in, or on its way to or from, a part that retires.
pub async fn evacuate(session: &Session<'_>) -> Attempt<()> {
    let manifest = &session.manifest;
    settle(session, &session.gather(|_| Audit).await?).await?;
    for (index, &part) in manifest.parts.iter().enumerate() {
        if !manifest.next.contains(&part) {
            transfer(session, part, manifest.next[index % manifest.next.len()], u64::MAX).await?;
        }
    }
    settle(session, &session.gather(|_| Audit).await?).await?;
    // A credit that someone else made must be on the replicas too, before its giver is deleted.
    session.tell_all(&manifest.next, EnterEpoch).await
}
