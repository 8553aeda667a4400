//! Adding to a queue on a path that every message takes.

use alloc::collections::VecDeque;
use core::mem::ManuallyDrop;

/// [`VecDeque::push_back`] for an item that has just been built.
///
/// That builds an item with a destructor on the stack, in case growing panics, and copying it from
/// there stalls the processor. Here its fields go straight to the queue.
#[inline(always)]
pub fn push_in_place<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == queue.capacity() {
        grow_and_push(queue, ManuallyDrop::new(item));
    } else {
        queue.push_back(item);
    }
}

/// The wrapper makes the caller pass a copy, so that only this path needs the item in memory.
#[cold]
#[inline(never)]
fn grow_and_push<T>(queue: &mut VecDeque<T>, item: ManuallyDrop<T>) {
    queue.push_back(ManuallyDrop::into_inner(item));
}
