use std::time::Instant;

use hotsplit::{Claim, ClaimOptions, Confirm};
use hotsplit_tests::{Cli, Cluster, Server, eventually, in_parallel, ms};

use crate::{LONG_LEASE, configured, names_in_row};

fn count(replies: &[String], wanted: &str) -> usize {
    replies.iter().filter(|reply| *reply == wanted).count()
}

fn orders_work(mut cli: Cli) {
    cli.expect(
        "HOTSPLIT.STOCK s 3 limit 3 => OK
         HOTSPLIT.CLAIM s ada first units 3 => GRANTED
         HOTSPLIT.CLAIM s ada first UNITS 3 => GRANTED
         HOTSPLIT.CLAIM s ada second => LIMIT
         HOTSPLIT.CLAIM s bob first => SOLDOUT
         HOTSPLIT.CONFIRM s ada first => OK
         HOTSPLIT.CLAIMED s ada => 3
         HOTSPLIT.CLAIMED s bob => 0
         HOTSPLIT.RELEASE s ada first => 3
         HOTSPLIT.RELEASE s ada first => 0
         HOTSPLIT.CLAIM s ada first => RELEASED
         HOTSPLIT.CONFIRM s ada first => RELEASED
         HOTSPLIT.RELEASE s bob late => 0
         HOTSPLIT.CLAIM s bob late => RELEASED
         HOTSPLIT.COUNT s => 3
         HOTSPLIT.CLAIM s bob first UNITS 2 HOLD 600 => GRANTED
         HOTSPLIT.CLAIM s eve first UNITS 2 => SOLDOUT
         HOTSPLIT.RESTOCK s 1 => OK
         HOTSPLIT.CLAIM s \"\" \"\" UNITS 2 => GRANTED
         HOTSPLIT.COUNT s => 0",
    );
    let (mut cursor, mut orders) = (0_u64, Vec::new());
    while {
        let (next, page): (u64, Vec<(String, String, u64, String)>) =
            cli.query(&format!("HOTSPLIT.CLAIMS s {cursor} COUNT 1"));
        orders.extend(page);
        cursor = next;
        cursor != 0
    } {}
    orders.sort();
    assert_eq!(format!("{orders:?}"), r#"[("", "", 2, "confirmed"), ("bob", "first", 2, "held")]"#);
}

#[test]
fn orders_work_in_a_cluster_and_on_a_standalone_server() {
    orders_work(Cluster::new(3, 1).cli());
    orders_work(Server::standalone("").cli());
}

#[test]
fn races_for_the_last_units() {
    let cluster = Cluster::new(3, 0);
    let mut cli = cluster.cli();
    let race = |claims: Vec<String>| {
        in_parallel(claims.len(), |index| cluster.cli().say(&format!("HOTSPLIT.CLAIM {}", claims[index])))
    };

    cli.ok("HOTSPLIT.STOCK eleven 11");
    let part = cli.sub_keys("eleven").remove(2);
    let replies = race(names_in_row(2).take(60).map(|buyer| format!("{part} {buyer} o")).collect());
    assert_eq!((count(&replies, "GRANTED"), count(&replies, "SOLDOUT")), (11, 49));

    cli.ok("HOTSPLIT.STOCK greedy 500");
    let replies = race((0..200).map(|order| format!("greedy ada {order}")).collect());
    assert_eq!((count(&replies, "GRANTED"), count(&replies, "LIMIT")), (1, 199));

    for round in 0..25 {
        cli.ok(&format!("HOTSPLIT.STOCK last{round} 2 LIMIT 2"));
        let parts = cli.sub_keys(&format!("last{round}"));
        let replies = race(
            (0..2)
                .map(|row| format!("{} {} o UNITS 2", parts[row], names_in_row(row).next().unwrap()))
                .collect(),
        );
        assert_eq!((count(&replies, "GRANTED"), count(&replies, "SOLDOUT")), (1, 1), "{replies:?}");

        // Resends of one order, which between them take the very last unit.
        cli.ok(&format!("HOTSPLIT.STOCK twin{round} 1"));
        assert_eq!(
            count(&race(vec![format!("twin{round} {} o", names_in_row(2).next().unwrap()); 4]), "GRANTED"),
            4
        );
    }
}

#[test]
fn units_that_come_back_end_sold_out_at_once() {
    let cluster = configured(LONG_LEASE);
    let (client, mut cli) = (cluster.client(), cluster.cli());
    let stock = client.stock("s").limit(1000);
    stock.create(1).unwrap();
    let (parts, buyers): (_, Vec<_>) =
        (cli.sub_keys("s"), (0..3).map(|row| names_in_row(row).next().unwrap()).collect());
    assert_eq!(stock.claim(&buyers[0], 0), Ok(Claim::Granted));
    for round in 1..60 {
        let (holder, next) = (&buyers[(round - 1) % 3], round % 3);
        let claim = format!("HOTSPLIT.CLAIM {} {} {round}", parts[next], buyers[next]);
        (0..3).for_each(|_| assert_eq!(cli.say(&claim), "SOLDOUT"));
        let give_back =
            || if round % 2 == 0 { stock.restock(1) } else { stock.release(holder, round - 1).map(drop) };
        let racing = in_parallel(2, |side| {
            if side == 0 { give_back().map(|()| String::new()).unwrap() } else { cluster.cli().say(&claim) }
        });
        assert!(["GRANTED", "SOLDOUT"].contains(&&*racing[1]), "{racing:?}");
        assert_eq!(cli.say(&claim), "GRANTED");
    }
}

#[test]
fn after_sell_out_refusals_are_local_and_store_nothing() {
    let cluster = configured(LONG_LEASE);
    let mut cli = cluster.cli();
    cli.expect("HOTSPLIT.STOCK s 1 => OK\n HOTSPLIT.CLAIM s winner o => GRANTED");
    let part = cli.sub_keys("s").remove(1);
    let node = &cluster[cluster.owner(&part)];
    let refuse = |buyers| {
        node.cli()
            .pipeline(names_in_row(1).take(buyers).map(|buyer| format!("HOTSPLIT.CLAIM {part} {buyer} o")))
    };
    refuse(20);
    let (digest, relayed) = (node.say("DEBUG DIGEST"), node.stat("relayed_calls"));
    assert_eq!(count(&refuse(20_000), "SOLDOUT"), 20_000);
    assert!(node.stat("relayed_calls") - relayed < 20);
    assert_eq!(node.say("DEBUG DIGEST"), digest);
}

#[test]
fn holds_run_out_in_order_unless_confirmed() {
    let cluster = configured(LONG_LEASE);
    let stock = cluster.client().stock("s");
    stock.create(900).unwrap();
    let hold = |buyer: u64, for_ms| {
        stock.claim_with(buyer, "o", ClaimOptions { units: 1, hold: Some(ms(for_ms)) }).unwrap()
    };
    (0..900).for_each(|buyer| {
        assert_eq!(
            hold(buyer, if buyer % 3 == 0 { 600_000 + buyer * 7919 % 9000 } else { 1 + buyer * 7919 % 2500 }),
            Claim::Granted
        )
    });
    eventually("the short holds have run out", || stock.left() == Ok(Some(600)));
    assert_eq!(
        (stock.confirm(0, "o"), stock.confirm(1, "o")),
        (Ok(Confirm::Confirmed), Ok(Confirm::Released))
    );
    assert_eq!((hold(1, 5), stock.claimed(1), stock.orders().unwrap().len()), (Claim::Released, Ok(0), 300));

    // A lease on a sold-out part must end with its next hold.
    let (mut cli, [first, second]) = (cluster.cli(), [0, 1].map(|row| names_in_row(row).next().unwrap()));
    cli.expect(&format!("HOTSPLIT.STOCK one 1 => OK\n HOTSPLIT.CLAIM one {first} o HOLD 1 => GRANTED"));
    let (due_by, claim) =
        (Instant::now() + ms(1110), format!("HOTSPLIT.CLAIM {} {second} o", cli.sub_keys("one")[1]));
    (0..5).for_each(|_| drop(cli.say(&claim)));
    std::thread::sleep(due_by.saturating_duration_since(Instant::now()));
    assert_eq!(cli.say(&claim), "GRANTED");
}

#[test]
fn a_confirm_that_races_the_deadline_wins_or_loses_whole() {
    let cluster = Cluster::new(3, 0);
    let stock = cluster.client().stock("s");
    stock.create(40).unwrap();
    let outcomes = in_parallel(40, |buyer| {
        assert_eq!(
            stock.claim_with(buyer, "o", ClaimOptions { units: 1, hold: Some(ms(300)) }),
            Ok(Claim::Granted)
        );
        std::thread::sleep(ms(buyer as u64 * 15));
        stock.confirm(buyer, "o").unwrap()
    });
    let kept = outcomes.iter().filter(|outcome| **outcome == Confirm::Confirmed).count();
    assert!(kept < 40);
    assert_eq!((stock.left(), stock.orders().unwrap().len()), (Ok(Some(40 - kept as u64)), kept));
    (0..40).for_each(|buyer| {
        assert_eq!(stock.claimed(buyer), Ok((outcomes[buyer] == Confirm::Confirmed).into()))
    });
}

#[test]
fn a_resend_that_asks_for_something_else_is_an_error() {
    let (cluster, server) = (Cluster::new(3, 0), hotsplit_tests::Server::standalone(""));
    for (mut cli, client) in [(cluster.cli(), cluster.client()), (server.cli(), server.client())] {
        cli.expect(
            "HOTSPLIT.STOCK s 9 LIMIT 9 => OK
             HOTSPLIT.CLAIM s ada cart => GRANTED
             HOTSPLIT.CLAIM s ada cart UNITS 5 => -ERR the order was granted with UNITS 1, not 5...
             HOTSPLIT.CLAIM s ada held UNITS 2 HOLD 9000 => GRANTED
             HOTSPLIT.CLAIM s ada held HOLD 9000 => -ERR the order was granted with UNITS 2, not 1...
             HOTSPLIT.ANY CLAIM s ada held UNITS 2 => -ERR the order is only held...
             HOTSPLIT.CLAIM s ada held UNITS 2 HOLD 5000 => GRANTED
             HOTSPLIT.COUNT s => 6",
        );
        assert!(matches!(client.stock("s").claim("ada", "held"), Err(hotsplit::Error::Invalid(_))));
        cli.expect(
            "HOTSPLIT.CONFIRM s ada held => OK
             HOTSPLIT.CLAIM s ada held UNITS 2 HOLD 9000 => GRANTED
             HOTSPLIT.CLAIM s ada held UNITS 2 => GRANTED
             HOTSPLIT.RELEASE s ada held => 2
             HOTSPLIT.CLAIM s ada held UNITS 7 => RELEASED
             HOTSPLIT.COUNT s => 8",
        );
    }
}
