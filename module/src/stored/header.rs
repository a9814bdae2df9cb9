//! The header that every part carries beside its data.

use bytes::Bytes;
use hotsplit::Result;
use hotsplit::manifest::{Kind, Manifest, Part};
use hotsplit::wire::Flow;
use serde::{Deserialize, Serialize};

use super::{FORMAT, Shape, Store, board, counter, encode, newer_format, stock};

pub const MAGIC: &[u8] = b"hotsplit";

/// The order and types of the fields, `Flow`'s included, are the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub id: u64,
    pub generation: u64,
    /// The revision of the manifest that asked for this part.
    pub born: u64,
    pub epoch: u64,
    pub flows: Vec<Flow>,
    /// Parcels packed so far.
    pub parcels: u64,
    /// Names packed in this epoch.
    pub moved: u64,
    /// The encoded parcel that is on its way; empty for none.
    pub outbox: Bytes,
    pub stock: stock::Books,
}

impl Header {
    pub fn new(manifest: &Manifest, id: u64) -> Self {
        Self {
            id,
            generation: manifest.generation,
            born: manifest.revision,
            epoch: manifest.epoch,
            ..Self::default()
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        encode(&(MAGIC.first_chunk::<8>().copied().unwrap_or_default(), FORMAT, self))
    }

    fn from_bytes(bytes: &[u8]) -> Result<Option<Self>> {
        match bytes.strip_prefix(MAGIC) {
            Some([FORMAT, body @ ..]) => Ok(postcard::from_bytes(body).ok()),
            Some([format, ..]) if *format > FORMAT => Err(newer_format()),
            _ => Ok(None),
        }
    }

    /// The header of whatever part is stored there, and its kind.
    pub fn read(store: &mut impl Store) -> Result<Option<(Kind, Self)>> {
        let (kind, header) = match store.shape() {
            Shape::String => (Kind::Counter, counter::header(store).map(Self::from_bytes)),
            Shape::Hash => (Kind::Stock, store.with_field(stock::HEADER_FIELD, Self::from_bytes)),
            Shape::SortedSet => {
                (Kind::Leaderboard, store.with_last_member(|last| Self::from_bytes(board::header(last))))
            }
            _ => return Ok(None),
        };
        Ok(header.transpose()?.flatten().map(|header| (kind, header)))
    }

    pub fn flow(&mut self, peer: Part) -> &mut Flow {
        let index = self.flows.iter().position(|flow| flow.peer == peer.id).unwrap_or_else(|| {
            self.flows.push(Flow { peer: peer.id, ..Flow::default() });
            self.flows.len() - 1
        });
        &mut self.flows[index]
    }
}

/// Whether an increment needs no more of the header than its first fields, which is much the cheaper.
pub fn is_settled_counter(store: &mut impl Store, manifest: &Manifest, slot: u16) -> bool {
    let Some([FORMAT, body @ ..]) = counter::header(store).and_then(|header| header.strip_prefix(MAGIC))
    else {
        return false;
    };
    let is_current =
        |[id, _, _, epoch]: [u64; 4]| epoch == manifest.epoch && manifest.parts.contains(&Part { slot, id });
    manifest.kind == Kind::Counter && !manifest.moving && postcard::from_bytes(body).is_ok_and(is_current)
}
