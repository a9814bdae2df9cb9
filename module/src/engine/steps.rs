//! The ops that parts of every kind serve.

use hotsplit_core::Result;
use hotsplit_core::wire::{
    Accept, Birth, CheckRoom, ClearOutbox, CreatePart, DropPart, EnterEpoch, FollowExpiry, Outlive, Pack,
    PartReply, Survey, Surveyed, Transit,
};

use super::ctx::Endpoint;
use super::parts::{Apply, Site, on_part};
use crate::ports::Store;
use crate::stored::{self, manifest, parcel, part_expiry};

pub const ENDPOINTS: &[Endpoint] = &[
    on_part::<Survey>(),
    on_part::<CreatePart>(),
    on_part::<DropPart>(),
    on_part::<FollowExpiry>(),
    on_part::<Outlive>(),
    on_part::<EnterEpoch>(),
    on_part::<CheckRoom>(),
    on_part::<Pack>(),
    on_part::<Accept>(),
    on_part::<ClearOutbox>(),
];

impl Apply for Survey {
    const WAITS_FOR_ROUND: bool = true;

    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Surveyed>> {
        site.with_part(self, store, |part| {
            let (level, names) = site.layout.size(part)?;
            Ok(Surveyed {
                level,
                names,
                moved: if part.header.epoch == part.manifest.epoch { part.header.moved } else { 0 },
            })
        })
    }
}

impl Apply for CreatePart {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Birth>> {
        let (layouts, id) = (&site.ctx.engine.layouts, site.ctx.random().max(1));
        Ok(Ok((Transit::default(), stored::create(layouts, site.layout, store, site.manifest, self, id)?)))
    }
}

impl Apply for DropPart {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        Ok(Ok((
            Transit::default(),
            stored::delete(&site.ctx.engine.layouts, store, site.manifest, site.slot)?,
        )))
    }
}

impl Apply for FollowExpiry {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        site.with_part(self, store, |part| {
            part.store.set_expires_at(part_expiry(self.0));
            Ok(())
        })
    }
}

impl Apply for Outlive {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        site.with_part(self, store, |part| {
            let wanted =
                part_expiry(self.0.map(|ttl_s| manifest::expiry(site.ctx.unix_ms(), ttl_s)).transpose()?);
            if part.store.expires_at().is_some_and(|at| wanted.is_none_or(|wanted| wanted > at)) {
                part.store.set_expires_at(wanted);
            }
            Ok(())
        })
    }
}

/// Every write enters the epoch first, so there is nothing more to do.
impl Apply for EnterEpoch {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        site.with_part(self, store, |_| Ok(()))
    }
}

/// Redis itself refuses its subcommand when it is out of memory.
impl Apply for CheckRoom {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        site.with_part(self, store, |_| Ok(()))
    }

    fn is_promise((): &()) -> bool {
        false
    }
}

impl Apply for Pack {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<Self::Reply>> {
        site.with_part(self, store, |part| parcel::pack(part, self, site.ctx.engine.process))
    }
}

impl Apply for Accept {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        site.with_part(self, store, |part| parcel::accept(part, self.from, &self.parcel))
    }
}

impl Apply for ClearOutbox {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        site.with_part(self, store, |part| parcel::clear(part, self.0))
    }
}
