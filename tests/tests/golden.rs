//! Pins the bytes of every peer message, so that nodes and clients of different releases keep understanding each other.
//!
//! `golden.txt` has one message a line: its name, then the request and the reply in hex. A line is never changed
//! or removed. When a message grows, or a new one comes, add the line that the test prints.

use std::sync::Arc;

use hotsplit_core::manifest::{Manifest, Part};
use hotsplit_core::wire::{self, Record, Revoke, added};
use hotsplit_tests::messages::{Sample, samples};
use serde::{Deserialize, Serialize};

const GOLDEN: &str = include_str!("golden.txt");

fn manifest() -> Manifest {
    let parts = |slot| vec![Part { slot, id: u64::from(slot) + 1 }];
    let (next, retired) = (parts(12), parts(14));
    let rest = Manifest::new("stock", 2, parts(10));
    Manifest {
        revision: 3,
        epoch: 4,
        next,
        moving: true,
        retired,
        deleting: true,
        seed_units: 5,
        limit: 6,
        replicas: Some(7),
        ..rest
    }
}

fn line(Sample { name, request, reply, .. }: &Sample) -> String {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    format!("{name} {} {}", hex(request), hex(reply))
}

#[test]
fn every_message_is_sent_as_it_is_pinned() {
    let lines = samples(&Arc::new(manifest())).iter().map(line).collect::<Vec<_>>();
    let unpinned: Vec<_> =
        lines.into_iter().filter(|line| !GOLDEN.lines().any(|pinned| pinned == line)).collect();
    assert!(unpinned.is_empty(), "not in golden.txt:\n{}\n", unpinned.join("\n"));
}

#[test]
fn every_pinned_message_is_read_also_with_fields_that_a_later_release_adds() {
    let samples = samples(&Arc::new(manifest()));
    let bytes = |hex: &str| {
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect::<Vec<_>>()
    };
    for pinned in GOLDEN.lines() {
        let [name, request, reply] = pinned.split(' ').collect::<Vec<_>>()[..] else { panic!("{pinned}") };
        let sample =
            samples.iter().find(|sample| sample.name == name).unwrap_or_else(|| panic!("{name} is gone"));
        for later in ["", "0107"] {
            let [request, reply] = [request, reply].map(|hex| bytes(&format!("{hex}{later}")));
            assert_eq!((sample.decode)(&request, &reply), Ok(()), "{pinned}");
        }
    }
}

#[test]
fn a_manifest_can_grow_in_the_middle_of_a_message() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Later(Manifest, #[serde(deserialize_with = "added")] Option<u64>);

    let (present, later) = ((Record(manifest()), 9_u8), (Record(Later(manifest(), Some(8))), 9_u8));
    assert_eq!(wire::decode(&wire::encode(&later)), Ok(present.clone()));
    assert_eq!(wire::decode(&wire::encode(&later)), Ok(later));
    assert_eq!(wire::decode(&wire::encode(&present)), Ok((Record(Later(manifest(), None)), 9_u8)));
}

#[test]
fn an_added_field_may_be_absent_but_not_cut_short() {
    let earlier = wire::encode(&("x", ["a"].as_slice()));
    assert_eq!(
        wire::decode(&earlier),
        Ok(Revoke { holder: "x".into(), keys: vec!["a".into()], takeover: None })
    );
    assert!(wire::decode::<Revoke>(&[&earlier[..], &[1, 5]].concat()).is_err());
}
