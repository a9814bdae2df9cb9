use crate::ports::Map;

/// A table of keys for each database.
pub struct ByKey<T>(Vec<Map<Vec<u8>, T>>);

impl<T> Default for ByKey<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByKey<T> {
    #[inline]
    pub fn db(&mut self, db: usize) -> &mut Map<Vec<u8>, T> {
        if self.0.len() <= db {
            self.0.resize_with(db + 1, Map::default);
        }
        &mut self.0[db]
    }

    /// As cheap as can be for a key that is not there, as every write on the server asks.
    #[inline]
    pub fn take(&mut self, db: usize, key: &[u8]) -> Option<T> {
        self.0.get_mut(db).filter(|keys| !keys.is_empty())?.remove(key)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Map::len).sum()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(usize, &[u8], &mut T) -> bool) {
        for (db, keys) in self.0.iter_mut().enumerate() {
            keys.retain(|key, value| keep(db, key, value));
            keys.shrink_to(keys.len() * 4);
        }
    }

    pub fn swap(&mut self, first: usize, second: usize) {
        self.db(first.max(second));
        self.0.swap(first, second);
    }
}
