//! What callers saw, and whether one key with an expiry could have shown it.

use porcupine_rs::{Model, Operation};

use crate::lease::Micros;

/// Every write is of a new value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub id: u64,
    /// In true time.
    pub expires_at: Option<Micros>,
}

impl Value {
    pub fn is_expired(&self, now: Micros) -> bool {
        self.expires_at.is_some_and(|at| at <= now)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Read(Option<Value>),
    Write(Option<Value>),
}

#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    type State = Option<Value>;
    /// With the time of its reply.
    type Op = (Op, Micros);
    type Metadata = ();

    fn init() -> Self::State {
        None
    }

    fn step(state: &Self::State, &(op, ended): &Self::Op) -> (bool, Self::State) {
        match op {
            Op::Read(None) => (state.is_none_or(|value| value.is_expired(ended)), None),
            Op::Read(value) => (value == *state, value),
            Op::Write(value) => (true, value),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Violation {
    NotLinearizable,
    OutlivedExpiry,
    Unanswered,
}

#[derive(Default)]
pub struct History(Vec<Operation<Register>>);

impl History {
    pub fn record(&mut self, began: Micros, ended: Micros, op: Op) {
        let (call_time, return_time) = (began as i64, ended as i64);
        self.0.push(Operation { client_id: None, call_time, return_time, op: (op, ended), metadata: None });
    }

    pub fn check(&self) -> Result<(), Violation> {
        let is_late = |call: &Operation<Register>| matches!(call.op.0, Op::Read(Some(value)) if value.is_expired(call.call_time as Micros));
        if self.0.iter().any(is_late) {
            return Err(Violation::OutlivedExpiry);
        }
        porcupine_rs::check_operations(&self.0).then_some(()).ok_or(Violation::NotLinearizable)
    }
}
