//! One caller at a time for each name, while the others wait for it to finish.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Result;

#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<HashMap<Vec<u8>, watch::Sender<()>>>>);

/// Dropping it wakes everyone who waits. The default one belongs to no gate.
#[derive(Default)]
pub struct Turn(Option<(Gate, Vec<u8>)>);

impl Gate {
    /// The turn, if it is free. Otherwise waits until it ends, and returns `None`.
    pub async fn enter(&self, name: &[u8], deadline: Instant) -> Result<Option<Turn>> {
        let mut ended = {
            let mut taken = self.0.lock();
            match taken.get(name) {
                Some(turn) => turn.subscribe(),
                None => {
                    taken.insert(name.to_vec(), watch::Sender::new(()));
                    return Ok(Some(Turn(Some((self.clone(), name.to_vec())))));
                }
            }
        };
        match tokio::time::timeout_at(deadline.into(), ended.changed()).await {
            Ok(_) => Ok(None),
            Err(_) => Err(super::timed_out()),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some((gate, name)) = &self.0 {
            gate.0.lock().remove(name);
        }
    }
}
