//! A leaderboard whose top never changes, so that every read of it has one right answer, while
//! writers add to the scores below it.

use std::collections::HashMap;

use hotsplit::Result;
use hotsplit::blocking::Client;
use parking_lot::Mutex;
use rand::Rng;

use super::{BOARD, Caller, Workload, is_sure, retried};
use crate::Cli;

const FIXED: u64 = 3000;
const PLAYERS_A_CALLER: u64 = 40;
const CALLERS: usize = 2;
const MEMBERS: u64 = FIXED + PLAYERS_A_CALLER * CALLERS as u64;

/// The least and the most that each player can have.
pub struct Board([Mutex<Vec<(f64, f64)>>; CALLERS]);

fn fixed(rank: u64) -> String {
    format!("fixed:{:05}", FIXED - rank)
}

fn player(caller: usize, number: usize) -> String {
    format!("player:{caller}:{number}")
}

impl Board {
    pub fn create(cli: &mut Cli) -> Self {
        // Ten at a time are tied.
        let top = (0..FIXED).map(|rank| format!(" {} {}", 1_000_000_000 - rank / 10, fixed(rank)));
        let players = (0..CALLERS).flat_map(|caller| {
            (0..PLAYERS_A_CALLER).map(move |number| format!(" 0 {}", player(caller, number as usize)))
        });
        assert_eq!(
            cli.query::<u64>(&format!("HOTSPLIT.ZADD {BOARD}{}", top.chain(players).collect::<String>())),
            MEMBERS
        );
        Self(std::array::from_fn(|_| Mutex::new(vec![(0.0, 0.0); PLAYERS_A_CALLER as usize])))
    }
}

impl Workload for Board {
    fn callers(&self) -> usize {
        CALLERS
    }

    fn step(&self, caller: &mut Caller) -> Result<()> {
        let (board, rank, is_raw) =
            (caller.client.leaderboard(BOARD), caller.rng.random_range(0..FIXED - 20), caller.is_raw());
        match caller.rng.random_range(0..8) {
            0 => assert_eq!(if is_raw { caller.raw("ZCARD", BOARD, "") } else { board.count() }?, MEMBERS),
            1 if is_raw => {
                assert_eq!(caller.raw::<Option<u64>>("ZREVRANK", BOARD, &fixed(rank))?, Some(rank))
            }
            1 => assert_eq!(board.rank(fixed(rank))?.map(|entry| entry.rank), Some(rank)),
            2 => {
                let page: Vec<String> = match is_raw {
                    true => caller.raw("ZRANGE", BOARD, &format!("{rank} {} REV", rank + 19))?,
                    false => board
                        .page(rank, 20)?
                        .iter()
                        .map(|entry| entry.member.escape_ascii().to_string())
                        .collect(),
                };
                assert_eq!(page, (rank..rank + 20).map(fixed).collect::<Vec<_>>());
            }
            _ => {
                let number = caller.rng.random_range(0..PLAYERS_A_CALLER as usize);
                let (name, mut bounds) = (player(caller.index, number), self.0[caller.index].lock());
                let (least, most) = &mut bounds[number];
                let outcome: Result<f64> = if is_raw {
                    caller.raw("ZINCRBY", BOARD, &format!("1 {name}"))
                } else {
                    board.add(&name, 1.0)
                };
                *most += f64::from(u8::from(is_sure(&outcome).is_some()));
                let score = outcome?;
                assert!(*least < score && score <= *most, "{name} has {score}, not {least} to {most}");
                *least = score;
            }
        }
        Ok(())
    }

    fn check(&self, client: &Client) {
        let board = client.leaderboard(BOARD);
        let scores: HashMap<_, _> = retried(|| board.members().collect());
        assert_eq!((scores.len() as u64, retried(|| board.count())), (MEMBERS, MEMBERS));
        for (caller, bounds) in self.0.iter().enumerate() {
            for (number, &(least, most)) in bounds.lock().iter().enumerate() {
                assert!((least..=most).contains(&scores[player(caller, number).as_bytes()]));
            }
        }
    }
}
