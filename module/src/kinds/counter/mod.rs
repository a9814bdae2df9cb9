//! Counters.

mod stored;

use hotsplit_core::Result;
use hotsplit_core::kinds::counter::{AddToShare, Increment, ReadShare};
use hotsplit_core::manifest::{Manifest, Part};
use hotsplit_core::split::Creation;
use hotsplit_core::wire::{PartReply, Transit};

pub use self::stored::Counters;
use crate::commands::calls::{self, Make, ok};
use crate::commands::spec::{Also, EX, GROWS, PARTS};
use crate::commands::{Args, CallEndpoint, Caller, KeyKind, Spec, command, delegated};
use crate::engine::parts::{Apply, Site, on_part};
use crate::engine::{Endpoint, Served};
use crate::ports::{Access, Store};
use crate::stored::Header;

impl KeyKind for Counters {
    #[rustfmt::skip]
    fn commands(&self) -> &'static [Spec] {
        &[command!("hotsplit.incrby", incrby, GROWS, Also::Namesake("INCRBY", 3), ["key", "n", EX, PARTS],
            "Adds to a split counter, which it creates if need be.")]
    }

    fn calls(&self) -> &'static [CallEndpoint] {
        const { &[delegated::<Increment>()] }
    }

    fn endpoints(&self) -> &'static [Endpoint] {
        const { &[on_part::<AddToShare>(), on_part::<ReadShare>()] }
    }
}

fn incrby(caller: &Caller, mut args: Args) -> Result<()> {
    let (by, mut creation) = (AddToShare(args.integer()?), Creation::default());
    args.options(|args| args.creation(&mut creation))?;
    calls::make(caller, Increment { creation, by }, None, ok)
}

impl Make for Increment {
    fn fits_part(&self, _: &Manifest, _: u16) -> bool {
        true
    }

    #[inline]
    fn on_part(&self, site: &Site, access: Access) -> Result<Served<()>> {
        calls::apply(&self.by, site, access)
    }
}

impl Apply for AddToShare {
    #[inline]
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<()>> {
        let &Site { manifest, slot, .. } = site;
        // Outside a move, and in the manifest's own epoch, an increment needs no more of the header than this.
        let is_settled = |(id, epoch)| {
            !manifest.moving && epoch == manifest.epoch && manifest.parts.contains(&Part { slot, id })
        };
        if stored::header(store).and_then(Header::id_and_epoch).is_some_and(is_settled) {
            return stored::add(store, self.0, manifest.parts.len()).map(|()| Ok((Transit::default(), ())));
        }
        site.with_part(self, store, |part| {
            part.require_target()?;
            stored::add(part.store, self.0, manifest.targets().len())
        })
    }
}

impl Apply for ReadShare {
    fn apply(&self, store: &mut dyn Store, site: &Site) -> Result<PartReply<i128>> {
        site.with_part(self, store, |part| stored::value(part.store))
    }
}
