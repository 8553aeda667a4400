//! Bodies that name their message and show any damage.

use super::dice::Dice;

const ID: usize = size_of::<u16>();
/// Looks like the end of a NATS line and of an AMQP frame, to mislead a parser that lost its place.
const FILL: &[u8] = b"\r\nPONG\r\n\xce\x08";

pub(super) fn size(dice: &mut Dice) -> usize {
    match dice.below(32) {
        ..28 => ID + dice.below(40),
        28..31 => 200 + dice.below(200),
        // Large enough to be chained rather than copied, and to span frames.
        _ => 4090 + dice.below(5000),
    }
}

pub(super) fn body(id: usize, size: usize) -> Vec<u8> {
    let mut body = FILL.repeat(size / FILL.len() + 1);
    body.truncate(size);
    body[size - 1] = id as u8;
    body[..ID].copy_from_slice(&(id as u16).to_be_bytes());
    body
}

/// The message that `bytes` is the whole body of, given the size of each.
pub(super) fn identify(bytes: &[u8], size_of: impl Fn(usize) -> Option<usize>) -> usize {
    let id = bytes.first_chunk().map(|id| u16::from_be_bytes(*id).into());
    let intact = id.filter(|&id| size_of(id).is_some_and(|size| body(id, size) == bytes));
    intact.unwrap_or_else(|| panic!("a corrupt body: {}", bytes.escape_ascii()))
}
