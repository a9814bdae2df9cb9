//! Whatever goes wrong in a round or a takeover, no write is acknowledged while an old value can be read.

use hotsplit::placement::{slot, sub_key};
use hotsplit_tests::{Cluster, Spec, assert_starts, eventually, in_parallel, ms};

use crate::{LONG_LEASE, configured};

#[cfg(target_os = "linux")]
#[test]
fn a_write_waits_out_the_lease_if_the_relay_cannot_start() {
    let cluster = configured(LONG_LEASE);
    let (mut home, mut holder) = (cluster[0].cli(), cluster[1].cli());
    home.ok("HOTSPLIT.SET b old");
    holder.expect("HOTSPLIT.ANY GET b => old");
    let no_files = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the limit is a valid one, the old one is not asked for, and the process is this test's.
    let status = unsafe {
        libc::prlimit(cluster[0].pid() as i32, libc::RLIMIT_NOFILE, &no_files, std::ptr::null_mut())
    };
    assert_eq!(status, 0);
    home.ok("HOTSPLIT.SET b new");
    holder.expect("HOTSPLIT.ANY GET b => new");
    assert!(home.text("INFO hotsplit").contains("round_timeouts:1"));
}

#[test]
fn a_node_that_is_marked_as_failed_keeps_no_old_copy_through_a_takeover() {
    let config = "cluster-require-full-coverage no\nhotsplit.lease-ms 2000".into();
    let cluster = Spec { config, node_timeout_ms: 2500, ..Spec::default() }.start();
    let is_marked = |node: usize| cluster[node].cli().text("CLUSTER NODES").contains("master,fail ");
    // The mark stays for two node timeouts, though the node is back at once.
    cluster[2].freeze();
    eventually("it is marked as failed", || is_marked(0) && is_marked(1));
    std::thread::sleep(ms(400));
    cluster[2].thaw();
    eventually("it answers", || cluster[2].say("HOTSPLIT.ANY GET b") == "nil");
    cluster.begin_migration(slot(b"b"), 0, 1);
    cluster.cli().ok("HOTSPLIT.SET b new");
    cluster[2].cli().expect("HOTSPLIT.ANY GET b => new");
}

/// Promotes shard 0's replica while no node hears the cluster bus, so the old primary goes on as one.
fn promote_unheard(cluster: &Cluster) {
    cluster[0].cli().expect("SET {b}synced 1 => OK");
    eventually("the replica has all", || cluster[3].say("DEBUG DIGEST") == cluster[0].say("DEBUG DIGEST"));
    cluster.running().for_each(|node| node.bus_proxy.as_ref().unwrap().hold(true));
    cluster[0].ok("CLIENT PAUSE 60000 WRITE");
    cluster[3].ok("CLUSTER FAILOVER TAKEOVER");
}

#[test]
fn a_former_primary_redirects_before_the_bus_has_told_it() {
    let spec = Spec { replicas: 1, has_bus_proxies: true, ..Spec::default() };
    let part = String::from_utf8(sub_key(b"b", slot(b"b"))).unwrap();
    let value = ["HOTSPLIT.SET b old", "HOTSPLIT.SET b new", "HOTSPLIT.GET b", "new"].map(String::from);
    let counter =
        ["HOTSPLIT.INCRBY b 1 PARTS 1", &format!("HOTSPLIT.INCRBY {part} 1"), "HOTSPLIT.COUNT b", "2"];
    for [before, write, read, fresh] in [value, counter.map(String::from)] {
        let cluster = spec.clone().start();
        cluster[0].ok(&before);
        promote_unheard(&cluster);
        cluster[3].ok(&write);
        assert_eq!(cluster[0].say(&read), format!("-MOVED {} 127.0.0.1:{}", slot(b"b"), cluster[3].port));
        assert_eq!(cluster[1].say(&read.replace('.', ".ANY ")), fresh);
        assert!(cluster[0].is_primary());
    }
}

#[test]
fn a_former_primary_is_fenced_with_no_write_to_announce_it_and_serves_again_when_it_is_owner_again() {
    let cluster = Spec { replicas: 1, has_bus_proxies: true, ..Spec::default() }.start();
    cluster[0].ok("HOTSPLIT.SET b v");
    promote_unheard(&cluster);
    eventually("it redirects", || cluster[0].say("HOTSPLIT.GET b").starts_with("-MOVED"));
    cluster[0].ok("CLIENT UNPAUSE");
    assert_starts!(cluster[0].say("HOTSPLIT.SET b lost"), "-MOVED");
    cluster.running().for_each(|node| node.bus_proxy.as_ref().unwrap().hold(false));
    cluster.settle();
    cluster.fail_over(3);
    cluster[0].cli().expect("HOTSPLIT.GET b => v");
}

#[test]
fn a_former_owner_is_fenced_also_when_the_new_one_needs_no_new_epoch() {
    let cluster = Spec { has_bus_proxies: true, ..Spec::default() }.start();
    cluster[0].ok("HOTSPLIT.SET b old");
    cluster.running().for_each(|node| node.bus_proxy.as_ref().unwrap().hold(true));
    // As at the end of an atomic migration. Node 2 has had the highest epoch from the start.
    cluster[2].ok(&format!("CLUSTER SETSLOT {} NODE {}", slot(b"b"), cluster[2].id()));
    cluster[2].ok("HOTSPLIT.SET b new");
    assert_starts!(cluster[0].say("HOTSPLIT.GET b"), "-MOVED");
    cluster[1].cli().expect("HOTSPLIT.ANY GET b => new");
}

#[test]
fn a_stall_is_no_takeover() {
    let cluster = Cluster::new(3, 0);
    let reads = || (0..50).map(|key| format!("HOTSPLIT.GET {{b}}{key}"));
    let mut home = cluster[0].cli();
    // Both with the reads that queued up meanwhile, and with those that come after the next poll.
    home.pipeline(std::iter::once("DEBUG SLEEP 0.7".into()).chain(reads()));
    home.pipeline(reads().map(|read| read + "later"));
    assert_eq!(cluster[0].stat("rounds"), 0);
}

#[test]
fn a_frozen_holder_does_not_get_the_healthy_ones_shunned() {
    let cluster = Cluster::new(3, 0);
    let (client, writer) = (cluster.client(), cluster.client());
    let plan = client.plan("b").unwrap();
    let [healthy, frozen] = [1, 2].map(|row| &cluster[cluster.owner_of_slot(plan[row].slot)]);
    let read = |times| (0..times).for_each(|_| client.get_by_id::<()>("b", 1).unwrap());
    // A shunned node gets nothing for a second. A busy machine can miss that window, so one success is enough.
    eventually("the healthy holder serves again as soon as the round has ended", || {
        frozen.thaw();
        writer.set("b", 1).unwrap();
        eventually("the healthy holder serves", || (healthy.stat("hits"), read(50)).0 < healthy.stat("hits"));
        frozen.say("HOTSPLIT.ANY GET b");
        frozen.freeze();
        let (began, rounds) = (std::time::Instant::now(), cluster[0].stat("rounds"));
        let waits = in_parallel(2, |thread| {
            match thread {
                0 => writer.set("b", 2).unwrap(),
                _ => (eventually("the round is open", || cluster[0].stat("rounds") > rounds), read(1)).1,
            }
            began.elapsed()
        });
        let hits = healthy.stat("hits");
        read(200);
        waits[1] > ms(300) && healthy.stat("hits") > hits + 100 && began.elapsed() < ms(1100)
    });
}
