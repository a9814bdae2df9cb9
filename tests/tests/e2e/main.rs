//! End-to-end tests. Each owns its servers; `HOTSPLIT_SERVER` chooses their program.

mod access;
mod addresses;
mod any_type;
mod bad_input;
mod balancer;
mod boards;
mod cancellation;
mod client;
mod client_servers;
mod counters;
mod crashes;
mod databases;
mod late_writes;
mod limits;
mod loading;
mod local_cache;
mod permissions;
mod placement;
mod plain_writes;
mod recipes;
mod relay;
mod reshards;
mod resplits;
mod server_features;
mod servers;
mod split_faults;
mod stock;
mod stored_format;
mod takeovers;
mod tls;
mod upgrade;
mod values;
mod waits;

use std::sync::Arc;

use hotsplit_tests::proxy::Tap;
use hotsplit_tests::{Cluster, Spec};

/// Far longer than anything takes on a busy machine, so that a lease running out explains nothing.
const LONG_LEASE: &str = "hotsplit.lease-ms 3000";

async fn client_with_timeout(urls: Vec<String>, timeout_ms: u64) -> hotsplit::Client {
    let options = hotsplit::Options::default().timeout(hotsplit_tests::ms(timeout_ms));
    hotsplit::Client::connect_with(urls, options).await.unwrap()
}

/// It stands still whenever nothing blocks on it.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn configured(config: &str) -> Cluster {
    Spec { config: config.into(), ..Spec::default() }.start()
}

/// A cluster that fails over within seconds.
fn quick_to_fail_over() -> Spec {
    Spec { replicas: 1, node_timeout_ms: 2500, ..Spec::default() }
}

fn proxied(spec: Spec) -> (Cluster, Arc<Tap>) {
    let tap = Arc::new(Tap::default());
    (Spec { tap: Some(tap.clone()), ..spec }.start(), tap)
}

/// Names that belong to this row of a plan of three.
fn names_in_row(row: usize) -> impl Iterator<Item = String> {
    (0..)
        .map(|number| format!("name{number}"))
        .filter(move |name| hotsplit::placement::row_of_member(name.as_bytes(), 3) == row)
}
