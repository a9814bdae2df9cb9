//! What operators do to a cluster, and what befalls one.

use std::ops::RangeInclusive;

use crate::cli::show;
use crate::server::free_port;
use crate::{Cluster, Server, eventually};

impl Cluster {
    /// A planned failover. Returns the new primary.
    pub fn fail_over(&self, primary: usize) -> usize {
        let replica = self.replica_of(primary);
        self[replica].ok("CLUSTER FAILOVER");
        eventually("the replica is promoted", || self[replica].is_primary() && !self[primary].is_primary());
        self.settle();
        replica
    }

    /// Kills a primary, and returns the moment that its replica has been promoted.
    pub fn crash(&mut self, primary: usize) -> usize {
        let replica = self.replica_of(primary);
        self[primary].kill();
        eventually("the replica is promoted", || self[replica].is_primary());
        replica
    }

    /// As [`Self::crash`], at a moment when the replica has every acknowledged write, so that
    /// nothing may be lost. Calls in flight still fail.
    pub fn crash_in_sync(&mut self, primary: usize) -> usize {
        let replica = self.replica_of(primary);
        self[primary].ok("CLIENT PAUSE 60000 WRITE");
        let offset = |node: &Server| node.info("replication", "master_repl_offset");
        eventually("the replica has caught up", || offset(&self[primary]) == offset(&self[replica]));
        self.crash(primary)
    }

    /// Cuts a replica off from its primary's stream, while both stay in the cluster.
    pub fn hold_back(&self, replica: usize) {
        self[replica].ok("CONFIG SET masteruser nobody masterauth wrong");
        self[replica].say("CLIENT KILL TYPE master");
    }

    pub fn let_catch_up(&self, replica: usize) {
        self[replica].ok("CONFIG SET masteruser \"\" masterauth \"\"");
    }

    /// Marks a legacy migration, and moves no key yet.
    pub fn begin_migration(&self, slot: u16, from: usize, to: usize) {
        self[to].ok(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self[from].id()));
        self[from].ok(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self[to].id()));
    }

    pub fn migrate_keys(&self, slot: u16, from: usize, to: usize) {
        let (mut source, port) = (self[from].cli(), self[to].port.to_string());
        loop {
            let keys: Vec<Vec<u8>> = source.query(&format!("CLUSTER GETKEYSINSLOT {slot} 100"));
            if keys.is_empty() {
                return;
            }
            let head = ["MIGRATE", "127.0.0.1", &port, "", "0", "30000", "KEYS"]
                .map(|word| word.as_bytes().to_vec());
            let reply = show(&source.run(&[&head[..], &keys].concat()));
            assert!(reply == "OK" || reply == "NOKEY", "{reply}");
        }
    }

    pub fn finish_migration(&self, slot: u16, from: usize, to: usize) {
        self.migrate_keys(slot, from, to);
        let command = format!("CLUSTER SETSLOT {slot} NODE {}", self[to].id());
        // The new owner claims the slot with an epoch above all that it knows of, so it must know them all.
        let epoch = |node: &Server| {
            node.cli()
                .text("CLUSTER INFO")
                .lines()
                .find(|line| line.contains("current_epoch"))
                .map(String::from)
        };
        eventually("the nodes agree on the epoch", || {
            self.running().all(|node| epoch(node) == epoch(&self[to]))
        });
        self[to].ok(&command);
        // A source that has given away its last slot may have become a replica, and refuses.
        for node in [from].into_iter().chain(self.primaries()) {
            self[node].say(&command);
        }
    }

    /// A whole legacy migration.
    pub fn migrate(&self, slot: u16, to: usize) {
        let from = self.owner_of_slot(slot);
        if from != to {
            self.begin_migration(slot, from, to);
            self.finish_migration(slot, from, to);
        }
    }

    /// Redis 8.4 and Valkey 9 can.
    pub fn can_migrate_atomically(&self) -> bool {
        ["cluster|migration", "cluster|migrateslots"]
            .iter()
            .any(|command| self[0].say(&format!("COMMAND INFO {command}")) != "[nil]")
    }

    pub fn migrate_atomically(&self, slots: RangeInclusive<u16>, to: usize) {
        let (first, last, from) = (*slots.start(), *slots.end(), self.owner_of_slot(*slots.start()));
        let reply = match self[to].is_valkey() {
            true => self[from]
                .say(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE {first} {last} NODE {}", self[to].id())),
            false => self[to].say(&format!("CLUSTER MIGRATION IMPORT {first} {last}")),
        };
        assert!(!reply.starts_with('-'), "{reply}");
        eventually("the slots have moved", || self.owner_of_slot(first) == to);
        self.settle();
    }

    /// A new primary with no slots.
    pub fn add_node(&mut self) -> usize {
        self.nodes.push(Server::start(self.spec.clone(), free_port()));
        self.introduce(self.nodes.len() - 1);
        self.settle();
        self.nodes.len() - 1
    }

    /// A new shard with these slots, and replicas like the others.
    pub fn add_shard(&mut self, slots: impl IntoIterator<Item = u16>) -> usize {
        let primary = self.add_node();
        for _ in 0..self.spec.replicas {
            let replica = self.add_node();
            self.replicate(replica, primary);
        }
        self.settle();
        slots.into_iter().for_each(|slot| self.migrate(slot, primary));
        self.settle();
        primary
    }

    /// Moves a shard's slots to `heir`, and takes its nodes out of the cluster.
    pub fn remove_shard(&mut self, primary: usize, heir: usize) {
        let leaving: Vec<usize> =
            (0..self.spec.replicas).map(|_| self.replica_of(primary)).chain([primary]).collect();
        let topology = self.topology();
        let owned = topology
            .ranges()
            .iter()
            .filter(|range| topology.nodes[range.2].address.port == self[primary].announced_port());
        owned.flat_map(|range| range.0..=range.1).for_each(|slot| self.migrate(slot, heir));
        self.settle();
        for node in leaving {
            let forget = format!("CLUSTER FORGET {}", self[node].id());
            self.running().for_each(|other| drop(other.say(&forget)));
            self[node].kill();
        }
        self.settle();
    }
}
