//! The relay's two threads. Each starts with its first job.

use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use hotsplit_core::{Error, Result};
use tokio::runtime::Handle;

use crate::ports::{Executor, Urgency};

impl Executor for Handle {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        Handle::spawn(self, task);
    }
}

fn start(name: &str) -> std::io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// After a failure, the next call tries again.
pub fn executor(urgency: Urgency) -> Result<&'static dyn Executor> {
    static THREADS: [OnceLock<Handle>; 2] = [const { OnceLock::new() }; 2];
    let (thread, name) = match urgency {
        Urgency::Revocation => (&THREADS[0], "hotsplit-revoke"),
        Urgency::Ordinary => (&THREADS[1], "hotsplit-relay"),
    };
    if let Some(handle) = thread.get() {
        return Ok(handle);
    }
    let handle = start(name)
        .map_err(|error| Error::TryAgain(format!("the hotsplit relay's thread cannot start: {error}")))?;
    Ok(thread.get_or_init(|| handle))
}
