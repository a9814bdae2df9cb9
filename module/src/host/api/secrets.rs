//! Keeps the peer password out of `SLOWLOG`.
//!
//! Every server accepts a module's mark on a setting as sensitive, and then drops it. So the filter puts
//! a stand-in into `CONFIG SET` in place of the password, and the setting exchanges it back.
//! A filter slows every command, so this is done only while the log takes commands as quick as that one.

use std::collections::VecDeque;

use super::filter::Filtered;
use super::{Context, Locked};

const SETTING: &str = "hotsplit.peer-password";
const STAND_IN: &str = "(redacted)";
/// A command that is refused never collects its password, and anyone can send one. These bound what that costs.
const MAX_WAITING: usize = 64;
const MAX_PASSWORD_BYTES: usize = 16 << 10;

/// Stand-ins with their passwords, oldest first. In a transaction, they wait until it runs.
static WAITING: Locked<VecDeque<(String, Vec<u8>)>> = Locked::new();

/// The thresholds of the server's logs, and a figure that a `CONFIG SET` stays below, unless the server stalls.
const THRESHOLDS: [(&str, u64); 2] =
    [("slowlog-log-slower-than", 1000), ("commandlog-request-larger-than", 1024)];

pub(super) fn are_at_risk(ctx: &Context) -> bool {
    // A log that is off has -1.
    THRESHOLDS
        .iter()
        .any(|(setting, usual)| ctx.config(setting).parse().is_ok_and(|limit: u64| limit < *usual))
}

#[inline]
pub(super) fn hide(ctx: &Context, command: &mut Filtered) {
    if command.count() >= 4 && command.is(0, "CONFIG") && command.is(1, "SET") {
        hide_in_settings(ctx, command);
    }
}

#[cold]
fn hide_in_settings(ctx: &Context, command: &mut Filtered) {
    for position in 3..command.count() {
        let is_password = position % 2 == 1 && command.is(position - 1, SETTING);
        let password = command
            .with(position, |word| (is_password && word.len() <= MAX_PASSWORD_BYTES).then(|| word.to_vec()));
        let Some(password) = password.flatten() else { continue };
        let stand_in = format!("{STAND_IN}{:016x}", rand::random::<u64>());
        command.replace(position, stand_in.as_bytes());
        let mut waiting = WAITING.borrow(ctx);
        if waiting.len() >= MAX_WAITING {
            waiting.pop_front();
        }
        waiting.push_back((stand_in, password));
    }
}

/// What a value that was set stands for. `None` if it is a stand-in that has been forgotten.
pub(super) fn reveal(ctx: &Context, value: &[u8]) -> Option<Vec<u8>> {
    if !value.starts_with(STAND_IN.as_bytes()) {
        return Some(value.into());
    }
    let mut waiting = WAITING.borrow(ctx);
    let index = waiting.iter().position(|(stand_in, _)| stand_in.as_bytes() == value)?;
    waiting.remove(index).map(|(_, password)| password)
}
