//! What a release has stored must open in every later one. These bytes never change.

use hotsplit_tests::Server;

#[rustfmt::skip]
const FORMAT_1: &[&[&[u8]]] = &[
    &[b"HSET", b"c", b"hotsplit:format", b"1"],
    &[b"HSET", b"c", b"hotsplit:manifest", b"{\"kind\":\"counter\",\"generation\":1879868860001910658,\"revision\":2,\"epoch\":2,\"parts\":[{\"slot\":7365,\"id\":6117705555894899458}],\"next\":[],\"moving\":false,\"retired\":[],\"merging\":false,\"deleting\":false,\"seed_units\":0,\"limit\":0,\"replicas\":null}"],
    &[b"SET", b"c#hs{c}", b"42                              hotsplit\x01\x82\xa6\xb2\x9c\xa4\x99\x9d\xf3T\x82\xff\xed\xc5\xca\xd8\xa8\x8b\x1a\x01\x02\x00\x00\x00\x00\x00\x00\x00\x00\x00"],
    &[b"HSET", b"s", b"hotsplit:format", b"1"],
    &[b"HSET", b"s", b"hotsplit:manifest", b"{\"kind\":\"stock\",\"generation\":6632715573059526663,\"revision\":2,\"epoch\":2,\"parts\":[{\"slot\":3828,\"id\":9853614231619563473}],\"next\":[],\"moving\":false,\"retired\":[],\"merging\":false,\"deleting\":false,\"seed_units\":0,\"limit\":3,\"replicas\":null}"],
    &[b"HSET", b"s#hs{s}", b"#", b"hotsplit\x01\xd1\xdf\xab\xeb\xfd\xbd\xc4\xdf\x88\x01\x87\xc0\xa8\xe3\xc0\xf5\x88\x86\x5c\x01\x02\x00\x00\x00\x00\x02\x03\x00\x01\x01\xc0\xd3\xa8\xc6\x88{"],
    &[b"HSET", b"s#hs{s}", b"bada", b"\x01\x01a\x02\x00"],
    &[b"HSET", b"s#hs{s}", b"t2114271384800:0", b"bob"],
    &[b"HSET", b"s#hs{s}", b"t2114271384800", b"1"],
    &[b"HSET", b"s#hs{s}", b"h0", b"2114271384800"],
    &[b"HSET", b"s#hs{s}", b"bbob", b"\x01\x01b\x01\x01\xc0\xd3\xa8\xc6\x88{"],
    &[b"HSET", b"s#hs{s}", b"beve", b"\x01\x01e\x00\x02"],
    &[b"HSET", b"z", b"hotsplit:format", b"1"],
    &[b"HSET", b"z", b"hotsplit:manifest", b"{\"kind\":\"leaderboard\",\"generation\":11404346494813683669,\"revision\":2,\"epoch\":2,\"parts\":[{\"slot\":8157,\"id\":13813524440251233465}],\"next\":[],\"moving\":false,\"retired\":[],\"merging\":false,\"deleting\":false,\"seed_units\":0,\"limit\":0,\"replicas\":null}"],
    &[b"ZADD", b"z#hs{z}", b"1.5", b"ada"],
    &[b"ZADD", b"z#hs{z}", b"inf", b"\xff\xff\xff\xffhotsplit\x01\xb9\xe9\xe7\xea\xa8\xe9\xdf\xd9\xbf\x01\xd5\xff\xdc\xb6\xed\x96\x98\xa2\x9e\x01\x01\x02\x00\x00\x00\x00\x00\x00\x00\x00\x00"],
];

#[test]
fn format_1_opens_whole() {
    let server = Server::standalone("");
    let mut cli = server.cli();
    FORMAT_1.iter().for_each(|command| assert!(!matches!(cli.run(command), redis::Value::ServerError(_))));
    cli.expect(
        "HOTSPLIT.INCRBY c 1 => OK
         HOTSPLIT.COUNT c => 43
         HOTSPLIT.ZINCRBY z 1 ada => 2.5
         HOTSPLIT.ZRANGE z 0 -1 => [ada]
         HOTSPLIT.CLAIMED s ada => 2
         HOTSPLIT.CLAIM s ada more UNITS 2 => LIMIT
         HOTSPLIT.CLAIM s eve e => RELEASED
         HOTSPLIT.RELEASE s bob b => ...
         HOTSPLIT.COUNT s => 3",
    );
}
