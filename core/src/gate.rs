//! One caller at a time for each name, while the others wait for it to finish.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Error, ErrorExt, Result};

#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<HashMap<Vec<u8>, watch::Sender<()>>>>);

/// Dropping it wakes everyone who waits. The default one belongs to no gate.
#[derive(Default)]
pub struct Permit(Option<(Gate, Vec<u8>)>);

impl Gate {
    /// The permit, if it is free. Otherwise waits until it is dropped, and returns `None`.
    pub async fn enter(&self, name: &[u8], deadline: Instant) -> Result<Option<Permit>> {
        let mut ended = {
            let mut taken = self.0.lock();
            match taken.get(name) {
                Some(permit) => permit.subscribe(),
                None => {
                    taken.insert(name.to_vec(), watch::Sender::new(()));
                    return Ok(Some(Permit(Some((self.clone(), name.to_vec())))));
                }
            }
        };
        match tokio::time::timeout_at(deadline.into(), ended.changed()).await {
            Ok(_) => Ok(None),
            Err(_) => Err(Error::timed_out()),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((gate, name)) = &self.0 {
            gate.0.lock().remove(name);
        }
    }
}
