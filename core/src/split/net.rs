//! The two traits that the logic of split keys rests on: the network, and the kind of key.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::attempt::Attempt;
use crate::gate::Permit;
use crate::manifest::Manifest;
use crate::placement::row_of_member;
use crate::topology::Topology;
use crate::wire::{Addressee, Find, Found, Frame, Message, Request};
use crate::{Error, ErrorExt, Result};

/// The world, for one call. The real network, a standalone server's own keyspace and the simulation
/// each provide it.
pub trait Net: Send + Sync {
    /// Sends a message to the node that holds `name`. `None` means "not yet": a round is open, or a copy
    /// is on its way, and nothing happened.
    fn send<'a>(&'a self, name: &'a [u8], message: &'a Message) -> BoxFuture<'a, Result<Option<Frame>>>;

    /// Waits about this long. Fails once the call's deadline has passed.
    fn pause(&self, duration: Duration) -> BoxFuture<'_, Result<()>>;

    /// Lets one caller at a time through, for each name. The others wait for it and get `None`.
    fn alone<'a>(&'a self, name: &'a [u8]) -> BoxFuture<'a, Result<Option<Permit>>>;

    /// Restarts the deadline, for a long job that is getting on.
    fn progressed(&self);

    /// The time since some fixed moment.
    fn clock(&self) -> Duration;

    fn topology(&self) -> Arc<Topology>;

    fn random(&self) -> u64;

    /// Whether it may take the steps that only nodes may take.
    fn is_node(&self) -> bool;

    /// Whether a caller's write was sent again after its reply was lost. From then on, a failure no
    /// longer means that nothing happened.
    fn has_resent_write(&self) -> bool;

    /// Every kind of key that this program knows.
    fn kinds(&self) -> &'static [&'static dyn Kind];
}

impl dyn Net + '_ {
    /// Waits before the given attempt: not at all for the first few, as rounds are that short.
    pub async fn back_off(&self, attempt: u32) -> Result<()> {
        self.pause(Duration::from_millis((attempt / 3).min(10).into())).await
    }

    /// Sends a message until the answer is other than "not yet".
    pub(super) async fn insist(&self, name: &[u8], message: &Message) -> Result<Frame> {
        let mut attempt = 0;
        loop {
            if let Some(frame) = self.send(name, message).await? {
                return Ok(frame);
            }
            self.back_off(attempt).await?;
            attempt += 1;
        }
    }

    async fn request<R: Request>(&self, name: &[u8], to: Addressee, request: &R) -> Result<R::Reply> {
        let frame = self.insist(name, &Message::new(&to, request)).await?;
        frame.decode::<R>().map_err(|error| error.after_write_if(request.effect().is_write()))
    }

    /// Asks the home of `key`.
    pub async fn ask<R: Request>(&self, key: &[u8], request: &R) -> Result<R::Reply> {
        self.request(key, Addressee::Home, request).await
    }

    /// Has the node that holds `name` make a whole call.
    pub async fn delegate<C: Request>(
        &self,
        name: &[u8],
        call: &C,
        max_age_ms: Option<u64>,
    ) -> Result<C::Reply> {
        self.request(name, Addressee::Node { max_age_ms }, call).await
    }

    pub async fn find(&self, key: &[u8]) -> Result<Found> {
        self.ask(key, &Find).await
    }
}

/// Where one kind of split key differs from the others, in the logic that they share.
pub trait Kind: Sync {
    /// As manifests and `HOTSPLIT.INFO` give it.
    fn name(&self) -> &'static str;

    /// The commands to suggest to a caller who used those of another kind.
    fn commands(&self) -> &'static str;

    /// Why `HOTSPLIT.MERGE` cannot turn it into a plain key, if it cannot.
    fn why_no_plain_form(&self) -> Option<&'static str> {
        None
    }

    /// The row of a plan that serves an id.
    fn row_of(&self, id: &[u8], rows: usize) -> usize {
        row_of_member(id, rows)
    }

    /// The reply to `HOTSPLIT.COUNT`. `None` if the command does not apply.
    fn count<'a>(
        &self,
        _: &'a dyn Net,
        _key: &'a [u8],
        _: Arc<Manifest>,
    ) -> Option<BoxFuture<'a, Attempt<i64>>> {
        None
    }

    /// The last step of a move, once all names have arrived.
    fn end_move<'a>(&self, _: &'a dyn Net, _key: &'a [u8], _: Arc<Manifest>) -> BoxFuture<'a, Attempt<()>> {
        Box::pin(async { Ok(()) })
    }
}

pub fn kind_named(kinds: &[&'static dyn Kind], name: &str) -> Result<&'static dyn Kind> {
    let unknown = || Error::invalid("the key is of a kind that a newer hotsplit has added: upgrade this one");
    kinds.iter().copied().find(|kind| kind.name() == name).ok_or_else(unknown)
}

/// The error for a command that does not apply to a split key of this kind.
pub fn wrong_type(kinds: &[&'static dyn Kind], name: &str) -> Error {
    match kind_named(kinds, name) {
        Ok(kind) => {
            Error::WrongType(format!("the key is a split {name}: use {}, or HOTSPLIT.DEL", kind.commands()))
        }
        Err(unknown) => unknown,
    }
}

/// The error for a split key's command on an ordinary key of this Redis type.
pub fn not_split(redis_type: &str) -> Error {
    let hint = match redis_type {
        "string" => "; HOTSPLIT.SPLIT turns an integer into a counter",
        "zset" => "; HOTSPLIT.SPLIT turns it into a leaderboard",
        _ => "",
    };
    Error::WrongType(format!("the key is a plain {redis_type}, not a split key{hint}"))
}
