//! What operators do on purpose. Under load, no answer may be wrong.

use hotsplit::Error;
use hotsplit::placement::slot;
use hotsplit_tests::load::{ALL_KEYS, Load, SPLIT_KEYS, VALUE};
use hotsplit_tests::{Cluster, Spec};

use crate::{LONG_LEASE, configured};

/// The slots of the keys themselves, and of one other sub-key of each.
fn slots_in_use(cluster: &Cluster) -> Vec<u16> {
    let client = cluster.client();
    ALL_KEYS
        .iter()
        .flat_map(|key| client.plan(*key).unwrap().into_iter().take(2))
        .map(|row| row.slot)
        .chain([7])
        .collect()
}

#[test]
fn planned_failovers_of_homes_holders_and_parts() {
    let cluster = Cluster::new(3, 1);
    let load = Load::start(&cluster, &ALL_KEYS, 1);
    for primary in [0, 1, 2] {
        cluster.fail_over(primary);
        load.run_on();
    }
    // Redis itself cuts off whoever is blocked on a primary when it steps down, as it does a plain WAIT.
    let is_cut_off = |error: &Error| {
        ["UNBLOCKED", "connection", "UNKNOWN READONLY"].iter().any(|cause| error.to_string().contains(cause))
    };
    assert_eq!(load.finish().into_iter().filter(|error| !is_cut_off(error)).collect::<Vec<_>>(), []);
}

#[test]
fn legacy_migrations_paused_at_each_stage() {
    let cluster = Cluster::new(3, 0);
    let load = Load::start(&cluster, &ALL_KEYS, 2);
    for slot in slots_in_use(&cluster) {
        let from = cluster.owner_of_slot(slot);
        cluster.begin_migration(slot, from, (from + 1) % 3);
        load.run_on();
        cluster.migrate_keys(slot, from, (from + 1) % 3);
        load.run_on();
        cluster.finish_migration(slot, from, (from + 1) % 3);
        load.run_on();
    }
    load.finish_without_errors();
}

#[test]
fn atomic_migrations_where_the_server_has_them() {
    let cluster = Cluster::new(3, 0);
    assert_eq!(
        cluster.can_migrate_atomically(),
        cluster[0].is_valkey() || cluster[0].redis_version() >= (8, 4)
    );
    if !cluster.can_migrate_atomically() {
        return;
    }
    let load = Load::start(&cluster, &ALL_KEYS, 3);
    for slot in slots_in_use(&cluster) {
        cluster.migrate_atomically(slot..=slot, (cluster.owner_of_slot(slot) + 1) % 3);
        load.run_on();
    }
    load.finish_without_errors();
}

#[test]
fn a_shard_is_added_and_removed() {
    let mut cluster = Cluster::new(3, 0);
    let load = Load::start(&cluster, &ALL_KEYS, 4);
    let added =
        cluster.add_shard(slots_in_use(&cluster).into_iter().step_by(3).chain([slot(VALUE.as_bytes())]));
    let client = cluster.client();
    SPLIT_KEYS.iter().for_each(|key| client.split(*key, None).unwrap());
    load.run_on();
    cluster.remove_shard(added, 0);
    // A raw caller loses its connection to the node that is shut down, as it would with a plain key.
    assert_eq!(
        load.finish().into_iter().filter(|error| !error.to_string().contains("connect")).collect::<Vec<_>>(),
        []
    );
}

#[test]
fn a_new_home_revokes_the_leases_that_its_predecessor_gave() {
    let cluster = configured(LONG_LEASE);
    let (mut cli, from) = (cluster.cli(), cluster.owner("k"));
    // A missing key's slot moves without any event.
    let sub_keys = cluster.warm("k");
    cluster.begin_migration(slot(b"k"), from, (from + 1) % 3);
    cli.ok("HOTSPLIT.SET k new");
    sub_keys.iter().for_each(|sub_key| assert_eq!(cli.say(&format!("HOTSPLIT.GET {sub_key}")), "new"));
}

#[test]
fn a_paused_node_answers_reads_grants_no_lease_and_does_not_crash() {
    let cluster = Spec { replicas: 1, ..Spec::default() }.start();
    let (mut cli, home) = (cluster.cli(), &cluster[cluster.owner("k")]);
    cli.expect("PFADD k a => 1\n HOTSPLIT.STOCK s 3 => OK\n HOTSPLIT.CLAIM s ada o HOLD 1 => GRANTED");
    let sub_key = cli.sub_keys("k").remove(1);
    home.ok("CLIENT PAUSE 60000 WRITE");
    let leases = home.stat("leases_granted");
    cli.expect(&format!("HOTSPLIT.READ {sub_key} EXISTS => 1\n HOTSPLIT.READ k PFCOUNT => -ERR...\n HOTSPLIT.ANY READ k EXISTS => 1"));
    assert_eq!(home.stat("leases_granted"), leases);
    home.ok("CLIENT UNPAUSE");

    let load = Load::start(&cluster, &ALL_KEYS, 5);
    for (node, mode) in [(0, "WRITE"), (1, "ALL"), (2, "WRITE")] {
        cluster[node].ok(&format!("CLIENT PAUSE 700 {mode}"));
        std::thread::sleep(hotsplit_tests::ms(700));
        load.run_on();
    }
    load.finish_without_errors();
}

#[test]
fn a_seeded_soak() {
    hotsplit_tests::soak::run(1, 6);
}
