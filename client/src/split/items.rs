//! Sends calls about buyers and members to the parts that hold them.

use futures_util::future::join_all;

use super::session::{Attempt, Session, Stop};
use super::{mover, stock};
use crate::Error;
use crate::manifest::Part;
use crate::net::Net;
use crate::wire::{Item, ItemOp, Outcome, Pack, PartOp, PartReply};

/// Works on each item whose outcome is not final, until it is.
///
/// During a move, a name is asked for at its old part first. That part serves it for as long as it
/// has it, and takes no new names, so once it says "moved" the new part is right for good.
pub async fn serve(session: &Session<'_, impl Net>, items: &[Item], outcomes: &mut [Outcome]) -> Attempt<()> {
    let manifest = &session.manifest;
    let mut has_moved = vec![false; items.len()];
    // The fewest units that the whole stock was seen to have, at some moment during this call.
    let mut least_left = u64::MAX;
    for attempt in 0.. {
        let mut groups: Vec<(Part, Vec<usize>)> = Vec::new();
        for (index, item) in items.iter().enumerate().filter(|(index, _)| !outcomes[*index].is_final()) {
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
        let batch =
            |indexes: &[usize]| PartOp::Items(indexes.iter().map(|&index| items[index].clone()).collect());
        let asks: Vec<_> = groups.iter().map(|(part, indexes)| session.ask(*part, batch(indexes))).collect();
        let mut stopped = None;
        for ((_, indexes), reply) in groups.iter().zip(join_all(asks).await) {
            let fresh = match reply {
                Ok((_, PartReply::Outcomes(fresh))) if fresh.len() == indexes.len() => fresh,
                Ok(_) => vec![Outcome::Failed(Error::unexpected()); indexes.len()],
                Err(Stop::Failed(error)) => vec![Outcome::Failed(error); indexes.len()],
                Err(stop) => {
                    stopped = Some(stop);
                    continue;
                }
            };
            for (&index, outcome) in indexes.iter().zip(fresh) {
                has_moved[index] |= outcome == Outcome::Moved;
                // Asked after the stock ran out, so that a twin of this order cannot be what took the last unit.
                let is_sold_out = outcome == Outcome::Short && units(&items[index]) > least_left;
                outcomes[index] = if is_sold_out { Outcome::SoldOut } else { outcome };
            }
        }
        if let Some(stop) = stopped {
            return Err(stop);
        }
        for (part, indexes) in &groups {
            let with = |wanted: Outcome| -> Vec<&Item> {
                indexes
                    .iter()
                    .filter(|&&index| outcomes[index] == wanted)
                    .map(|&index| &items[index])
                    .collect()
            };
            let short = with(Outcome::Short);
            if !with(Outcome::InTransit).is_empty() {
                session.await_delivery(&[*part], attempt).await?;
            } else if !short.is_empty() {
                least_left = least_left
                    .min(Box::pin(supply(session, *part, &short, attempt)).await?.unwrap_or(u64::MAX));
            }
        }
        if outcomes.iter().any(|outcome| !outcome.is_final()) {
            session.net.back_off(0).await?;
        }
    }
    Ok(())
}

fn units(item: &Item) -> u64 {
    if let ItemOp::Claim { units, .. } = item.op { units } else { 0 }
}

/// Brings units and claims together. Returns the units left in all, if those are too few for some claim.
async fn supply(
    session: &Session<'_, impl Net>,
    part: Part,
    claims: &[&Item],
    attempt: u32,
) -> Attempt<Option<u64>> {
    session.require_node(part)?;
    let leaving: Vec<_> = claims
        .iter()
        .map(|claim| claim.name.clone())
        .filter(|name| session.manifest.target(name) != part)
        .collect();
    if leaving.is_empty() {
        let wants: Vec<u64> = claims.iter().map(|claim| units(claim)).collect();
        return stock::refill(session, part, &wants, attempt).await;
    }
    // Units flow only to the parts that stay, so the buyer goes ahead to where they will be.
    mover::ship(session, part, Pack::Names(leaving)).await.map(|_| None)
}
