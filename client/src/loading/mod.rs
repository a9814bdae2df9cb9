//! Waiting for a missing key's value, or for the turn to load it, in an application and in a relay alike.

mod bells;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::select;

use self::bells::Bells;
use crate::net::{Merger, Net, Node, Remote, Router};
use crate::wire::{Ending, Reply, Request, Response};
use crate::{Error, Result};

/// Home wakes its waiters. In case it cannot, each asks again this often.
const MAX_SLEEP: Duration = Duration::from_secs(10);

pub enum Loading {
    Value(Reply),
    Turn(Ticket),
    /// The loader that this caller waited for stored nothing.
    Ended(Ending),
}

enum Asked {
    Settled(Loading),
    /// Another's turn, by its ticket, until then. That node will ring.
    Taken(u64, Instant, Arc<Node>),
    Again,
}

/// One process's waiters.
pub struct Waiters {
    router: Arc<Router>,
    is_node: bool,
    timeout: Duration,
    asks: Arc<Merger<(), Asked>>,
    bells: Arc<Bells>,
}

fn millis(turn: Duration) -> u64 {
    u64::try_from(turn.as_millis()).unwrap_or(u64::MAX).max(1)
}

impl Waiters {
    pub fn new(router: Arc<Router>, is_node: bool, timeout: Duration) -> Arc<Self> {
        Arc::new(Self { router, is_node, timeout, asks: Arc::default(), bells: Bells::new() })
    }

    fn net(&self, started: Instant) -> Remote {
        Remote::new(self.router.clone(), self.is_node, started, self.timeout)
    }

    /// Waits until the key has a value, its loader gives up, or it is this caller's turn. `None` at the deadline.
    pub async fn wait(
        self: &Arc<Self>,
        key: &[u8],
        turn: Duration,
        deadline: Instant,
    ) -> Result<Option<Loading>> {
        let waiting = async {
            // The bell is up before home is asked, so that no ring is missed.
            let (mut bell, mut attempt) = (self.bells.hang(key), 0);
            loop {
                bell.forget_rings();
                // As a task, so that a ticket which comes after its caller has gone is still handed back.
                let asked = tokio::spawn(self.clone().ask(key.into(), turn)).await;
                match asked.map_err(|_| Error::runtime_stopped())?? {
                    Asked::Settled(loading) => return Ok(loading),
                    Asked::Again => {
                        self.net(Instant::now()).back_off(attempt).await?;
                        attempt += 1;
                    }
                    Asked::Taken(ticket, ends_at, home) => {
                        let alarm = tokio::time::sleep_until(ends_at.min(Instant::now() + MAX_SLEEP).into());
                        select(pin!(bell.rung_by(home)), pin!(alarm)).await;
                        if let Some(ending) = bell.ending_of(ticket) {
                            return Ok(Loading::Ended(ending));
                        }
                        attempt = 0;
                    }
                }
            }
        };
        tokio::time::timeout_at(deadline.into(), waiting).await.ok().transpose()
    }

    /// Concurrent callers share a request, so that a crowd which wakes together fetches the value once.
    async fn ask(self: Arc<Self>, key: Arc<[u8]>, turn: Duration) -> Result<Asked> {
        let make_run = || {
            let (waiters, key) = (self.clone(), key.clone());
            move |callers: Vec<()>, started| {
                waiters.clone().ask_for(callers.len(), key.clone(), turn, started)
            }
        };
        let name = [&millis(turn).to_le_bytes()[..], &key].concat();
        self.asks.submit(&name, (), Instant::now, make_run).await
    }

    async fn ask_for(
        self: Arc<Self>,
        callers: usize,
        key: Arc<[u8]>,
        turn: Duration,
        started: Instant,
    ) -> Vec<Result<Asked>> {
        let request = Request::Watch { load_ms: millis(turn), bell: self.bells.address_of(&key) };
        let net = self.net(started);
        let mut exchanged = net.exchange(&key, &request).await;
        if exchanged.as_ref().is_err_and(|error| *error == Error::malformed()) {
            // While nodes are upgraded in turn, home may have no bells yet. Its waiters then keep asking.
            exchanged = net.exchange(&key, &Request::Turn { load_ms: millis(turn) }).await;
        }
        let now = Instant::now();
        let answer = |caller| match exchanged.clone()? {
            (Response::Reply(reply), _) => Ok(Asked::Settled(Loading::Value(reply.into_result()?))),
            (Response::Ticket(number), _) if caller == 0 => {
                let ticket =
                    Ticket { waiters: self.clone(), key: key.clone(), turn, number, is_spent: false };
                Ok(Asked::Settled(Loading::Turn(ticket)))
            }
            (Response::Taken { ticket, ends_in_us }, home) => {
                Ok(Asked::Taken(ticket, now + Duration::from_micros(ends_in_us).min(MAX_SLEEP), home))
            }
            _ => Ok(Asked::Again),
        };
        (0..callers).map(answer).collect()
    }
}

/// The turn to load. A write to the key cancels it. Dropping it unspent lets the next caller go at once.
pub struct Ticket {
    waiters: Arc<Waiters>,
    key: Arc<[u8]>,
    turn: Duration,
    number: u64,
    is_spent: bool,
}

impl Ticket {
    pub fn number(&self) -> u64 {
        self.number
    }

    /// For a turn that has been used, or handed to someone who will use it.
    pub fn spend(mut self) -> u64 {
        self.is_spent = true;
        self.number
    }

    async fn tell_home(&self, request: Request) {
        // If home does not hear it, the turn just runs out.
        let _ = self.waiters.net(Instant::now()).ask(&self.key, &request).await;
    }

    /// Keeps the turn from running out, for as long as this is polled.
    pub async fn keep(&self) -> std::convert::Infallible {
        let interval = self.turn / 4;
        let mut ticks = tokio::time::interval_at((Instant::now() + interval).into(), interval);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let renewal = self.tell_home(Request::Renew { ticket: self.number, load_ms: millis(self.turn) });
            let _ = tokio::time::timeout(interval, renewal).await;
        }
    }

    /// Ends the turn, so that the next caller loads.
    pub async fn pass(self) {
        self.tell_home(Request::Pass { ticket: self.number }).await;
        self.spend();
    }

    /// Ends the turn, and tells those who wait for it why nothing was stored.
    pub async fn give_up(self, ending: Ending) {
        self.tell_home(Request::GiveUp { ticket: self.number, ending }).await;
        self.spend();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_spent, tokio::runtime::Handle::try_current()) {
            let (net, key, ticket) = (self.waiters.net(Instant::now()), self.key.clone(), self.number);
            runtime.spawn(async move { net.ask(&key, &Request::Pass { ticket }).await });
        }
    }
}
