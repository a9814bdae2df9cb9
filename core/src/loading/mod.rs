//! Waiting for a missing key's value, or for the turn to load it, in an application and in a relay alike.

mod bells;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::select;

use self::bells::Bells;
use crate::merge::Merger;
use crate::split::Net;
use crate::transport::{Peer, Remote, Router};
use crate::wire::{Addressee, EndTurn, Ending, Message, RenewTurn, Reply, Request, TakeTurn, Turn};
use crate::{Error, ErrorExt, Result};

/// Home wakes its waiters. In case it cannot, each asks again this often.
const MAX_SLEEP: Duration = Duration::from_secs(10);

pub enum Loading {
    Value(Reply),
    /// It is this caller's turn.
    Yours(Ticket),
    /// The loader that this caller waited for stored nothing.
    Ended(Ending),
}

enum Asked {
    Settled(Loading),
    /// Another caller has the turn: its ticket, when it runs out, and the node that will wake this caller.
    Taken(u64, Instant, Arc<Peer>),
    Again,
}

/// One process's waiters.
pub struct Waiters {
    router: Arc<Router>,
    timeout: Duration,
    asks: Arc<Merger<(), Asked>>,
    bells: Arc<Bells>,
}

/// Whole milliseconds, rounded up.
pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

impl Waiters {
    pub fn new(router: Arc<Router>, timeout: Duration) -> Arc<Self> {
        Arc::new(Self { router, timeout, asks: Arc::default(), bells: Bells::new() })
    }

    fn net(&self, started: Instant) -> Remote {
        Remote::new(self.router.clone(), started, self.timeout)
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
                        <dyn Net>::back_off(&self.net(Instant::now()), attempt).await?;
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
        let request = TakeTurn { load_ms: millis(turn), bell: Some(self.bells.address_of(&key)) };
        let exchanged = self.net(started).exchange(&key, &Message::new(&Addressee::Home, &request)).await;
        let exchanged = exchanged
            .and_then(|(frame, home)| Ok((frame.map(|frame| frame.decode::<TakeTurn>()).transpose()?, home)));
        let now = Instant::now();
        let answer = |caller| match exchanged.clone()? {
            (Some(Turn::Needless(reply)), _) => Ok(Asked::Settled(Loading::Value(reply.into_result()?))),
            (Some(Turn::Yours { ticket: number }), _) if caller == 0 => {
                let ticket =
                    Ticket { waiters: self.clone(), key: key.clone(), turn, number, is_spent: false };
                Ok(Asked::Settled(Loading::Yours(ticket)))
            }
            (Some(Turn::Taken { ticket, ends_in_us }), home) => {
                Ok(Asked::Taken(ticket, now + Duration::from_micros(ends_in_us).min(MAX_SLEEP), home))
            }
            (Some(Turn::Yours { .. }) | None, _) => Ok(Asked::Again),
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

    /// Returns the ticket, and no longer hands the turn back on drop: it has been used, or someone else will use it.
    pub fn spend(mut self) -> u64 {
        self.is_spent = true;
        self.number
    }

    /// If home does not hear it, the turn just runs out.
    fn tell_home<R: Request>(&self, request: R) -> impl Future<Output = ()> + use<R> {
        let (net, key) = (self.waiters.net(Instant::now()), self.key.clone());
        async move { _ = <dyn Net>::ask(&net, &key, &request).await }
    }

    /// Keeps the turn from running out, for as long as this is polled.
    pub async fn keep(&self) -> std::convert::Infallible {
        let interval = self.turn / 4;
        let mut ticks = tokio::time::interval_at((Instant::now() + interval).into(), interval);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let renewal = self.tell_home(RenewTurn { ticket: self.number, load_ms: millis(self.turn) });
            let _ = tokio::time::timeout(interval, renewal).await;
        }
    }

    /// Ends the turn. With an `ending`, those who wait are told why nothing was stored. Without, the next one loads.
    pub async fn end(self, ending: Option<Ending>) {
        self.tell_home(EndTurn { ticket: self.number, ending }).await;
        self.spend();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_spent, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.tell_home(EndTurn { ticket: self.number, ending: None }));
        }
    }
}
