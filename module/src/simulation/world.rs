//! True time, chance, and the state of one run. Ports must be `Send`, so they find it through the thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use hotsplit_core::manifest::Manifest;
use rand::prelude::*;
use tokio::time::Instant;

use super::chart::{Chart, SERVERS};
use super::faults::Loss;
use super::server::SimServer;
use crate::ports::Micros;

/// The one key of a run.
pub const KEY: &[u8] = b"key";
pub const MS: Micros = 1000;
pub const LEASE: Micros = 500 * MS;
pub const TIMEOUT: Micros = 3 * LEASE;
pub const NEVER: Micros = Micros::MAX / 4;

pub struct World {
    rng: RefCell<SmallRng>,
    started: Instant,
    last_reading: Cell<Micros>,
    servers: Vec<Rc<SimServer>>,
    /// The truth, which each server learns in its own time.
    pub chart: RefCell<Chart>,
    /// A slot whose keys are on this server already, while the charts still give it to another.
    pub migration: Cell<Option<(u16, usize)>>,
    /// The share of messages that are lost, and of those that are late. Above 0, the network is *rough*:
    /// servers also go deaf, and relays fail to start.
    pub roughness: Cell<f64>,
    /// How many more messages relays may send before the sender crashes.
    pub steps_to_crash: Cell<Option<u64>>,
    pub has_crashed_at_step: Cell<bool>,
    /// When a caller last gave up on a reply. Its request may run at any time after.
    pub last_silence: Cell<Micros>,
    pub losses: RefCell<Vec<Loss>>,
    /// Every manifest that the key has had.
    pub manifests: RefCell<Vec<Arc<Manifest>>>,
    /// A hash of every command so far, and of its time.
    pub fingerprint: Cell<u64>,
}

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

pub fn run<T>(seed: u64, scenario: impl Future<Output = T>) -> T {
    // Both tokio and the engine contain a task's panic, which must still fail the run.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
    HAS_PANICKED.set(false);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let outcome = runtime.unwrap().block_on(async {
        let mut rng = SmallRng::seed_from_u64(seed);
        let chart = Chart::new(&mut rng);
        WORLD.set(Some(Rc::new(World {
            servers: (0..SERVERS).map(|id| Rc::new(SimServer::new(id, &mut rng))).collect(),
            rng: rng.into(),
            started: Instant::now(),
            last_reading: 0.into(),
            chart: chart.into(),
            migration: None.into(),
            roughness: 0.0.into(),
            steps_to_crash: None.into(),
            has_crashed_at_step: false.into(),
            last_silence: 0.into(),
            losses: RefCell::default(),
            manifests: RefCell::default(),
            fingerprint: 0.into(),
        })));
        servers().for_each(|server| server.start());
        // No node grants a lease before it has owned its slots for one.
        sleep(LEASE * 3 / 2).await;
        tokio::time::timeout(Duration::from_secs(600), scenario).await.expect("the scenario is stuck")
    });
    assert!(!HAS_PANICKED.get(), "a task has panicked");
    outcome
}

pub fn world() -> Rc<World> {
    WORLD.with_borrow(|world| world.clone().unwrap())
}

pub fn server(id: usize) -> Rc<SimServer> {
    world().servers[id].clone()
}

/// Favours a former primary that does not know so yet.
pub fn any_server() -> usize {
    let former = servers().find(|server| !server.is_replica() && !server.partner().is_replica());
    let former = former.map(|server| world().chart.borrow().primaries[server.id / 2] ^ 1);
    former.filter(|_| chance(0.3)).unwrap_or_else(|| below(SERVERS as u64) as usize)
}

pub fn servers() -> impl Iterator<Item = Rc<SimServer>> {
    (0..SERVERS).map(server)
}

/// True time. It passes in whole milliseconds, but no two readings are equal, so they order all events.
pub fn now() -> Micros {
    let world = world();
    world.last_reading.set((world.last_reading.get() + 1).max(unix_ms() as Micros * MS));
    world.last_reading.get()
}

/// The same on every server.
pub fn unix_ms() -> i64 {
    world().started.elapsed().as_millis() as i64
}

pub fn below(bound: u64) -> u64 {
    world().rng.borrow_mut().random_range(0..bound)
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[below(choices.len() as u64) as usize].clone()
}

pub fn chance(rate: f64) -> bool {
    world().rng.borrow_mut().random_bool(rate)
}

/// Rounds down to whole milliseconds.
pub async fn sleep(span: Micros) {
    tokio::time::sleep(Duration::from_millis(span / MS)).await;
}

pub fn after(delay: Micros, event: impl FnOnce() + Send + 'static) {
    tokio::spawn(async move {
        sleep(delay).await;
        event();
    });
}

pub fn trace(line: impl FnOnce() -> String) {
    static IS_WANTED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("HOTSPLIT_TRACE").is_some());
    if *IS_WANTED {
        println!("{:>6} ms: {}", unix_ms(), line());
    }
}
