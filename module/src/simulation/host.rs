//! The stand-in for Redis, as one command, event or timer sees it.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hotsplit_core::wire::Reply;
use hotsplit_core::{Error, ErrorExt, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::chart::SERVERS;
use super::memory::{Memory, SimKey};
use super::network::SimNetwork;
use super::server::SimServer;
use super::world::{LEASE, TIMEOUT, below, chance, now, trace, unix_ms, world};
use crate::commands::Service;
use crate::engine::events;
use crate::ports::*;
use crate::stored::parse;

/// The way back to a caller. It is empty once the caller has been answered or cut off.
pub type ReturnPath = Arc<Mutex<Option<oneshot::Sender<Reply>>>>;

fn answer(caller: &ReturnPath, reply: Reply) {
    _ = caller.lock().take().map(|caller| caller.send(reply));
}

struct SimWaiter(ReturnPath);

impl Waiter for SimWaiter {
    fn reply(self: Box<Self>, reply: Reply) {
        answer(&self.0, reply);
    }
}

impl Drop for SimWaiter {
    fn drop(&mut self) {
        answer(&self.0, Error::bug().into());
    }
}

pub struct SimHost {
    pub server: Rc<SimServer>,
    pub service: Rc<Service>,
    pub caller: ReturnPath,
    pub may_write: bool,
}

impl SimHost {
    pub fn notify(&self, event: &str, key: &[u8]) {
        events::key_changed(&self.service.ctx(self), event.as_bytes(), key);
    }

    /// A key that has expired reads as missing. Only a primary that may write deletes it.
    pub fn look_up(&self, name: &[u8], may_expire: bool) -> Rc<Memory> {
        let value = self.server.keys.borrow().get(name).cloned().unwrap_or_default();
        if value.expires_at.is_none_or(|at| at >= unix_ms()) {
            return value;
        }
        if may_expire && !self.server.is_replica() && !self.is_paused() {
            self.put(name, Memory::default());
            self.notify("expired", name);
        }
        Rc::default()
    }

    pub fn put(&self, name: &[u8], value: Memory) {
        assert!(!self.server.is_replica() && !self.is_paused(), "a server that must not write has written");
        let mut keys = self.server.keys.borrow_mut();
        keys.insert(name.into(), value.into());
        keys.retain(|_, value| value.shape() != Shape::Missing);
        self.server.is_dirty.set(true);
    }
}

impl Executor for SimHost {
    /// After a crash the task runs on, but its network, its reporter and its callers are gone.
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}

#[rustfmt::skip]
impl Host for SimHost {
    fn now(&self) -> Micros { (now() as f64 * self.server.clock_rate) as Micros + self.server.clock_origin }
    fn unix_ms(&self) -> i64 { unix_ms() }
    fn random(&self) -> u64 { below(u64::MAX) }
    fn is_paused(&self) -> bool { self.server.is_paused.get() }
    fn warn(&self, line: &str) { trace(|| format!("{} warns: {line}", self.server.id)) }
    fn db(&self) -> usize { 0 }
    fn select(&self, _: usize) {}
    fn read(&self, _: &[&[u8]], _: bool) -> Reply { Error::invalid("unknown command").into() }
    fn key_positions(&self, _: &[&[u8]]) -> Option<Vec<usize>> { Some(vec![1]) }
    fn signal_change(&self, _: &[u8]) {}
    fn replicate_mark(&self) {}
    fn parse_score(&self, text: &[u8]) -> Option<f64> { parse(text) }
    fn parse_bound(&self, text: &[u8]) -> Option<f64> { parse(text) }
    fn reply(&self, reply: &Reply) { answer(&self.caller, reply.clone()) }
    fn reply_bulk(&self, bytes: &[u8]) { self.reply(&Reply::Bulk(bytes.to_vec().into())) }
    fn render(&self, _: &Reply, _: bool) -> Option<Box<dyn Any>> { None }
    fn reply_rendered(&self, _: &dyn Any) { unreachable!() }
    fn close_client_named(&self, _: u64, _: &[u8]) {}
    fn standing(&self) -> Standing { Standing::Default }
    fn has_acl_categories(&self) -> bool { true }
    fn phrase(&self, _: &[&[u8]]) -> Box<dyn Any> { Box::new(()) }
    fn may_run(&self, _: &mut dyn Any, _: Option<&[u8]>, _: usize) -> Option<bool> { Some(true) }
    fn node_id(&self) -> Option<String> { Some(self.server.id.to_string()) }
    fn identity(&self) -> Identity { Identity::new() }

    fn open<'a>(&'a self, name: &[u8], access: Access) -> Box<dyn Store + 'a> {
        Box::new(SimKey::new(self, name, access))
    }

    fn waiting(&self) -> usize {
        self.server.blocked.borrow().iter().filter(|path| path.lock().is_some()).count()
    }

    fn settings(&self) -> Settings {
        Settings { lease: LEASE, timeout: Duration::from_micros(TIMEOUT), copy_memory: 1 << 20 }
    }

    fn flags(&self) -> Flags {
        let (is_replica, is_loading) = (self.server.is_replica(), self.server.is_loading.get());
        Flags { is_cluster: true, is_replica, is_loading, is_resp3: false, can_block: true }
    }

    /// Redis's own commands, as far as the scenarios use them.
    fn write(&self, words: &[&[u8]], _: bool) -> Reply {
        let (mut key, number) = (self.open(words[1], Access::Write), |word| parse::<i64>(word).unwrap());
        let (event, reply) = match (words[0], &words[2..], key.shape()) {
            (b"SET", [text, expiry @ ..], _) => {
                key.delete();
                key.set_text(text);
                key.set_expires_at(if let [b"PXAT", at] = expiry { Some(number(at)) } else { None });
                self.notify("set", words[1]);
                (key.expires_at().map(|_| "expire"), Reply::word("OK"))
            }
            (b"DEL" | b"EXPIRE" | b"PERSIST", _, Shape::Missing) => (None, Reply::Integer(0)),
            (b"DEL", [], _) => {
                key.delete();
                (Some("del"), Reply::Integer(1))
            }
            (b"EXPIRE" | b"PERSIST", seconds, _) => {
                key.set_expires_at(seconds.first().map(|seconds| unix_ms() + 1000 * number(seconds)));
                (Some(if seconds.is_empty() { "persist" } else { "expire" }), Reply::Integer(1))
            }
            (b"INCRBY", [by], Shape::Missing | Shape::String) => {
                let sum = key.get().unwrap().map_or(0, |text| parse(&text).unwrap()) + number(by);
                key.set_text(sum.to_string().as_bytes());
                (Some("incrby"), Reply::Integer(sum))
            }
            (b"ZINCRBY", [by, member], Shape::Missing | Shape::SortedSet) => {
                let sum = key.score(member).unwrap_or(0.0) + number(by) as f64;
                key.set_score(member, Some(sum));
                (Some("zincr"), Reply::Double(sum))
            }
            _ => (None, Error::WrongType("the key holds the wrong kind of value".into()).into()),
        };
        event.inspect(|event| self.notify(event, words[1]));
        reply
    }

    fn block(&self, _: Option<Box<dyn FnOnce()>>) -> Box<dyn Waiter> {
        self.server.blocked.borrow_mut().retain(|path| path.lock().is_some());
        self.server.blocked.borrow_mut().push(self.caller.clone());
        Box::new(SimWaiter(self.caller.clone()))
    }

    fn read_view(&self) -> View {
        let (chart, id) = (self.server.chart.borrow(), self.server.id);
        self.server.knows_of_replica.set(!self.server.is_replica() && chart.failed != Some(id ^ 1));
        View {
            topology: chart.topology(),
            me: id.to_string().into(),
            replicas: self.server.knows_of_replica.get().into(),
            epochs: (0..SERVERS).map(|id| chart.epochs[id / 2]).collect(),
            node_timeout: 30 * LEASE,
            hides_hosts: false,
            read_at: self.now(),
        }
    }

    fn connect(&self, _: usize) -> Result<Arc<dyn Network>> {
        Ok(Arc::new(SimNetwork::new(self.server.process(), Arc::default())))
    }

    fn executor(&self, _: Urgency) -> Result<&dyn Executor> {
        let fails = chance(world().roughness.get() / 4.0);
        if fails { Err(Error::TryAgain("the relay cannot start".into())) } else { Ok(self) }
    }
}
