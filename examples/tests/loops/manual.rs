//! The code that `docs/drivers.md` prints is the code that runs.

const PAGE: &str = include_str!("../../../docs/drivers.md");

#[test]
fn the_page_prints_the_blocking_loop_whole() {
    let source = include_str!("../../bare/src/blocking.rs");
    // The hidden lines stand in for the rest of the crate.
    let shown = PAGE.lines().filter(|line| !line.starts_with("# "));
    let shown: String = shown.flat_map(|line| [line, "\n"]).collect();
    assert!(
        shown.contains(&format!("```rust\n{source}```\n")),
        "copy examples/bare/src/blocking.rs into docs/drivers.md"
    );
}
