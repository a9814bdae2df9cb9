//! The Redis commands that carry peer messages.

use crate::placement::{slot, sub_key};
use crate::wire::{self, Class, Message};

/// The least that `proto-max-bulk-len` can be.
const MAX_WORD_BYTES: usize = 1 << 20;

/// `HOTSPLIT.PEER <subcommand>`.
pub fn peer_command(subcommand: &str) -> redis::Cmd {
    let mut command = redis::Cmd::with_capacity(5, 128);
    command.arg("HOTSPLIT.PEER").arg(subcommand);
    command
}

/// The command that carries `message` to `name`.
pub fn keyed_command(name: &[u8], message: &Message) -> redis::Cmd {
    let class = message.effect.0;
    let mut command = peer_command(match class {
        Class::Read => "READ",
        Class::Write => "WRITE",
        Class::Settle => "SETTLE",
        Class::Convert => "CONVERT",
    });
    command.arg(name);
    if class == Class::Convert {
        command.arg(sub_key(name, slot(name)));
    }
    with_words(command, &message.bytes)
}

/// Ends a command that names no key with `message`.
pub fn peer_message(command: redis::Cmd, message: &impl serde::Serialize) -> redis::Cmd {
    with_words(command, &wire::encode(message))
}

/// A message holds all of its caller's words, so as one word it could pass a limit that none of them does.
fn with_words(mut command: redis::Cmd, message: &[u8]) -> redis::Cmd {
    message.chunks(MAX_WORD_BYTES).for_each(|word| _ = command.arg(word));
    command
}
