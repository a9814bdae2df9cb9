//! `HOTSPLIT.PLAN` and `HOTSPLIT.INFO`.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::attempt::Stop;
use super::call::{Call, Job, Run};
use super::lifecycle::Creation;
use super::net::{Kind, kind_named};
use super::session::Session;
use crate::Result;
use crate::manifest::{MAX_PARTS, Manifest};
use crate::placement::{self, row_of_id, sub_key};
use crate::topology::Topology;
use crate::wire::{Describe, Described, Holding, Survey, request};

/// The names that are tried, to estimate the share of a key that a move takes.
const SAMPLE_NAMES: u64 = 4096;

/// A sub-key, and the node that serves it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubKey {
    pub name: Bytes,
    pub slot: u16,
    /// The owner's `host:port`; empty if the slot has no owner.
    pub address: String,
    /// The owner's node id; empty outside cluster mode.
    pub node: String,
}

pub fn row(topology: &Topology, key: &[u8], slot: u16) -> SubKey {
    let (address, node) =
        topology.owner(slot).map(|node| (node.address.to_string(), node.id.clone())).unwrap_or_default();
    SubKey { name: sub_key(key, slot).into(), slot, address, node }
}

/// `HOTSPLIT.PLAN`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub parts: Option<usize>,
    pub id: Option<Bytes>,
}
request!(Plan, "plan", Vec<SubKey>, Effect::READ);

impl Plan {
    pub fn answer(
        &self,
        kinds: &[&'static dyn Kind],
        topology: &Topology,
        key: &[u8],
        holding: &Holding,
    ) -> Result<Vec<SubKey>> {
        let manifest = holding.manifest().filter(|manifest| !manifest.deleting);
        let mut slots = manifest.map_or_else(
            || topology.plan(key, self.parts.unwrap_or(usize::MAX)),
            |manifest| manifest.slots(),
        );
        if let Some(id) = &self.id {
            let row = match manifest {
                Some(manifest) => kind_named(kinds, &manifest.kind)?.row_of(id, slots.len()),
                None => row_of_id(id, slots.len()),
            };
            slots = slots.get(row).copied().into_iter().collect();
        }
        Ok(slots.into_iter().map(|slot| row(topology, key, slot)).collect())
    }
}

impl Call for Plan {
    fn command(&self) -> &'static str {
        "hotsplit.plan"
    }

    fn creation(&self) -> Creation {
        Creation { parts: self.parts, ttl_s: None }
    }
}

impl Run for Plan {
    async fn run(&self, &mut Job { net, key, .. }: &mut Job<'_>) -> Result<Vec<SubKey>> {
        let holding = net.find(key).await?.holding;
        self.answer(net.kinds(), &net.topology(), key, &holding)
    }
}

/// `HOTSPLIT.INFO`. The reply is `None` for a missing key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspect;
request!(Inspect, "info", Option<Description>, Effect::READ);

/// Its fields are those of the client's `Info`, which documents them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub kind: String,
    pub state: String,
    pub expires_at: Option<i64>,
    pub needs_split: bool,
    pub progress: Option<(u64, u64)>,
    pub places: Vec<Location>,
}

/// A part, home or holder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub row: SubKey,
    pub size: Option<i64>,
    pub state: String,
}

impl Call for Inspect {
    fn command(&self) -> &'static str {
        "hotsplit.info"
    }
}

impl Run for Inspect {
    async fn run(&self, &mut Job { net, key, .. }: &mut Job<'_>) -> Result<Option<Description>> {
        loop {
            let Described { found, size, holders } = net.ask(key, &Describe).await?;
            let mut info = Description {
                kind: "value".into(),
                state: "ready".into(),
                expires_at: found.expires_at,
                needs_split: false,
                progress: None,
                places: Vec::new(),
            };
            match found.holding {
                Holding::Missing => return Ok(None),
                Holding::Plain(_) => info.places = holder_places(&net.topology(), key, size, &holders),
                Holding::Split(manifest) => {
                    if !describe_parts(&Session::new(net, key, manifest), &mut info).await? {
                        net.back_off(0).await?;
                        continue;
                    }
                }
            }
            return Ok(Some(info));
        }
    }
}

fn holder_places(topology: &Topology, key: &[u8], size: u64, holders: &[String]) -> Vec<Location> {
    let size = i64::try_from(size).ok();
    let home = SubKey { name: key.to_vec().into(), ..row(topology, key, placement::slot(key)) };
    let plan = topology.plan(key, usize::MAX);
    let holders = holders.iter().filter_map(|id| {
        let node = topology.node(id)?;
        let primary = node.primary.as_ref().unwrap_or(&node.id);
        let slot =
            plan.iter().find(|&&slot| topology.owner(slot).is_some_and(|owner| owner.id == *primary))?;
        let row =
            SubKey { address: node.address.to_string(), node: node.id.clone(), ..row(topology, key, *slot) };
        Some(Location { row, size, state: "leased".into() })
    });
    std::iter::once(Location { row: home, size, state: "home".into() }).chain(holders).collect()
}

/// False if the manifest changed meanwhile.
async fn describe_parts(session: &Session<'_>, info: &mut Description) -> Result<bool> {
    let Session { net, key, manifest, .. } = session;
    let topology = net.topology();
    let parts: Vec<_> = manifest.all().into_iter().filter(|part| !manifest.retired.contains(part)).collect();
    let (mut names, mut moved, mut has_refusal) = (0, 0, false);
    for (part, reply) in parts.iter().zip(session.ask_all(&parts, Survey).await) {
        let (survey, state) = match reply {
            _ if part.id == 0 => (None, "joining"),
            Ok(survey) if !manifest.parts.contains(part) => (Some(survey), "joining"),
            Ok(survey) if !manifest.targets().contains(part) => (Some(survey), "leaving"),
            Ok(survey) => (Some(survey), "ready"),
            Err(Stop::Lost(_) | Stop::Stale(_)) => (None, "lost"),
            _ => (None, "unreachable"),
        };
        has_refusal |= state == "lost";
        let size = survey.as_ref().and_then(|survey| i64::try_from(survey.level).ok());
        let survey = survey.unwrap_or_default();
        (names, moved) = (names + survey.names, moved + survey.moved);
        info.places.push(Location { row: row(&topology, key, part.slot), size, state: state.into() });
    }
    (info.kind, info.state) = (manifest.kind.clone(), manifest.state().into());
    info.needs_split =
        !manifest.has_work() && topology.replan(key, MAX_PARTS, &manifest.slots()) != manifest.slots();
    info.progress =
        manifest.moving.then(|| (moved, moved.max(names * moving_sample(manifest) / SAMPLE_NAMES)));
    Ok(!has_refusal || net.find(key).await?.holding == Holding::Split(manifest.clone()))
}

fn moving_sample(manifest: &Manifest) -> u64 {
    let names = (0..SAMPLE_NAMES).map(|number| number.to_string().into_bytes());
    names.filter(|name| manifest.source(name) != manifest.target(name)).count() as u64
}
