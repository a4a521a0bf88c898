//! Sorting away from the hot paths.

use std::collections::BinaryHeap;

/// A heap sort, since each type that a slice's own sort is used on adds some kilobytes to the WebAssembly module.
pub(crate) fn sorted<T: Ord>(items: Vec<T>) -> Vec<T> {
    BinaryHeap::from(items).into_sorted_vec()
}
