//! Leaderboards.

mod commands;
mod part;
mod stored;

use hotsplit_core::kinds::board::{
    AddMember, AddToScore, CountMembers, Cut, Probes, ReadAround, ReadRange, ReadRanks, ReadScore,
    RemoveMember, Row, Trim, Window,
};
use hotsplit_core::split::{ForNames, Items, Scan, ScanPart};

pub use self::stored::Boards;
use crate::commands::{CallEndpoint, KeyKind, Spec, delegated};
use crate::engine::Endpoint;
use crate::engine::parts::on_part;

impl KeyKind for Boards {
    fn commands(&self) -> &'static [Spec] {
        commands::ALL
    }

    fn calls(&self) -> &'static [CallEndpoint] {
        const {
            &[
                delegated::<Items<AddMember>>(),
                delegated::<Items<AddToScore>>(),
                delegated::<Items<RemoveMember>>(),
                delegated::<Items<ReadScore>>(),
                delegated::<CountMembers>(),
                delegated::<ReadRange>(),
                delegated::<ReadRanks>(),
                delegated::<ReadAround>(),
                delegated::<Trim>(),
                delegated::<Scan<Row>>(),
            ]
        }
    }

    fn endpoints(&self) -> &'static [Endpoint] {
        const {
            &[
                on_part::<ForNames<AddMember>>(),
                on_part::<ForNames<AddToScore>>(),
                on_part::<ForNames<RemoveMember>>(),
                on_part::<ForNames<ReadScore>>(),
                on_part::<Window>(),
                on_part::<Probes>(),
                on_part::<Cut>(),
                on_part::<ScanPart<Row>>(),
            ]
        }
    }
}
