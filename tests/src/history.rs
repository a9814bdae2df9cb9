//! Histories of reads and writes of one value, checked for linearizability by Porcupine.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use porcupine_rs::{CheckResult, Model, Operation};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Read(u64),
    Write(u64),
}

/// Starts at 0.
#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    type State = u64;
    type Op = Op;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(state: &u64, op: &Op) -> (bool, u64) {
        match *op {
            Op::Read(value) => (value == *state, *state),
            Op::Write(value) => (true, value),
        }
    }
}

/// Every write must be of a new value.
pub struct History {
    origin: Instant,
    callers: Mutex<Vec<Vec<Operation<Register>>>>,
}

impl Default for History {
    fn default() -> Self {
        Self { origin: Instant::now(), callers: Mutex::default() }
    }
}

impl History {
    fn record(&self, caller: usize, began: Instant, ended: Option<Instant>, op: Op) {
        let time = |moment: Instant| (moment - self.origin).as_nanos() as i64;
        let mut callers = self.callers.lock();
        let count = callers.len().max(caller + 1);
        callers.resize_with(count, Vec::new);
        let ops = &mut callers[caller];
        // Of one caller's run of equal reads, the first and the last decide for all between them.
        if matches!(&ops[..], [.., first, second] if first.op == op && second.op == op) {
            ops.pop();
        }
        ops.push(Operation {
            client_id: None,
            call_time: time(began),
            return_time: ended.map_or(i64::MAX, time),
            op,
            metadata: None,
        });
    }

    /// Records a read that has just returned.
    pub fn read(&self, caller: usize, began: Instant, value: u64) {
        self.record(caller, began, Some(Instant::now()), Op::Read(value));
    }

    /// Records a write that has just returned, or whose outcome is unknown.
    pub fn write(&self, caller: usize, began: Instant, value: u64, is_acknowledged: bool) {
        self.record(caller, began, is_acknowledged.then(Instant::now), Op::Write(value));
    }

    pub fn is_linearizable(&self) -> bool {
        let mut ops = self.callers.lock().concat();
        let seen: HashSet<u64> = ops
            .iter()
            .filter_map(|op| if let Op::Read(value) = op.op { Some(value) } else { None })
            .collect();
        assert!(seen.len() > 3, "the history is too short to show anything");
        // A write that may not have happened, and that nobody saw, constrains nothing.
        ops.retain(|op| {
            op.return_time != i64::MAX || matches!(op.op, Op::Write(value) if seen.contains(&value))
        });
        let result = porcupine_rs::check_operations_timeout(&ops, Duration::from_secs(120));
        assert!(result != CheckResult::Unknown, "the checker ran out of time");
        result == CheckResult::Ok
    }
}
