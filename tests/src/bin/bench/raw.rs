//! Raw commands over plain sockets, in a fixed shape, so that every node pays the same for I/O.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use hotsplit_tests::cli::pack;

use crate::report::{Side, Tally};

/// How one node is loaded.
#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    /// The commands that each connection sends at a time.
    pub depth: usize,
}

pub const LONE: Shape = Shape { connections: 1, depth: 1 };
/// Many callers with one command each, as redis-benchmark's default has it.
pub const CROWD: Shape = Shape { connections: 50, depth: 1 };
pub const PIPELINED: Shape = Shape { connections: 1, depth: 100 };
/// Turns in a row for one node, which keeps its caches as warm as a machine of its own would.
const BURST: usize = 8;

/// A node, and the source of its commands.
pub struct Lane<'a> {
    port: u16,
    next: Box<dyn FnMut() -> Vec<String> + 'a>,
    /// How every reply must start.
    expected: &'static str,
}

impl<'a> Lane<'a> {
    pub fn new(port: u16, expected: &'static str, next: impl FnMut() -> Vec<String> + 'a) -> Self {
        Self { port, next: Box::new(next), expected }
    }

    /// For a command that is always the same.
    pub fn fixed(port: u16, expected: &'static str, line: &str) -> Self {
        let words: Vec<String> = line.split(' ').map(Into::into).collect();
        Self::new(port, expected, move || words.clone())
    }

    fn exchange(&mut self, connections: &mut [Connection], depth: usize, tally: &mut Tally) {
        let requests: Vec<Vec<u8>> =
            connections.iter().map(|_| (0..depth).flat_map(|_| pack(&(self.next)())).collect()).collect();
        let (began, mut line) = (Instant::now(), Vec::new());
        connections
            .iter_mut()
            .zip(requests)
            .for_each(|(connection, request)| connection.get_mut().write_all(&request).unwrap());
        for connection in connections {
            for _ in 0..depth {
                skip_reply(connection, &mut line);
                assert!(
                    line.starts_with(self.expected.as_bytes()),
                    "expected {}, got {}",
                    self.expected,
                    line.escape_ascii()
                );
            }
            tally.calls += depth as u64;
            tally.latencies.push(began.elapsed());
        }
    }
}

type Connection = BufReader<TcpStream>;

fn connect(port: u16) -> Connection {
    let mut connection = BufReader::with_capacity(1 << 16, TcpStream::connect(("127.0.0.1", port)).unwrap());
    connection.get_ref().set_nodelay(true).unwrap();
    // A replica needs this, and a primary does not mind.
    connection.get_mut().write_all(&pack(&["READONLY"])).unwrap();
    skip_reply(&mut connection, &mut Vec::new());
    connection
}

fn skip_reply(connection: &mut Connection, first_line: &mut Vec<u8>) {
    let (mut left, mut line) = (1, Vec::new());
    first_line.clear();
    while left > 0 {
        line.clear();
        let line = if first_line.is_empty() { &mut *first_line } else { &mut line };
        connection.read_until(b'\n', line).unwrap();
        let count = || str::from_utf8(&line[1..line.len() - 2]).unwrap().parse::<u64>().ok();
        match line[0] {
            b'*' => left += count().unwrap_or(0),
            b'$' => {
                _ = std::io::copy(
                    &mut connection.take(count().map_or(0, |count| count + 2)),
                    &mut std::io::sink(),
                )
            }
            _ => {}
        }
        left -= 1;
    }
}

/// Gives every lane the same number of commands.
pub fn side<'a>(shape: Shape, lanes: impl IntoIterator<Item = Lane<'a>>) -> Side<'a> {
    let mut lanes: Vec<_> = lanes.into_iter().collect();
    let mut connections: Vec<Vec<_>> = lanes.iter().map(|_| Vec::new()).collect();
    // In turns, so that a balancer gives all of a lane's connections to one node.
    for _ in 0..shape.connections {
        lanes
            .iter()
            .zip(&mut connections)
            .for_each(|(lane, connections)| connections.push(connect(lane.port)));
    }
    Box::new(move |duration| {
        let (began, mut tally) = (Instant::now(), Tally::default());
        while tally.calls == 0 || began.elapsed() < duration {
            for (lane, connections) in lanes.iter_mut().zip(&mut connections) {
                (0..BURST).for_each(|_| lane.exchange(connections, shape.depth, &mut tally));
            }
        }
        tally
    })
}
