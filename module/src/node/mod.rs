//! This node's state, and the relay that reaches the others.
//!
//! Three rules keep it simple. Only a command handler writes the keyspace of a cluster node, and only
//! the key that it declared. Nodes talk over ordinary connections. And nothing that a round waits
//! for ever blocks, so nodes cannot deadlock.

pub mod chores;
pub mod cluster;
pub mod events;
pub mod holder;
pub mod inline;
pub mod inner;
mod link;
pub mod loads;
pub mod mailboxes;
pub mod parts;
pub mod relay;
mod replicas;
pub mod rounds;
pub mod serve;
pub mod settings;
pub mod sign_in;
pub mod stats;
pub mod takeovers;
pub mod view;
pub mod watch;

use foldhash::HashMap;

/// A table of keys for each database.
pub struct ByKey<T>(Vec<HashMap<Vec<u8>, T>>);

impl<T> Default for ByKey<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByKey<T> {
    fn db(&mut self, db: usize) -> &mut HashMap<Vec<u8>, T> {
        if self.0.len() <= db {
            self.0.resize_with(db + 1, HashMap::default);
        }
        &mut self.0[db]
    }

    /// As cheap as can be for a key that is not there, as every write on the server asks.
    fn take(&mut self, db: usize, key: &[u8]) -> Option<T> {
        self.0.get_mut(db).filter(|keys| !keys.is_empty())?.remove(key)
    }

    fn count(&self) -> usize {
        self.0.iter().map(HashMap::len).sum()
    }

    fn retain(&mut self, mut keep: impl FnMut(usize, &[u8], &mut T) -> bool) {
        for (db, keys) in self.0.iter_mut().enumerate() {
            keys.retain(|key, value| keep(db, key, value));
            keys.shrink_to(keys.len() * 4);
        }
    }

    fn follow(&mut self, event: &crate::server::Event) {
        match *event {
            crate::server::Event::Flush(flushed) => {
                self.retain(|db, _, _| flushed.is_some_and(|flushed| flushed != db))
            }
            crate::server::Event::SwapDb(first, second) => {
                self.db(first.max(second));
                self.0.swap(first, second);
            }
            _ => {}
        }
    }
}
