//! A TCP proxy before a node, to delay, hold or cut what passes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::ms;
use crate::server::free_port;

/// What becomes of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// The server gets it, and the connection closes when it replies.
    DropReply,
    /// It waits until the rule is cleared, and then arrives only if its sender is still connected.
    Detain,
    /// It waits until the rule is cleared, and then arrives whatever its sender has done.
    Postpone,
}

type Rule = Box<dyn FnMut(&[u8]) -> Verdict + Send>;

/// One rule for the requests through all of a cluster's proxies.
#[derive(Default)]
pub struct Tap(Mutex<Option<Rule>>);

impl Tap {
    pub fn set(&self, rule: impl FnMut(&[u8]) -> Verdict + Send + 'static) {
        *self.0.lock() = Some(Box::new(rule));
    }

    pub fn clear(&self) {
        *self.0.lock() = None;
    }

    /// Drops the reply to the next request that contains `marker`. The flag tells when that has happened.
    pub fn drop_next_reply_to(&self, marker: &'static str) -> Arc<AtomicBool> {
        let has_fired = Arc::new(AtomicBool::new(false));
        let flag = has_fired.clone();
        self.set(move |request| {
            if contains(request, marker) && !flag.swap(true, SeqCst) {
                Verdict::DropReply
            } else {
                Verdict::Pass
            }
        });
        has_fired
    }
}

pub fn contains(bytes: &[u8], marker: &str) -> bool {
    bytes.windows(marker.len()).any(|window| window == marker.as_bytes())
}

#[derive(Default)]
struct State {
    is_held: AtomicBool,
    is_stopped: AtomicBool,
    delay_ms: AtomicU64,
    /// A connection passes nothing once this has changed.
    era: AtomicU64,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

impl Proxy {
    pub fn start(target: u16, tap: Arc<Tap>) -> Self {
        let (port, state) = (free_port(), Arc::new(State::default()));
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), state.clone());
        std::thread::spawn(move || {
            for caller in listener.incoming().flatten().take_while(|_| !shared.is_stopped.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                let drops_reply = Arc::new(AtomicBool::new(false));
                let (tap, flag, sender) = (tap.clone(), drops_reply.clone(), caller.try_clone().unwrap());
                pump(&caller, &server, shared.clone(), move |request| {
                    let verdict = tap.0.lock().as_mut().map_or(Verdict::Pass, |rule| rule(request));
                    flag.fetch_or(verdict == Verdict::DropReply, SeqCst);
                    while matches!(verdict, Verdict::Detain | Verdict::Postpone) && tap.0.lock().is_some() {
                        std::thread::sleep(ms(1));
                    }
                    verdict != Verdict::Detain || !has_hung_up(&sender)
                });
                pump(&server, &caller, shared.clone(), move |_| !drops_reply.load(SeqCst));
            }
        });
        Self { port, state }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// While it is held, nothing passes and no connection closes, as in a partition.
    pub fn hold(&self, is_held: bool) {
        self.state.is_held.store(is_held, SeqCst);
    }

    /// The connections that are open now go silent for good, as behind an expired NAT entry. New ones work.
    pub fn forget_connections(&self) {
        self.state.era.fetch_add(1, SeqCst);
    }

    pub fn delay(&self, milliseconds: u64) {
        self.state.delay_ms.store(milliseconds, SeqCst);
    }
}

/// Also while bytes that it sent are still unread.
fn has_hung_up(peer: &TcpStream) -> bool {
    let mut watched = libc::pollfd { fd: peer.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: it is one open descriptor, and a valid place for the result.
    unsafe { libc::poll(&mut watched, 1, 0) > 0 }
}

fn pump(
    from: &TcpStream,
    to: &TcpStream,
    state: Arc<State>,
    mut passes: impl FnMut(&[u8]) -> bool + Send + 'static,
) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    let era = state.era.load(SeqCst);
    std::thread::spawn(move || {
        let mut chunk = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut chunk) {
            if state.era.load(SeqCst) != era {
                continue;
            }
            while state.is_held.load(SeqCst) && !state.is_stopped.load(SeqCst) {
                std::thread::sleep(ms(2));
            }
            std::thread::sleep(ms(state.delay_ms.load(SeqCst)));
            if !passes(&chunk[..count]) || to.write_all(&chunk[..count]).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
