//! Which reads may be shared by two callers, or answered from a copy, as far as their names tell.

/// The modules' reads that are known to depend on the key alone. Any other may draw, or look at the clock.
const FAMILIES: [&str; 7] = ["json.", "bf.", "cf.", "cms.", "topk.", "tdigest.", "ts."];
const VECTOR_READS: &str = "vcard vdim vemb vgetattr vinfo vismember vlinks vrange vsim";

/// False for a draw or a clock reading, and for `TOUCH`, which is sent for its effect on the key.
pub fn is_repeatable(name: &[u8], is_a_modules: bool) -> bool {
    let has = |part: &[u8]| name.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part));
    let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
    let is_in = |family: &str| {
        name.get(..family.len()).is_some_and(|start| start.eq_ignore_ascii_case(family.as_bytes()))
    };
    let is_known = !is_a_modules || FAMILIES.into_iter().any(is_in) || VECTOR_READS.split(' ').any(is);
    is_known && !has(b"rand") && !has(b"ttl") && !is("touch") && !is("xpending")
}
