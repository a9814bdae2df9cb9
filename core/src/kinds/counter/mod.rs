//! A counter: any part takes an increment, and the total is the sum of all parts.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::manifest::Manifest;
use crate::placement::row_of_id;
use crate::split::{Attempt, Call, Creation, Kind, Net, OnParts, Session, Sharing, narrow_total};
use crate::wire::{part_op, request};
use crate::{Error, ErrorExt, Result};

pub const KIND: &str = "counter";
/// Larger increments go alone, so that no sum of joined ones overflows.
const MAX_JOINED_INCREMENT: u64 = 1 << 32;

pub struct CounterKind;

impl Kind for CounterKind {
    fn name(&self) -> &'static str {
        KIND
    }

    fn commands(&self) -> &'static str {
        "HOTSPLIT.INCRBY and HOTSPLIT.COUNT"
    }

    fn row_of(&self, id: &[u8], rows: usize) -> usize {
        row_of_id(id, rows)
    }

    fn count<'a>(
        &self,
        net: &'a dyn Net,
        key: &'a [u8],
        manifest: Arc<Manifest>,
    ) -> Option<BoxFuture<'a, Attempt<i64>>> {
        Some(Box::pin(async {
            let shares = Session::new(net, key, manifest).gather(|_| ReadShare).await?;
            Ok(narrow_total(shares.into_iter().fold(0, i128::saturating_add))?)
        }))
    }
}

/// A part's share after an increment. No part knows the total, so each stays within an equal share of the
/// 64-bit range.
pub fn add_within_share(value: i128, by: i64, parts: usize) -> Result<i128> {
    let new = value.saturating_add(by.into());
    let scaled = new.saturating_mul(parts as i128);
    if (by > 0 && scaled > i64::MAX.into()) || (by < 0 && scaled < i64::MIN.into()) {
        let share = i64::MAX / parts as i64;
        return Err(Error::invalid(format_args!(
            "increment or decrement would overflow: each part holds at most {share}"
        )));
    }
    Ok(new)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadShare;
request!(ReadShare, "counter.share", i128, Effect::READ);
part_op!(ReadShare, Some(KIND), Caller("hotsplit.info"));

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddToShare(pub i64);
request!(AddToShare, "counter.add", (), Effect(Class::Write, Resend::Never, Delay::Short));
part_op!(AddToShare, Some(KIND), Caller("hotsplit.incrby"));

/// `HOTSPLIT.INCRBY`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Increment {
    pub creation: Creation,
    pub by: AddToShare,
}
request!(Increment, "counter.add", (), Effect(Class::Write, Resend::Never, Delay::Replicas));

impl Call for Increment {
    fn command(&self) -> &'static str {
        "hotsplit.incrby"
    }

    fn kind(&self) -> Option<&str> {
        Some(KIND)
    }

    fn creation(&self) -> Creation {
        self.creation
    }

    fn creates(&self, parts: usize) -> Result<bool> {
        add_within_share(0, self.by.0, parts).map(|_| true)
    }

    fn sharing(&self) -> Sharing<'_> {
        if self.by.0.unsigned_abs() > MAX_JOINED_INCREMENT { Sharing::Alone } else { Sharing::Joined }
    }

    fn join(calls: &[Self]) -> Self {
        Self { creation: calls[0].creation, by: AddToShare(calls.iter().map(|call| call.by.0).sum()) }
    }
}

impl OnParts for Increment {
    fn if_missing(&self) -> Result<()> {
        Err(Error::bug())
    }

    async fn attempt(&self, session: &Session<'_>) -> Attempt<()> {
        session.ask(session.any_part(), self.by.clone()).await
    }
}
