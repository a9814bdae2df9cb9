use std::collections::HashSet;

use hotsplit::placement::{row_of_id, slot};
use hotsplit_tests::{Cli, Cluster, Server};
use rand::prelude::*;

type Row = (Vec<u8>, u16, String, String);

fn plan(cli: &mut Cli, key: &[u8], options: &[&[u8]]) -> Vec<Row> {
    redis::from_redis_value(cli.run(&[&[b"HOTSPLIT.PLAN", key], options].concat())).unwrap()
}

#[test]
fn plans_use_every_shard_once_on_a_ragged_map() {
    let (mut cluster, mut rng) = (Cluster::new(3, 0), StdRng::seed_from_u64(1));
    cluster.add_shard([77]);
    (0..20).for_each(|_| cluster.migrate(rng.random_range(100..16384), rng.random_range(0..3)));
    cluster.settle();
    let mut keys: Vec<Vec<u8>> =
        ["a{b}", "{}x", "a{", "", "}{", "100%", "%7B", "{a}{b}", "k#hs{nothing}"].map(Vec::from).into();
    keys.extend(
        (0..50).map(|length| (0..length).map(|_| *b"{}\0\r\n\xff%a".choose(&mut rng).unwrap()).collect()),
    );
    let mut cli = cluster.cli();
    for key in &keys {
        let rows = plan(&mut cli, key, &[]);
        assert_eq!(rows.iter().map(|row| &row.3).collect::<HashSet<_>>().len(), 4, "{}", key.escape_ascii());
        assert_eq!(
            (rows.len(), cli.run(&[b"CLUSTER", b"KEYSLOT", &key[..]])),
            (4, redis::Value::Int(slot(key).into()))
        );
        assert_eq!(cli.run(&[b"HOTSPLIT.SET", &key[..], key]), redis::Value::Okay);
        for (sub_key, slot, address, node) in &rows {
            let owner = &cluster[cluster.owner_of_slot(*slot)];
            assert_eq!(cli.run(&[b"CLUSTER", b"KEYSLOT", &sub_key[..]]), redis::Value::Int((*slot).into()));
            assert_eq!((address, node), (&format!("127.0.0.1:{}", owner.port), &owner.id()));
            assert_eq!(cli.run(&[b"HOTSPLIT.GET", &sub_key[..]]), redis::Value::BulkString(key.clone()));
            assert_eq!(plan(&mut cli, sub_key, &[]), rows);
        }
    }
    let rows = plan(&mut cli, b"page", &[]);
    assert_eq!(plan(&mut cli, b"page", &[b"parts", b"2"]), rows[..2]);
    assert_eq!(plan(&mut cli, b"page", &[b"PARTS", b"99"]), rows);
    assert_eq!(plan(&mut cli, b"page", &[b"ID", b"1003"]), rows[3..]);
    assert_eq!(
        plan(&mut cli, b"page", &[b"ID", b"ada", b"PARTS", b"3"]),
        [rows[row_of_id(b"ada", 3)].clone()]
    );
}

#[test]
fn a_lone_server_has_a_plan_of_one_row_with_an_address() {
    let (standalone, cluster) = (Server::standalone(""), Cluster::new(1, 0));
    for server in [&standalone, &cluster[0]] {
        let rows = plan(&mut server.cli(), b"page", &[]);
        assert_eq!((rows.len(), &rows[0].2), (1, &format!("127.0.0.1:{}", server.port)));
        server.cli().expect("HOTSPLIT.SET page v => OK\n HOTSPLIT.GET page#hs{a} => v\n HOTSPLIT.ANY INCRBY n 2 => OK\n HOTSPLIT.COUNT n => 2");
    }
}
