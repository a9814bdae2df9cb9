//! `HOTSPLIT.PLAN` and `HOTSPLIT.INFO`.

use futures_util::future::join_all;

use super::find;
use super::session::{Session, Stop};
use crate::manifest::{Kind, MAX_PARTS, Manifest};
use crate::net::Net;
use crate::placement::{self, row_of_id, row_of_member, sub_key};
use crate::topology::Topology;
use crate::wire::{Answer, Holding, Info, PartOp, PartReply, Place, PlanRow, Request, Response, Survey};
use crate::{Error, Result};

/// The names that are tried, to estimate the share of a key that a move takes.
const SAMPLE_NAMES: u64 = 4096;

pub fn row(topology: &Topology, key: &[u8], slot: u16) -> PlanRow {
    let (address, node) =
        topology.owner(slot).map(|node| (node.address.to_string(), node.id.clone())).unwrap_or_default();
    PlanRow { sub_key: sub_key(key, slot).into(), slot, address, node }
}

pub fn plan(
    topology: &Topology,
    key: &[u8],
    holding: &Holding,
    parts: Option<usize>,
    id: Option<&[u8]>,
) -> Answer {
    let (mut slots, row_of): (_, fn(&[u8], usize) -> usize) = match holding {
        Holding::Split(manifest) if !manifest.deleting => {
            (manifest.slots(), if manifest.kind == Kind::Counter { row_of_id } else { row_of_member })
        }
        _ => (topology.plan(key, parts.unwrap_or(usize::MAX)), row_of_id),
    };
    if let Some(id) = id {
        slots = slots.get(row_of(id, slots.len())).copied().into_iter().collect();
    }
    Answer::Plan(slots.into_iter().map(|slot| row(topology, key, slot)).collect())
}

pub async fn info(net: &impl Net, key: &[u8]) -> Result<Answer> {
    let topology = net.topology();
    loop {
        let Response::Described { found, size, holders } = net.insist(key, &Request::Describe).await? else {
            return Err(Error::unexpected());
        };
        let mut info = Info {
            kind: "value".into(),
            state: "ready".into(),
            expires_at: found.expires_at,
            needs_split: false,
            progress: None,
            places: Vec::new(),
        };
        match found.holding {
            Holding::Missing => return Ok(Answer::Info(None)),
            Holding::Plain(_) => info.places = holder_places(&topology, key, size, &holders),
            Holding::Split(manifest) => {
                if !describe_parts(&Session { net, key, manifest }, &mut info).await? {
                    net.back_off(0).await?;
                    continue;
                }
            }
        }
        return Ok(Answer::Info(Some(info)));
    }
}

fn holder_places(topology: &Topology, key: &[u8], size: u64, holders: &[String]) -> Vec<Place> {
    let size = i64::try_from(size).ok();
    let home = PlanRow { sub_key: key.to_vec().into(), ..row(topology, key, placement::slot(key)) };
    let plan = topology.plan(key, usize::MAX);
    let holders = holders.iter().filter_map(|id| {
        let node = topology.node(id)?;
        let primary = node.primary.as_ref().unwrap_or(&node.id);
        let slot =
            plan.iter().find(|&&slot| topology.owner(slot).is_some_and(|owner| owner.id == *primary))?;
        let row =
            PlanRow { address: node.address.to_string(), node: node.id.clone(), ..row(topology, key, *slot) };
        Some(Place { row, size, state: "leased".into() })
    });
    std::iter::once(Place { row: home, size, state: "home".into() }).chain(holders).collect()
}

/// False if the manifest changed meanwhile.
async fn describe_parts(session: &Session<'_, impl Net>, info: &mut Info) -> Result<bool> {
    let Session { net, key, manifest } = session;
    let topology = net.topology();
    let parts: Vec<_> = manifest.all().into_iter().filter(|part| !manifest.retired.contains(part)).collect();
    let surveys: Vec<_> = parts.iter().map(|&part| session.ask(part, PartOp::Survey)).collect();
    let (mut names, mut moved, mut has_refusal) = (0, 0, false);
    for (part, reply) in parts.iter().zip(join_all(surveys).await) {
        let (survey, state) = match reply {
            _ if part.id == 0 => (None, "joining"),
            Ok((_, PartReply::Survey(survey))) if !manifest.parts.contains(part) => (Some(survey), "joining"),
            Ok((_, PartReply::Survey(survey))) if !manifest.targets().contains(part) => {
                (Some(survey), "leaving")
            }
            Ok((_, PartReply::Survey(survey))) => (Some(survey), "ready"),
            Err(Stop::Lost(_) | Stop::Stale(_)) => (None, "lost"),
            _ => (None, "unreachable"),
        };
        has_refusal |= state == "lost";
        let size = survey.as_ref().and_then(|survey| i64::try_from(survey.level).ok());
        let survey: Survey = survey.unwrap_or_default();
        (names, moved) = (names + survey.names, moved + survey.moved);
        info.places.push(Place { row: row(&topology, key, part.slot), size, state: state.into() });
    }
    (info.kind, info.state) = (manifest.kind.name().into(), manifest.state().into());
    info.needs_split =
        !manifest.has_work() && topology.replan(key, MAX_PARTS, &manifest.slots()) != manifest.slots();
    info.progress =
        manifest.moving.then(|| (moved, moved.max(names * moving_sample(manifest) / SAMPLE_NAMES)));
    Ok(!has_refusal || find(*net, key).await?.holding == Holding::Split(manifest.clone()))
}

fn moving_sample(manifest: &Manifest) -> u64 {
    let names = (0..SAMPLE_NAMES).map(|number| number.to_string().into_bytes());
    names.filter(|name| manifest.source(name) != manifest.target(name)).count() as u64
}
