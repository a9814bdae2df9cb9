//! Exact ranks: a member's own part gives its score, then each other part counts its members before that.

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::rows::{Probe, Probes, Rank};
use crate::manifest::Part;
use crate::split::{Attempt, Session};

/// For each probe, the sum of what the parts that it `is_for` answer. During a move, it is for all.
async fn add_up(
    session: &Session<'_>,
    probes: &[Probe],
    reverse: bool,
    is_for: impl Fn(usize, Part) -> bool,
) -> Attempt<Vec<Option<Rank>>> {
    let (manifest, all) = (&session.manifest, 0..probes.len());
    let share = |part| all.clone().filter(|&index| manifest.moving || is_for(index, part)).collect();
    let mut shares: Vec<(Part, Vec<usize>)> =
        manifest.live().iter().map(|&part| (part, share(part))).collect();
    shares.retain(|(_, indexes)| !indexes.is_empty());
    let op = |indexes: &[usize]| Probes {
        probes: indexes.iter().map(|&index| probes[index].clone()).collect(),
        reverse,
    };
    let replies = if manifest.moving && !shares.is_empty() {
        session.gather(|part| op(&shares[part].1)).await?
    } else {
        let asks: Vec<_> = shares.iter().map(|(part, indexes)| session.ask(*part, op(indexes))).collect();
        try_join_all(asks).await?
    };
    let mut sums = vec![None; probes.len()];
    for ((_, indexes), ranks) in shares.into_iter().zip(replies) {
        for (index, rank) in indexes.into_iter().zip(ranks) {
            if let Some(rank) = rank {
                sums[index].get_or_insert(Rank { before: 0, ..rank }).before += rank.before;
            }
        }
    }
    Ok(sums)
}

/// Each member's score, and its rank within its own part.
pub async fn locate(session: &Session<'_>, members: &[Bytes], reverse: bool) -> Attempt<Vec<Option<Rank>>> {
    let owners: Vec<Part> = members.iter().map(|member| session.manifest.source(member)).collect();
    let probes: Vec<Probe> =
        members.iter().map(|member| Probe { member: member.clone(), score: None }).collect();
    add_up(session, &probes, reverse, |index, part| part == owners[index]).await
}

pub async fn ranks(session: &Session<'_>, members: &[Bytes], reverse: bool) -> Attempt<Vec<Option<Rank>>> {
    let mut ranks = locate(session, members, reverse).await?;
    let found = members.iter().zip(&ranks).filter_map(|(member, rank)| Some((member, (*rank)?.score)));
    let (owners, probes): (Vec<Part>, Vec<Probe>) = found
        .map(|(member, score)| {
            (session.manifest.source(member), Probe { member: member.clone(), score: Some(score) })
        })
        .unzip();
    let elsewhere = add_up(session, &probes, reverse, |index, part| part != owners[index]).await?;
    for (rank, elsewhere) in ranks.iter_mut().flatten().zip(elsewhere) {
        // During a move, the member's own part was counted along with the others, so it must not be added twice.
        let own = if session.manifest.moving { 0 } else { rank.before };
        rank.before = own + elsewhere.map_or(0, |elsewhere| elsewhere.before);
    }
    Ok(ranks)
}
