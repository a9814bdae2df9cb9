//! The local cache's real memory. It is a program of its own, since it counts every allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hotsplit::Options;
use hotsplit::blocking::Client;
use hotsplit_tests::{Cluster, ms};

static IN_USE: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator, unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        IN_USE.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        IN_USE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn cached_pages_and_values_stay_within_cache_bytes() {
    const CAP: usize = 1 << 20;
    let cluster = Cluster::new(3, 0);
    let members: String = (0..1500).map(|member| format!(" {member} player-{member}")).collect();
    cluster.cli().expect(&format!("HOTSPLIT.ZADD z{members} => 1500\n ZADD plain{members} => 1500"));
    let reads: [fn(&Client, u64); 3] = [
        |client, first| _ = client.leaderboard("z").page(first, 10).unwrap(),
        |client, member| _ = client.leaderboard("z").around(format!("player-{member}"), 10).unwrap(),
        |client, first| client.read(redis::cmd("ZRANGE").arg("plain").arg(first).arg(first + 16)).unwrap(),
    ];
    for read in reads {
        let client =
            Client::connect_with(cluster.urls(), Options::default().cache_bytes(CAP as u64)).unwrap();
        (0..20).for_each(|number| read(&client, number));
        // Having just written, the client gathers each page itself, and does not take a node's.
        client.leaderboard("z").set("player-0", 0.0).unwrap();
        let (before, cached) = (IN_USE.load(Relaxed), client.max_age(ms(600_000)));
        (0..1400).for_each(|number| read(&cached, number));
        let growth = IN_USE.load(Relaxed) - before;
        assert!((CAP / 4..CAP * 5 / 4).contains(&growth), "{growth} bytes");
    }
}
