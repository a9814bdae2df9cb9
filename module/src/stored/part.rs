//! Opening, creating and deleting a part of any kind.

use bytes::Bytes;
use hotsplit_core::manifest::{Manifest, Part};
use hotsplit_core::split::{Item, Outcome};
use hotsplit_core::wire::{Birth, CreatePart, Refusal, Transit};
use hotsplit_core::{Error, ErrorExt, Result};

use super::header::Header;
use crate::ports::{Shape, Store};

/// Parts outlive their manifest by this much, so that a key is gone before it can look damaged.
const GRACE_MS: i64 = 60_000;

pub fn part_expiry(manifest_expiry: Option<i64>) -> Option<i64> {
    manifest_expiry.map(|at| at.clamp(0, i64::MAX / 2) + GRACE_MS)
}

/// How one kind of key stores a part.
pub trait Layout: Sync {
    /// The kind's name, as a manifest has it.
    fn kind(&self) -> &'static str;

    /// Whether a caller's write is acknowledged only once replicas have it.
    fn waits_for_replicas(&self) -> bool {
        false
    }

    /// `None` unless the store holds a part of this kind.
    fn read_header(&self, store: &mut dyn Store) -> Result<Option<Header>>;

    fn write_header(&self, store: &mut dyn Store, header: &[u8]) -> Result<()>;

    /// Makes a missing key a part, with this share of the manifest's `seed_units`.
    fn create(&self, store: &mut dyn Store, header: Header, units: u64);

    /// Whether `HOTSPLIT.SPLIT` turns this plain key into this kind. An error if it is of the right Redis
    /// type, but has the wrong content.
    fn takes(&self, _: &mut dyn Store) -> Result<bool> {
        Ok(false)
    }

    /// Makes a plain key that it [takes](Self::takes) a part.
    fn adopt(&self, _: &mut dyn Store, _header: &[u8]) -> Result<()> {
        Err(Error::bug())
    }

    /// Makes the one part of a key the plain key. An error changes nothing.
    fn dissolve(&self, _: &mut dyn Store) -> Result<()> {
        Err(Error::invalid("the key has no plain form"))
    }

    /// The size that `HOTSPLIT.INFO` gives, and the number of names in the part.
    fn size(&self, part: &mut OpenPart) -> Result<(i128, u64)>;

    /// For a move: about `count` of the part's names from `position` on, and the next position, or 0 at the end.
    fn names(&self, part: &mut OpenPart, position: u64, count: u64) -> Result<(u64, Vec<Bytes>)>;

    /// Takes a name out of the part, and returns its data.
    fn take(&self, part: &mut OpenPart, name: &[u8]) -> Result<Option<Bytes>>;

    /// Puts in what another part's [`Self::take`] gave.
    fn put(&self, part: &mut OpenPart, name: &[u8], data: &[u8]) -> Result<()>;
}

/// A part that is the one which the manifest names.
pub struct OpenPart<'a> {
    pub layout: &'a dyn Layout,
    pub store: &'a mut dyn Store,
    pub manifest: &'a Manifest,
    pub me: Part,
    pub header: Header,
    is_header_changed: bool,
}

impl<'a> OpenPart<'a> {
    /// The part, or the refusal to send.
    #[inline]
    pub fn open(
        layout: &'a dyn Layout,
        store: &'a mut dyn Store,
        manifest: &'a Manifest,
        slot: u16,
    ) -> Result<Result<Self, Refusal>> {
        let Some(header) = layout.read_header(store)? else { return Ok(Err(Refusal::Lost)) };
        let me = Part { slot, id: header.id };
        if !manifest.parts.contains(&me) && !manifest.next.contains(&me) {
            return Ok(Err(Refusal::Lost));
        }
        // The epoch check: data may have moved since the caller read its manifest.
        if header.epoch > manifest.epoch {
            return Ok(Err(Refusal::Stale));
        }
        Ok(Ok(Self { layout, store, manifest, me, header, is_header_changed: false }))
    }

    pub fn header_mut(&mut self) -> &mut Header {
        self.is_header_changed = true;
        &mut self.header
    }

    /// From here on, the part refuses callers of an earlier epoch than this caller's.
    #[inline]
    pub fn enter_epoch(&mut self) {
        if self.header.epoch < self.manifest.epoch {
            let (epoch, live) = (self.manifest.epoch, self.manifest.live());
            let header = self.header_mut();
            (header.epoch, header.moved) = (epoch, 0);
            header.flows.retain(|flow| live.iter().any(|part| part.id == flow.peer));
        }
    }

    /// Saves the header, and tells what is on its way to or from this part.
    #[inline]
    pub fn close(self) -> Result<Transit> {
        if self.is_header_changed {
            self.layout.write_header(self.store, &self.header.to_bytes())?;
        }
        if !self.manifest.moving {
            return Ok(Transit::default());
        }
        let parcels =
            self.header.flows.iter().map(|flow| (flow.peer, flow.parcel_sent, flow.parcel_received));
        Ok(Transit { has_outbox: !self.header.outbox.is_empty(), parcels: parcels.collect() })
    }

    /// For a write that any part would take. One that a move is emptying does not.
    pub fn require_target(&self) -> Result<()> {
        match self.manifest.targets().contains(&self.me) {
            true => Ok(()),
            false => Err(Error::invalid("the request does not apply to this part")),
        }
    }

    #[inline]
    pub fn require_own<O>(&self, items: &[Item<O>]) -> Result<()> {
        let is_own = |item: &Item<O>| {
            self.manifest.source(&item.name) == self.me || self.manifest.target(&item.name) == self.me
        };
        if items.iter().all(is_own) {
            Ok(())
        } else {
            Err(Error::invalid("the buyer or member belongs to another part"))
        }
    }

    /// For a name that this part does not have: where to look, unless this part is the place for it.
    #[inline]
    pub fn elsewhere<T>(&self, name: &[u8]) -> Option<Outcome<T>> {
        if !self.manifest.moving || self.manifest.target(name) == self.me {
            return None;
        }
        Some(if self.header.is_in_outbox(name) { Outcome::InTransit } else { Outcome::Moved })
    }
}

/// The header of whatever part is stored there.
fn any_header(layouts: &[&dyn Layout], store: &mut dyn Store) -> Result<Option<Header>> {
    layouts.iter().find_map(|layout| layout.read_header(store).transpose()).transpose()
}

/// A repeat finds the part that it made, and gives the same id.
pub fn create(
    layouts: &[&dyn Layout],
    layout: &dyn Layout,
    store: &mut dyn Store,
    manifest: &Manifest,
    request: &CreatePart,
    id: u64,
) -> Result<Birth> {
    let occupant = match any_header(layouts, store)? {
        Some(header) if (header.generation, header.born) == manifest.version() => {
            return Ok(Birth::Born(header.id));
        }
        Some(header) => Some(header.id),
        None => (store.shape() != Shape::Missing).then_some(0),
    };
    if let Some(id) = occupant.filter(|_| occupant != request.replace) {
        return Ok(Birth::Occupied(id));
    }
    store.delete();
    // The manifest that lists it will be of the next epoch.
    layout.create(store, Header { epoch: manifest.epoch + 1, ..Header::new(manifest, id) }, request.units);
    store.set_expires_at(part_expiry(request.expires_at));
    Ok(Birth::Born(id))
}

/// Deletes the part if the manifest has retired it, or is being deleted.
pub fn delete(layouts: &[&dyn Layout], store: &mut dyn Store, manifest: &Manifest, slot: u16) -> Result<()> {
    if let Some(header) = any_header(layouts, store)?
        && header.generation == manifest.generation
        && (manifest.deleting || manifest.retired.contains(&Part { slot, id: header.id }))
    {
        store.delete();
    }
    Ok(())
}
