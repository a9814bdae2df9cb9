//! Raw commands over plain sockets, at a fixed pipeline depth, so that every node pays the same for I/O.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use hotsplit_tests::cli::pack;

use crate::report::{Side, Tally};

pub const DEPTH: usize = 100;
/// Pipelines in a row for one node, which keeps its caches as warm as a machine of its own would.
const BURST: usize = 8;

/// A connection, and the source of its commands.
pub struct Lane<'a> {
    connection: BufReader<TcpStream>,
    next: Box<dyn FnMut() -> Vec<String> + 'a>,
    /// How every reply must start.
    expected: &'static str,
}

impl<'a> Lane<'a> {
    pub fn new(port: u16, expected: &'static str, next: impl FnMut() -> Vec<String> + 'a) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut lane =
            Self { connection: BufReader::with_capacity(1 << 18, stream), next: Box::new(next), expected };
        // A standalone server refuses this, and a replica needs it.
        lane.connection.get_mut().write_all(&pack(&["READONLY"])).unwrap();
        lane.skip_reply(&mut Vec::new());
        lane
    }

    /// For a command that is always the same.
    pub fn fixed(port: u16, expected: &'static str, line: &str) -> Self {
        let words: Vec<String> = line.split(' ').map(Into::into).collect();
        Self::new(port, expected, move || words.clone())
    }

    fn skip_reply(&mut self, first_line: &mut Vec<u8>) {
        let (mut left, mut line) = (1, Vec::new());
        first_line.clear();
        while left > 0 {
            let line = if first_line.is_empty() { &mut *first_line } else { (line.clear(), &mut line).1 };
            self.connection.read_until(b'\n', line).unwrap();
            let count = || str::from_utf8(&line[1..line.len() - 2]).unwrap().parse::<u64>().ok();
            match line[0] {
                b'*' => left += count().unwrap_or(0),
                b'$' => {
                    _ = std::io::copy(
                        &mut self.connection.by_ref().take(count().map_or(0, |count| count + 2)),
                        &mut std::io::sink(),
                    )
                }
                _ => {}
            }
            left -= 1;
        }
    }

    fn exchange(&mut self, depth: usize, tally: &mut Tally) {
        let commands: Vec<u8> = (0..depth).flat_map(|_| pack(&(self.next)())).collect();
        let (began, mut line) = (Instant::now(), Vec::new());
        self.connection.get_mut().write_all(&commands).unwrap();
        for _ in 0..depth {
            self.skip_reply(&mut line);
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

/// Gives every lane the same number of pipelines.
pub fn side<'a>(depth: usize, lanes: impl IntoIterator<Item = Lane<'a>>) -> Side<'a> {
    let mut lanes: Vec<_> = lanes.into_iter().collect();
    Box::new(move |duration| {
        let (began, mut tally) = (Instant::now(), Tally::default());
        while tally.calls == 0 || began.elapsed() < duration {
            lanes.iter_mut().for_each(|lane| (0..BURST).for_each(|_| lane.exchange(depth, &mut tally)));
        }
        tally
    })
}
