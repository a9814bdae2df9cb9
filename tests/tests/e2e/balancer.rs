use hotsplit_tests::Cluster;
use hotsplit_tests::haproxy::Haproxy;

#[test]
fn behind_haproxy_reads_and_increments_spread_over_all_nodes() {
    let cluster = Cluster::new(3, 1);
    let haproxy = Haproxy::start(&cluster);
    for round in 1..=12 {
        let mut cli = haproxy.cli();
        cli.expect(&format!(
            "HOTSPLIT.ANY SET page {round} => OK
             HOTSPLIT.ANY GET page => {round}
             hotsplit.any get page => {round}
             HOTSPLIT.ANY INCRBY views 1 => OK
             HOTSPLIT.ANY COUNT views => {round}
             HOTSPLIT.ANY ZINCRBY board 1 ada => {round}
             HOTSPLIT.ANY WRITE hash HINCRBY f 1 => {round}
             HOTSPLIT.ANY READ hash HGET f => {round}"
        ));
    }
    assert!(cluster.running().all(|node| node.calls("hotsplit.any|get") == 4 && node.stat("hits") > 0));
    assert!(cluster.client().info("views").unwrap().unwrap().places.iter().all(|part| part.size == Some(4)));
}
