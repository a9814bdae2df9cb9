//! Runs tasks one at a time, jumping from each deadline to the next.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use crate::lease::Micros;

const MAX_TIME: Micros = 120_000_000;

pub type Task<T = ()> = Pin<Box<dyn Future<Output = T>>>;

#[derive(Default)]
pub struct Executor {
    now: Cell<Micros>,
    spawned: Cell<u64>,
    running: Cell<u64>,
    tasks: RefCell<BTreeMap<u64, Task>>,
    timers: RefCell<BTreeSet<(Micros, u64)>>,
}

impl Executor {
    pub fn now(&self) -> Micros {
        self.now.get()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let id = self.spawned.replace(self.spawned.get() + 1);
        self.tasks.borrow_mut().insert(id, Box::pin(task));
        self.timers.borrow_mut().insert((self.now(), id));
    }

    /// The only thing that a task can wait for. So no waker is needed, while joins stay small.
    pub async fn sleep(&self, span: Micros) {
        let until = self.now() + span.max(1);
        self.timers.borrow_mut().insert((until, self.running.get()));
        std::future::poll_fn(|_| if self.now() < until { Poll::Pending } else { Poll::Ready(()) }).await;
    }

    /// Returns when every task has ended.
    pub fn run(&self) {
        loop {
            let Some((at, id)) = self.timers.borrow_mut().pop_first() else { break };
            let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { continue };
            assert!(at < MAX_TIME, "a call never ends");
            self.now.set(at);
            self.running.set(id);
            if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                self.tasks.borrow_mut().insert(id, task);
            }
        }
        assert!(self.tasks.borrow().is_empty(), "a task waits for nothing");
    }
}
