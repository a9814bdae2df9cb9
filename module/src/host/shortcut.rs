//! How the relay reaches its own node without a connection.
//!
//! The main thread runs `HOTSPLIT.PEER` as an inner command, so Redis still checks the slot, the memory limit and
//! the replicas, and a handler still writes only the key that it declared. The reply goes back over a channel.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hotsplit_core::topology::Node;
use hotsplit_core::transport::{Failure, Shortcut};
use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, ErrorExt};
use tokio::sync::oneshot;

use super::api::{Context, Locked, between_commands, on_main_thread};
use crate::ports::Waiter;

/// The relay's call whose command is about to reach its handler.
static ARRIVING: Locked<Option<OwnRelay>> = Locked::new();
static ROLE_CHANGES: AtomicU64 = AtomicU64::new(0);

/// This node's relay, as the caller of a command.
pub struct OwnRelay {
    reply: oneshot::Sender<Result<Reply, Failure>>,
    role_changes: u64,
    has_aof: bool,
}

impl OwnRelay {
    /// For the handler of a peer command: the relay, if that is its caller.
    #[inline]
    pub fn take(context: &Context) -> Option<Self> {
        ARRIVING.borrow(context).take()
    }

    /// A connection gets its reply only after the AOF is written. The relay must wait for that too, or a crash
    /// could undo a step that another node has already built on. The event loop writes the AOF before it runs a task.
    pub fn answer(self, reply: Reply) {
        if self.has_aof { on_main_thread(|_| self.send(reply)) } else { self.send(reply) }
    }

    fn send(self, reply: Reply) {
        // Redis cuts off blocked callers when a primary steps down, since their writes may be lost.
        let is_cut_off = ROLE_CHANGES.load(SeqCst) != self.role_changes;
        let lost = || Failure::NoReply("this node changed its role while the write was waiting".into());
        let _ = self.reply.send(if is_cut_off { Err(lost()) } else { Ok(reply) });
    }
}

impl Waiter for OwnRelay {
    fn reply(self: Box<Self>, reply: Reply) {
        self.answer(reply);
    }
}

pub fn role_changed() {
    ROLE_CHANGES.fetch_add(1, SeqCst);
}

/// The way to the node with this id.
pub struct ToOwnNode(pub String);

impl Shortcut for ToOwnNode {
    fn leads_to(&self, node: &Node) -> bool {
        node.id == self.0
    }

    fn run(&self, command: redis::Cmd) -> BoxFuture<'static, Result<Reply, Failure>> {
        let (reply, answer) = oneshot::channel();
        between_commands(move |context| run(context, &command, reply));
        answer.map(|answer| answer.unwrap_or_else(|_| Ok(Error::bug().into()))).boxed()
    }
}

fn run(context: &Context, command: &redis::Cmd, reply: oneshot::Sender<Result<Reply, Failure>>) {
    // An inner command would ignore a pause, and would be refused where a connection's would evict.
    if reply.is_closed() || context.is_paused() || !context.flags().is_primary_with_room() {
        return drop(reply.send(Err(Failure::NotSent(String::new()))));
    }
    let words: Vec<_> = command
        .args_iter()
        .filter_map(|word| if let redis::Arg::Simple(word) = word { Some(word) } else { None })
        .collect();
    *ARRIVING.borrow(context) =
        Some(OwnRelay { reply, role_changes: ROLE_CHANGES.load(SeqCst), has_aof: context.flags().has_aof() });
    context.run_as_client(&words);
    // If it is still there, Redis has refused the command before its handler.
    if let Some(relay) = OwnRelay::take(context) {
        let _ = relay.reply.send(Err(Failure::NotSent(String::new())));
    }
}
