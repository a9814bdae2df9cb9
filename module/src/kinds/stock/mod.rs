//! Stock.

mod buyer;
mod commands;
mod holds;
mod orders;
mod shelf;
mod stored;
mod units;

use hotsplit_core::kinds::stock::{
    Audit, ClaimOrder, Claimed, ConfirmOrder, CreateStock, Credit, Give, ListedOrder, NetQuery, Reap,
    ReleaseOrder, Restock,
};
use hotsplit_core::split::{ForNames, Items, Scan, ScanPart};
use hotsplit_core::wire::Lease;

pub use self::stored::Stocks;
use crate::commands::{CallEndpoint, KeyKind, Spec, delegated};
use crate::engine::Endpoint;
use crate::engine::parts::on_part;
use crate::engine::serve::at_home;

impl KeyKind for Stocks {
    fn commands(&self) -> &'static [Spec] {
        commands::ALL
    }

    fn calls(&self) -> &'static [CallEndpoint] {
        const {
            &[
                delegated::<CreateStock>(),
                delegated::<Restock>(),
                delegated::<Items<ClaimOrder>>(),
                delegated::<Items<ConfirmOrder>>(),
                delegated::<Items<ReleaseOrder>>(),
                delegated::<Items<Claimed>>(),
                delegated::<Scan<ListedOrder>>(),
            ]
        }
    }

    fn endpoints(&self) -> &'static [Endpoint] {
        const {
            &[
                on_part::<ForNames<ClaimOrder>>(),
                on_part::<ForNames<ConfirmOrder>>(),
                on_part::<ForNames<ReleaseOrder>>(),
                on_part::<ForNames<Claimed>>(),
                on_part::<ScanPart<ListedOrder>>(),
                on_part::<Restock>(),
                on_part::<Audit>(),
                on_part::<Reap>(),
                on_part::<Give>(),
                on_part::<Credit>(),
                at_home::<Lease<NetQuery>>(),
            ]
        }
    }
}
