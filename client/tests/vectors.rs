//! The placement functions against `test-vectors.json`, which clients in other languages share.

use hotsplit::placement;
use serde_json::Value;

fn cases(function: &str) -> Vec<Value> {
    let vectors: Value = serde_json::from_str(include_str!("../test-vectors.json")).unwrap();
    let cases = vectors[function].as_array().unwrap().clone();
    assert!(!cases.is_empty());
    cases
}

fn bytes(hex: &Value) -> Vec<u8> {
    let hex = hex.as_str().unwrap();
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

#[test]
fn slots() {
    for case in cases("slot") {
        assert_eq!(placement::slot(&bytes(&case["name"])), case["slot"], "{case}");
    }
}

#[test]
fn sub_keys() {
    for case in cases("sub_key") {
        let (key, slot, sub_key) =
            (bytes(&case["key"]), number(&case["slot"]) as u16, bytes(&case["sub_key"]));
        assert_eq!(placement::sub_key(&key, slot), sub_key, "{case}");
        assert_eq!(placement::parse_sub_key(&sub_key), Some((key.into(), slot)), "{case}");
    }
}

#[test]
fn rows_of_ids() {
    for case in cases("row_of_id") {
        assert_eq!(placement::row_of_id(&bytes(&case["id"]), number(&case["rows"])), case["row"], "{case}");
    }
}

#[test]
fn rows_of_members() {
    for case in cases("row_of_member") {
        let row = placement::row_of_member(&bytes(&case["name"]), number(&case["rows"]));
        assert_eq!(row, case["row"], "{case}");
    }
}
