//! Increments of a counter or of a leaderboard's members, and the model that reads must fit.
//!
//! A name's nth increment adds 4 to the nth, so each digit of a value says how often one was applied.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use hotsplit::manifest::Kind;
use hotsplit::placement::slot;
use hotsplit::wire::{AddFlags, Answer, Call, ItemOp, Outcome, Row, Slice, Span};
use hotsplit::{Error, Result};

use super::client::Client;
use super::cluster::KEY;
use super::net::World;
use crate::lease::Micros;
use crate::stored::{Shape, Store, parse};

const MEMBERS: u64 = 16;
/// More would not fit in a score.
const MAX_INCREMENTS: usize = 26;
const NEVER: Micros = Micros::MAX;

#[derive(Clone, Copy, Debug)]
struct Write {
    began: Micros,
    acknowledged: Micros,
    is_refused: bool,
}

impl Write {
    fn begin(world: &World) -> Self {
        Self { began: world.executor.now(), acknowledged: NEVER, is_refused: false }
    }

    fn end<T>(&mut self, world: &World, outcome: Result<T>) {
        match outcome {
            Ok(_) => self.acknowledged = world.executor.now(),
            Err(error) => self.is_refused = !matches!(error, Error::Unknown(_)),
        }
    }
}

type Values = BTreeMap<String, i64>;

#[derive(Clone)]
pub struct Tally {
    pub kind: Kind,
    /// A counter has one name, which is empty.
    increments: Rc<RefCell<BTreeMap<String, Vec<Write>>>>,
    deletes: Rc<RefCell<Vec<Write>>>,
}

fn values(rows: &[Row]) -> Values {
    assert!(rows.is_sorted_by(|low, high| low.order(high).is_le()), "rows are out of order");
    let named = rows.iter().map(|row| (String::from_utf8_lossy(&row.member).into(), row.score as i64));
    let values: Values = named.collect();
    assert_eq!(values.len(), rows.len(), "a member shows twice");
    values
}

impl Tally {
    pub fn new(kind: Kind) -> Self {
        Self { kind, increments: Rc::default(), deletes: Rc::default() }
    }

    fn any_name(&self, world: &World) -> String {
        if self.kind == Kind::Counter { String::new() } else { world.below(MEMBERS).to_string() }
    }

    /// With `is_plain`, as Redis's own command does it.
    pub async fn increment(&self, client: &mut Client, is_plain: bool) {
        let (world, name) = (client.world.clone(), self.any_name(&client.world));
        let digit = self.increments.borrow().get(&name).map_or(0, Vec::len);
        if digit == MAX_INCREMENTS {
            return;
        }
        self.increments.borrow_mut().entry(name.clone()).or_default().push(Write::begin(&world));
        let (by, flags) = (1 << (2 * digit), AddFlags { incr: true, ..AddFlags::default() });
        let outcome = match self.kind {
            _ if is_plain => self.increment_plainly(&world, &name, by),
            Kind::Counter => client.call(Call::Incr { by, creation: client.creation() }).await.map(drop),
            _ => client.item(&name, ItemOp::Add { score: by as f64, flags }).await.map(drop),
        };
        self.increments.borrow_mut().get_mut(&name).unwrap()[digit].end(&world, outcome);
    }

    fn increment_plainly(&self, world: &World, name: &str, by: i64) -> Result<()> {
        let sum = self.read_plainly(world)?.get(name).unwrap_or(&0) + by;
        let mut cluster = world.cluster();
        match self.kind {
            Kind::Counter => cluster.key().set_text(sum.to_string().as_bytes()),
            _ => cluster.key().set_score(name.as_bytes(), Some(sum as f64)),
        }
        cluster.replicate_now(slot(KEY));
        Ok(())
    }

    fn read_plainly(&self, world: &World) -> Result<Values> {
        let mut cluster = world.cluster();
        match cluster.key().shape() {
            Shape::Hash => Err(self.kind.wrong_type()),
            Shape::String => Ok([(String::new(), parse(cluster.key().text()).unwrap())].into()),
            _ => Ok(values(&cluster.key().rows(0, u64::MAX)?)),
        }
    }

    pub async fn delete(&self, client: &mut Client) {
        let index = self.deletes.borrow().len();
        self.deletes.borrow_mut().push(Write::begin(&client.world));
        let outcome = client.delete().await;
        self.deletes.borrow_mut()[index].end(&client.world, outcome);
    }

    /// Reads the whole key, split or plain, and checks what it shows.
    pub async fn read(&self, client: &mut Client) -> Result<()> {
        let (world, everyone) = (client.world.clone(), Call::Range(Span::all(false), Slice::Ranks(0, -1)));
        let began = world.executor.now();
        let seen = match client.call(if self.kind == Kind::Counter { Call::Count } else { everyone }).await {
            Ok(Answer::Number(total)) => total.map(|total| (String::new(), total)).into_iter().collect(),
            Ok(Answer::Rows(Some((0, rows)))) => values(&rows),
            Ok(answer) => panic!("{answer:?}"),
            Err(Error::WrongType(_)) => self.read_plainly(&world)?,
            Err(error) => return Err(error),
        };
        assert!(seen.keys().all(|name| self.increments.borrow().contains_key(name)), "{seen:?}");
        for name in self.increments.borrow().keys() {
            self.check(name, seen.get(name).copied().unwrap_or(0), began);
        }
        Ok(())
    }

    /// Reads one member of a leaderboard, or else the whole key.
    pub async fn read_some(&self, client: &mut Client) {
        let (name, began) = (self.any_name(&client.world), client.world.executor.now());
        if self.kind == Kind::Counter || client.world.chance(0.6) {
            _ = self.read(client).await;
        } else if let Ok(Outcome::Score(score)) = client.item(&name, ItemOp::Score).await {
            self.check(&name, score.unwrap_or(0.0) as i64, began);
        }
    }

    /// For a read that has just returned.
    fn check(&self, name: &str, mut value: i64, began: Micros) {
        let (increments, deletes) = (self.increments.borrow(), self.deletes.borrow());
        for write in increments.get(name).into_iter().flatten() {
            let mut deletes = deletes.iter().filter(|delete| !delete.is_refused);
            let may_be_deleted = deletes.clone().any(|delete| write.began <= delete.acknowledged);
            let is_deleted =
                deletes.any(|delete| write.acknowledged < delete.began && delete.acknowledged < began);
            let least = i64::from(write.acknowledged < began && !may_be_deleted);
            let most = i64::from(!write.is_refused && !is_deleted);
            assert!(
                (least..=most).contains(&(value & 3)),
                "{write:?} to {name:?} counts {} times",
                value & 3
            );
            value >>= 2;
        }
        assert_eq!(value, 0, "{name:?} has more than was added to it");
    }
}
