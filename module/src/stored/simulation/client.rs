//! The calls that the workloads share.

use std::rc::Rc;
use std::sync::Arc;

use hotsplit::manifest::{Kind, Manifest};
use hotsplit::split::{self, lifecycle};
use hotsplit::wire::{Answer, Call, Creation, Item, ItemOp, Outcome, Write};
use hotsplit::{Error, Result, values};

use super::cluster::{KEY, MAX_SHARDS};
use super::net::{Caller, Faults, World};
use crate::stored::part::OpenPart;

/// Refusals that a caller can earn by racing with others.
const FAIR_REFUSALS: [&str; 2] = ["no such", "the key exists"];

/// A caller over many calls. An application keeps its manifest between them, and a relay does not.
#[derive(Clone)]
pub struct Client {
    pub world: Rc<World>,
    is_node: bool,
    known: Option<Arc<Manifest>>,
    /// The step of the next call at which its caller crashes.
    pub crash_at: Option<u64>,
}

fn check(error: &Error) {
    let is_fair = match error {
        Error::Invalid(cause) => FAIR_REFUSALS.iter().any(|fair| cause.starts_with(fair)),
        error => matches!(error, Error::TryAgain(_) | Error::Unknown(_) | Error::WrongType(_)),
    };
    assert!(is_fair && !error.to_string().contains("PARTLOST"), "{error}");
}

impl Client {
    pub fn new(world: &Rc<World>, is_node: bool) -> Self {
        Self { world: world.clone(), is_node, known: None, crash_at: None }
    }

    /// Runs `script`, and then all that it leaves under way.
    pub fn run(&self, script: impl AsyncFnOnce(Self) + 'static) {
        self.spawn(script);
        self.world.executor.run();
    }

    pub fn spawn(&self, script: impl AsyncFnOnce(Self) + 'static) {
        let client = self.clone();
        self.world.executor.spawn(async move { script(client).await });
    }

    async fn attempt<T>(&mut self, call: impl AsyncFnOnce(&Caller) -> Result<T>) -> Result<T> {
        let mut caller = self.world.caller(self.is_node);
        caller.crash_at = self.crash_at.take().or(caller.crash_at);
        let outcome = caller.unless_crashed(call(&caller)).await;
        self.world.has_crashed.set(self.world.has_crashed.get() || outcome.is_none());
        outcome.unwrap_or(Err(Error::Unknown("the caller crashed".into()))).inspect_err(check)
    }

    pub async fn call(&mut self, call: Call) -> Result<Answer> {
        let mut known = self.known.take().filter(|_| !self.is_node);
        let answer = self.attempt(async |net| split::run(net, KEY, &mut known, &call, None).await).await;
        self.known = known;
        answer
    }

    pub async fn item(&mut self, name: &str, op: ItemOp) -> Result<Outcome> {
        let (items, creation) = (vec![Item { name: name.to_owned().into(), op }], self.creation());
        let Answer::Outcomes(mut outcomes) = self.call(Call::Items { items, creation }).await? else {
            panic!("an item has no outcome")
        };
        match outcomes.remove(0) {
            Outcome::Failed(error) => Err(error).inspect_err(check),
            outcome => Ok(outcome),
        }
    }

    pub fn creation(&self) -> Creation {
        Creation { ttl_s: None, parts: Some(1 + self.world.below(MAX_SHARDS as u64) as usize) }
    }

    /// Splits up, down, or on to other shards.
    pub async fn split(&mut self) -> Result<Answer> {
        if self.world.chance(0.4) {
            self.world.cluster().reshard();
        }
        self.call(Call::Split(self.creation().parts)).await
    }

    pub async fn delete(&mut self) -> Result<()> {
        self.attempt(async |net| values::write(net, KEY, Write::Del, false).await.map(drop)).await
    }

    /// Ends the faults, and finishes any change as home would.
    pub async fn heal(&mut self) {
        self.world.faults.set(Faults::default());
        self.attempt(async |net| lifecycle::tend(net, KEY).await).await.unwrap();
        assert!(self.world.cluster().manifest.as_ref().is_none_or(|manifest| !manifest.has_work()));
    }

    /// For a key that was deleted or merged. A creation that comes late can leave a part behind, but
    /// only one that no manifest ever named, and that so never held anything.
    pub fn check_no_part_is_left(&self) {
        let cluster = &mut *self.world.cluster();
        assert_eq!(cluster.manifest, None);
        for kind in [Kind::Counter, Kind::Stock, Kind::Leaderboard] {
            let all = Manifest { epoch: u64::MAX, ..Manifest::new(kind, 0, cluster.listed.clone()) };
            for (&slot, keys) in &mut cluster.slots {
                let is_left = OpenPart::open(&mut keys.primary.part, &all, slot).unwrap().is_ok();
                assert!(!is_left, "the part in slot {slot} is left behind");
            }
        }
    }
}
