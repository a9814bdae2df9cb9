//! What all parts have in common: the fence, creation and deletion.
//!
//! A request may be lost, repeated or late. The header refuses one from an earlier epoch or for
//! another part id, and every step leaves the same state when it is taken twice.

use hotsplit::manifest::{Kind, Manifest, Part};
use hotsplit::wire::{Class, Cursor, Item, Outcome, PartOp, PartReply, Response, Step, Survey, Transit};
use hotsplit::{Error, Result};

use super::header::{Header, is_settled_counter};
use super::{Shape, Store, board, buyer, counter, parcel, stock};

/// Parts outlive their manifest by this much, so that a key is gone before it can look damaged.
const GRACE_MS: i64 = 60_000;
const MAX_SCAN_COUNT: u64 = 100_000;

pub fn part_expiry(manifest_expiry: Option<i64>) -> Option<i64> {
    manifest_expiry.map(|at| at.clamp(0, i64::MAX / 2) + GRACE_MS)
}

/// What a part needs from outside its own key.
pub trait World {
    /// Unix time in milliseconds.
    fn now_ms(&self) -> i64;
    fn random(&mut self) -> u64;
    /// Tells this process from any other, as scan positions mean nothing elsewhere.
    fn process(&self) -> u64;
    /// Whether the other parts' leased nets, all valid now, add up to less than `units`.
    fn are_other_nets_below(&mut self, units: i128) -> bool;
    /// The part's net went up, so the leases on it must be revoked before the reply.
    fn net_rose(&mut self);
}

/// A part that is the one which the manifest names.
pub struct OpenPart<'a, S> {
    pub store: &'a mut S,
    pub manifest: &'a Manifest,
    pub me: Part,
    pub header: Header,
    pub is_header_changed: bool,
}

impl<'a, S: Store> OpenPart<'a, S> {
    /// The part, or the refusal to send.
    pub fn open(store: &'a mut S, manifest: &'a Manifest, slot: u16) -> Result<Result<Self, Response>> {
        let Some((kind, header)) = Header::read(store)? else { return Ok(Err(Response::Lost)) };
        let me = Part { slot, id: header.id };
        if kind != manifest.kind || !(manifest.parts.contains(&me) || manifest.next.contains(&me)) {
            return Ok(Err(Response::Lost));
        }
        if header.epoch > manifest.epoch {
            return Ok(Err(Response::Stale));
        }
        Ok(Ok(Self { store, manifest, me, header, is_header_changed: false }))
    }

    pub fn header_mut(&mut self) -> &mut Header {
        self.is_header_changed = true;
        &mut self.header
    }

    fn enter_epoch(&mut self) {
        if self.header.epoch < self.manifest.epoch {
            let (epoch, live) = (self.manifest.epoch, self.manifest.live());
            let header = self.header_mut();
            (header.epoch, header.moved) = (epoch, 0);
            header.flows.retain(|flow| live.iter().any(|part| part.id == flow.peer));
        }
    }

    fn save(&mut self) -> Result<()> {
        if !self.is_header_changed {
            return Ok(());
        }
        let header = self.header.to_bytes();
        match self.manifest.kind {
            Kind::Counter => {
                let value = counter::value(self.store)?;
                counter::write(self.store, value, &header);
            }
            Kind::Stock => self.store.set_field(stock::HEADER_FIELD, Some(&header)),
            Kind::Leaderboard => board::replace_sentinel(self.store, Some(&header), None),
        }
        Ok(())
    }

    /// For a name that this part does not have: where to look, unless this part is the place for it.
    pub fn elsewhere(&self, name: &[u8]) -> Option<Outcome> {
        if !self.manifest.moving || self.manifest.target(name) == self.me {
            return None;
        }
        Some(if parcel::is_in_outbox(&self.header, name) { Outcome::InTransit } else { Outcome::Moved })
    }

    fn items(&mut self, items: &[Item], world: &mut impl World) -> Result<Vec<Outcome>> {
        let manifest = self.manifest;
        let is_mine =
            |item: &Item| manifest.source(&item.name) == self.me || manifest.target(&item.name) == self.me;
        if !items.iter().all(|item| item.op.kind() == manifest.kind && is_mine(item)) {
            return Err(Error::invalid("the buyer or member belongs to another part"));
        }
        Ok(match manifest.kind {
            Kind::Stock => stock::serve(self, items, world)?,
            _ => items.iter().map(|item| board::serve(self, item)).collect(),
        })
    }

    fn survey(&mut self, now_ms: i64) -> Result<Survey> {
        let books = &self.header.stock;
        let (level, names) = match self.manifest.kind {
            Kind::Counter => (counter::value(self.store)?, 0),
            Kind::Stock => (books.units.into(), books.buyers),
            Kind::Leaderboard => (board::len(self.store).into(), board::len(self.store)),
        };
        let moved = if self.header.epoch == self.manifest.epoch { self.header.moved } else { 0 };
        let (raises, has_due_holds) = (books.raises, books.has_due_holds(now_ms));
        Ok(Survey { level, names, moved, raises, has_due_holds, flows: self.header.flows.clone() })
    }

    fn run(&mut self, op: &PartOp, world: &mut impl World) -> Result<PartReply> {
        let takes_new_data = self.manifest.targets().contains(&self.me);
        Ok(match (op, self.manifest.kind) {
            (PartOp::Incr(by), Kind::Counter) if takes_new_data => {
                counter::add(self.store, *by, self.manifest.targets().len()).map(|()| PartReply::Done)?
            }
            (PartOp::Restock(units), Kind::Stock) if takes_new_data => {
                stock::restock(self, *units, world).map(|()| PartReply::Done)?
            }
            (PartOp::Items(items), _) => PartReply::Outcomes(self.items(items, world)?),
            (PartOp::Survey, _) => PartReply::Survey(self.survey(world.now_ms())?),
            (PartOp::Window(window), Kind::Leaderboard) => {
                PartReply::Rows(board::window(self.store, window)?)
            }
            (PartOp::Ranks { probes, reverse }, Kind::Leaderboard) => {
                PartReply::Ranks(board::ranks(self.store, probes, *reverse)?)
            }
            (PartOp::Cut(from, to), Kind::Leaderboard) => {
                PartReply::Number(board::cut(self.store, from, to)?)
            }
            (PartOp::Scan { position, count, pattern }, kind @ (Kind::Stock | Kind::Leaderboard)) => {
                let count = (*count).clamp(1, MAX_SCAN_COUNT);
                let (position, found) = match kind {
                    Kind::Stock => buyer::scan(self.store, *position, count, world.now_ms())?,
                    _ => board::scan(self.store, *position, count, pattern.as_deref())?,
                };
                PartReply::Scanned(Cursor { process: world.process(), position }, found)
            }
            (PartOp::Step(step), _) => self.step(step, world)?,
            _ => return Err(does_not_apply()),
        })
    }

    fn step(&mut self, step: &Step, world: &mut impl World) -> Result<PartReply> {
        match (step, self.manifest.kind) {
            (Step::Fence | Step::Room, _) => {}
            (Step::Expiry(at), _) => self.store.set_expires_at(part_expiry(*at)),
            (Step::Outlive(ttl_s), _) => {
                let wanted = part_expiry(
                    ttl_s.map(|ttl_s| super::manifest::expiry(world.now_ms(), ttl_s)).transpose()?,
                );
                if self.store.expires_at().is_some_and(|at| wanted.is_none_or(|wanted| wanted > at)) {
                    self.store.set_expires_at(wanted);
                }
            }
            (Step::Reap, Kind::Stock) => stock::reap(self, world.now_ms())?,
            (Step::Give { to, units }, Kind::Stock) => {
                return Ok(PartReply::Number(stock::give(self, *to, *units)));
            }
            (Step::Credit { from, total }, Kind::Stock) => stock::credit(self, *from, *total),
            (Step::Pack(pack), _) => return parcel::pack(self, pack, world.process()),
            (Step::Accept { from, parcel }, _) => parcel::accept(self, *from, parcel)?,
            (Step::Clear { number }, _) => parcel::clear(self, *number)?,
            _ => return Err(does_not_apply()),
        }
        Ok(PartReply::Done)
    }
}

fn does_not_apply() -> Error {
    Error::invalid("the request does not apply to this part")
}

/// Runs `op` on the part in `slot`, for a caller that goes by `manifest`.
pub fn apply(
    store: &mut impl Store,
    manifest: &Manifest,
    slot: u16,
    op: &PartOp,
    world: &mut impl World,
) -> Result<Response> {
    let reply = match *op {
        PartOp::Step(Step::Create { units, expires_at, replace }) => {
            create(store, manifest, units, expires_at, replace, world)?
        }
        PartOp::Step(Step::Drop) => {
            if let Some((_, header)) = Header::read(store)?
                && header.generation == manifest.generation
                && (manifest.deleting || manifest.retired.contains(&Part { slot, id: header.id }))
            {
                store.delete();
            }
            PartReply::Done
        }
        PartOp::Incr(by) if is_settled_counter(store, manifest, slot) => {
            counter::add(store, by, manifest.parts.len()).map(|()| PartReply::Done)?
        }
        _ => {
            let mut part = match OpenPart::open(store, manifest, slot)? {
                Ok(part) => part,
                Err(refusal) => return Ok(refusal),
            };
            if op.class() != Class::Read {
                part.enter_epoch();
            }
            let reply = part.run(op, world);
            part.save()?;
            let Header { outbox, flows, .. } = part.header;
            let transit = if manifest.moving {
                Transit { has_outbox: !outbox.is_empty(), flows }
            } else {
                Transit::default()
            };
            return Ok(Response::Part(transit, reply?));
        }
    };
    Ok(Response::Part(Transit::default(), reply))
}

fn create(
    store: &mut impl Store,
    manifest: &Manifest,
    units: u64,
    expires_at: Option<i64>,
    replace: Option<u64>,
    world: &mut impl World,
) -> Result<PartReply> {
    let occupant = match Header::read(store)? {
        Some((_, header)) if (header.generation, header.born) == manifest.version() => {
            return Ok(PartReply::Number(header.id));
        }
        Some((_, header)) => Some(header.id),
        None => (store.shape() != Shape::Missing).then_some(0),
    };
    if let Some(id) = occupant.filter(|_| occupant != replace) {
        return Ok(PartReply::Occupied(id));
    }
    store.delete();
    let mut header = Header::new(manifest, world.random().max(1));
    // The manifest that lists it will be of the next epoch.
    (header.epoch, header.stock.units) = (manifest.epoch + 1, units);
    match manifest.kind {
        Kind::Counter => counter::write(store, 0, &header.to_bytes()),
        Kind::Stock => store.set_field(stock::HEADER_FIELD, Some(&header.to_bytes())),
        Kind::Leaderboard => board::add_sentinel(store, &header.to_bytes()),
    }
    store.set_expires_at(part_expiry(expires_at));
    Ok(PartReply::Number(header.id))
}
