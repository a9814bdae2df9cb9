use hotsplit_tests::cli::Wire;
use hotsplit_tests::{Cluster, Server, eventually, in_parallel, ms};

use crate::names_in_row;

#[test]
fn wait_covers_every_shard_that_the_key_uses() {
    let cluster = Cluster::new(3, 1);
    let (mut cli, client, member) = (cluster.cli(), cluster.client(), names_in_row(1).next().unwrap());
    cli.expect(
        "HOTSPLIT.ZADD z 1 first => 1\n HOTSPLIT.WAIT z 1 0 => 1\n HOTSPLIT.WAIT missing 1 20000 => 1",
    );
    let parts = cli.sub_keys("z");
    let replica = &cluster[cluster.replica_of(cluster.owner(&parts[1]))];
    replica.freeze();
    cli.expect(&format!(
        "HOTSPLIT.ZADD z 1 {member} => 1
         HOTSPLIT.WAIT z 1 200 => 0
         HOTSPLIT.WAIT {} 1 200 => 0
         HOTSPLIT.ANY WAIT z 1 200 => 0
         HOTSPLIT.SET {{z}}value v => OK
         HOTSPLIT.WAIT {{z}}value 1 20000 => 1",
        parts[2]
    ));
    assert_eq!(client.wait("z", 1, ms(200)), Ok(0));
    let counts = in_parallel(41, |caller| match caller {
        0 => (std::thread::sleep(ms(300)), replica.thaw(), Ok(1)).2,
        _ => client.wait("z", 1, ms(30_000)),
    });
    assert_eq!(counts, vec![Ok(1); 41]);
    cli.expect(&format!(
        "HOTSPLIT.WAIT z 2 1000 => 1\n DEL {} => 1\n HOTSPLIT.WAIT z 1 100 => -PARTLOST...",
        parts[1]
    ));
}

#[test]
fn wait_on_a_standalone_server_checks_its_input_and_ends_with_its_caller() {
    let server = Server::standalone("");
    server.cli().expect(
        "HOTSPLIT.INCRBY n 1 => OK
         HOTSPLIT.WAIT n 0 0 => 0
         HOTSPLIT.WAIT n 1 50 => 0
         HOTSPLIT.WAIT n 1 -1 => -ERR the timeout must be at least 0
         HOTSPLIT.WAIT n many 1 => -ERR value is not an integer...",
    );
    let mut caller = Wire::open(server.port, false);
    caller.send(&["HOTSPLIT.WAIT", "n", "1", "9223372036854775807"]);
    eventually("it waits", || server.stat("blocked_callers") == 1);
    drop(caller);
    eventually("it has ended", || server.stat("blocked_callers") == 0);
    let _replica = Server::standalone(&format!("replicaof 127.0.0.1 {}", server.port));
    server.cli().expect("HOTSPLIT.WAIT n 1 30000 => 1");
}
