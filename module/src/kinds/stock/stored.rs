//! A stock's part: a hash of its header, its buyers' orders, and the deadlines of their holds.

use bytes::Bytes;
use hotsplit_core::Result;
use hotsplit_core::kinds::stock::KIND;

use super::buyer;
use super::shelf::{Books, with_shelf};
use crate::ports::Store;
use crate::stored::{Header, Layout, OpenPart};

const HEADER_FIELD: &[u8] = b"#";

pub struct Stocks;

impl Layout for Stocks {
    fn kind(&self) -> &'static str {
        KIND
    }

    fn waits_for_replicas(&self) -> bool {
        true
    }

    fn read_header(&self, store: &mut dyn Store) -> Result<Option<Header>> {
        store.with_field(HEADER_FIELD, Header::from_bytes).unwrap_or(Ok(None))
    }

    fn write_header(&self, store: &mut dyn Store, header: &[u8]) -> Result<()> {
        store.set_field(HEADER_FIELD, Some(header));
        Ok(())
    }

    fn create(&self, store: &mut dyn Store, mut header: Header, units: u64) {
        Books { units, ..Books::default() }.save_in(&mut header);
        store.set_field(HEADER_FIELD, Some(&header.to_bytes()));
    }

    fn size(&self, part: &mut OpenPart) -> Result<(i128, u64)> {
        with_shelf(part, |shelf| Ok((shelf.books.units.into(), shelf.books.buyers)))
    }

    fn names(&self, part: &mut OpenPart, position: u64, count: u64) -> Result<(u64, Vec<Bytes>)> {
        let (position, buyers) = buyer::scan_entries(part.store, position, count)?;
        Ok((position, buyers.into_iter().map(|(name, _)| name).collect()))
    }

    fn take(&self, part: &mut OpenPart, name: &[u8]) -> Result<Option<Bytes>> {
        with_shelf(part, |shelf| Ok(buyer::take(shelf, name)))
    }

    fn put(&self, part: &mut OpenPart, name: &[u8], orders: &[u8]) -> Result<()> {
        with_shelf(part, |shelf| buyer::put(shelf, name, orders))
    }
}
