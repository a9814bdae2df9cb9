//! What can be done to one member.

use serde::{Deserialize, Serialize};

use super::KIND;
use crate::split::ItemOp;
use crate::wire::{Class, Delay, Effect, Resend};
use crate::{Error, ErrorExt, Result};

/// The options of `ZADD` that bear on one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddFlags {
    pub nx: bool,
    pub xx: bool,
    pub gt: bool,
    pub lt: bool,
    pub incr: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddMember {
    pub score: f64,
    pub flags: AddFlags,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Added {
    pub new: bool,
    pub changed: bool,
    /// `None` if an option kept the member as it was.
    pub score: Option<f64>,
}

impl ItemOp for AddMember {
    const NAME: &'static str = "board.add";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.zadd";
    const EFFECT: Effect = Effect(Class::Write, Resend::Never, Delay::Short);
    type Reply = Added;

    fn if_missing() -> Result<Added> {
        Ok(Added::default())
    }

    fn creates(&self) -> bool {
        !self.flags.xx
    }
}

/// Adds to a member's score, and replies with the sum.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddToScore(pub f64);

impl ItemOp for AddToScore {
    const NAME: &'static str = "board.incr";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.zincrby";
    const EFFECT: Effect = Effect(Class::Write, Resend::Never, Delay::Short);
    type Reply = f64;

    fn if_missing() -> Result<f64> {
        Err(Error::bug())
    }

    fn creates(&self) -> bool {
        true
    }
}

/// The reply says whether the member was there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoveMember;

impl ItemOp for RemoveMember {
    const NAME: &'static str = "board.remove";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.zrem";
    const EFFECT: Effect = Effect(Class::Settle, Resend::Never, Delay::Short);
    type Reply = bool;

    fn if_missing() -> Result<bool> {
        Ok(false)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadScore;

impl ItemOp for ReadScore {
    const NAME: &'static str = "board.score";
    const KIND: &'static str = KIND;
    const COMMAND: &'static str = "hotsplit.zscore";
    const EFFECT: Effect = Effect::READ;
    type Reply = Option<f64>;

    fn if_missing() -> Result<Option<f64>> {
        Ok(None)
    }
}
