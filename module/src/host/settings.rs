//! The `hotsplit.*` settings.

use std::time::Duration;

use super::api::{Number, Text};
use crate::ports::Micros;

static LEASE_MS: Number = Number::new(c"lease-ms", 500, 50..=60_000);
static TIMEOUT_MS: Number = Number::new(c"timeout-ms", 2500, 100..=3_600_000);
static COPY_MEMORY: Number = Number::bytes(c"copy-memory", 64 << 20);
pub static PEER_USER: Text = Text::new(c"peer-user", false);
pub static PEER_PASSWORD: Text = Text::new(c"peer-password", true);

pub static NUMBERS: [&Number; 3] = [&LEASE_MS, &TIMEOUT_MS, &COPY_MEMORY];
pub static TEXTS: [&Text; 2] = [&PEER_USER, &PEER_PASSWORD];

#[inline]
pub fn lease() -> Micros {
    LEASE_MS.get() * 1000
}

/// The deadline of a relayed call. It has a lease on top of the setting, since a round may take that long.
pub fn timeout() -> Duration {
    Duration::from_millis(TIMEOUT_MS.get() + LEASE_MS.get())
}

pub fn copy_memory() -> usize {
    usize::try_from(COPY_MEMORY.get()).unwrap_or(usize::MAX)
}
