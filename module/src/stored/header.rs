//! The header that every part carries beside its data.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use hotsplit_core::Result;
use hotsplit_core::manifest::{Manifest, Part};

use super::{FORMAT, decode, encode, newer_format};

const MAGIC: [u8; 8] = *b"hotsplit";
/// In format 1, a kind that has no fields of its own ends its header with these.
const NO_OWN_FIELDS: [u8; 5] = [0; 5];

/// What has passed between one part and another, in running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub peer: u64,
    pub units_given: u64,
    pub units_received: u64,
    /// The number of the last parcel that the peer is known to have.
    pub parcel_sent: u64,
    pub parcel_received: u64,
}

/// A parcel as it is stored: its number, and its names with their data.
type Outbox<T> = (u64, Vec<(T, T)>);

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
    /// The encoded [`Outbox`] that is on its way; empty for none.
    pub outbox: Bytes,
    /// The rest of the bytes: the fields of the part's kind.
    #[serde(skip)]
    pub own: SmallVec<[u8; 48]>,
}

impl Header {
    pub fn new(manifest: &Manifest, id: u64) -> Self {
        Self {
            id,
            generation: manifest.generation,
            born: manifest.revision,
            epoch: manifest.epoch,
            own: SmallVec::from_slice(&NO_OWN_FIELDS),
            ..Self::default()
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = encode(&(MAGIC, FORMAT, self));
        bytes.extend_from_slice(&self.own);
        bytes
    }

    /// `None` if the bytes are no header.
    pub fn from_bytes(bytes: &[u8]) -> Result<Option<Self>> {
        let whole = |(header, own): (Self, &[u8])| Self { own: SmallVec::from_slice(own), ..header };
        match bytes.strip_prefix(&MAGIC) {
            Some([FORMAT, body @ ..]) => Ok(postcard::take_from_bytes(body).ok().map(whole)),
            Some([format, ..]) if *format > FORMAT => Err(newer_format()),
            _ => Ok(None),
        }
    }

    /// Only the id and the epoch, which is much the cheaper.
    #[inline]
    pub fn id_and_epoch(bytes: &[u8]) -> Option<(u64, u64)> {
        let [FORMAT, body @ ..] = bytes.strip_prefix(&MAGIC)? else { return None };
        postcard::from_bytes(body).ok().map(|[id, _, _, epoch]: [u64; 4]| (id, epoch))
    }

    pub fn read_outbox(&self) -> Result<Option<Outbox<Bytes>>> {
        (!self.outbox.is_empty()).then(|| decode(&self.outbox)).transpose()
    }

    pub fn is_in_outbox(&self, name: &[u8]) -> bool {
        postcard::from_bytes::<Outbox<&[u8]>>(&self.outbox)
            .is_ok_and(|(_, entries)| entries.iter().any(|entry| entry.0 == name))
    }

    pub fn flow_with(&self, peer: Part) -> Flow {
        self.flows.iter().find(|flow| flow.peer == peer.id).copied().unwrap_or_default()
    }

    pub fn flow_mut(&mut self, peer: Part) -> &mut Flow {
        let index = self.flows.iter().position(|flow| flow.peer == peer.id).unwrap_or_else(|| {
            self.flows.push(Flow { peer: peer.id, ..Flow::default() });
            self.flows.len() - 1
        });
        &mut self.flows[index]
    }
}
