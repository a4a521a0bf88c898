//! Finds the waiters that keep each other waiting.
//!
//! A holder is taken to leave unless a waiter has noted it as its own. Starting from all waiters, those who could get in
//! once such holders have left are struck off, which frees their holds in turn. A deadlock is a cycle among the rest.

use rustc_hash::FxHashMap as Map;

use super::snapshot::{Share, Snapshot};
use crate::Kind;

/// A waiter, as the index of a snapshot and a position in its queue.
pub(super) type WaiterIndex = (usize, usize);

/// For each waiter, those that it waits for.
type Graph = Vec<Vec<usize>>;

/// In a simple cycle, each waiter waits for the next.
pub(super) fn deadlocks(found: &[Snapshot]) -> Vec<Vec<WaiterIndex>> {
    let mut waits = Vec::new();
    for (index, snapshot) in found.iter().enumerate() {
        waits.extend((0..snapshot.queue.len()).map(|position| (index, position)));
    }
    let mut is_stuck = vec![true; waits.len()];
    loop {
        let graph = graph_of(found, &waits, &is_stuck);
        let still_stuck: Vec<_> = graph.iter().map(|blockers| !blockers.is_empty()).collect();
        if still_stuck == is_stuck {
            let members = |cycle: Vec<usize>| cycle.into_iter().map(|index| waits[index]).collect();
            return cycles(&graph).into_iter().map(members).collect();
        }
        is_stuck = still_stuck;
    }
}

/// Who waits for whom, if only the holds of stuck waiters stay.
fn graph_of(found: &[Snapshot], waits: &[WaiterIndex], is_stuck: &[bool]) -> Graph {
    let mut keepers = Map::<&str, Vec<usize>>::default();
    for (waiter, &(index, position)) in waits.iter().enumerate().filter(|(waiter, _)| is_stuck[*waiter]) {
        for (_, id) in &found[index].queue[position].holds {
            keepers.entry(id).or_default().push(waiter);
        }
    }
    let mut graph = Graph::with_capacity(waits.len());
    for snapshot in found {
        let staying: Vec<_> = snapshot.holders.iter().filter(|it| keepers.contains_key(&*it.id)).collect();
        let mut first_blocked = None;
        for queued in &snapshot.queue {
            let mut edges = Vec::new();
            for share in &staying[..blockers(queued.want, &staying)] {
                edges.extend_from_slice(&keepers[&*share.id]);
            }
            if edges.is_empty() {
                // There would be room for it, but nobody overtakes.
                edges.extend(first_blocked);
            } else {
                first_blocked.get_or_insert(graph.len());
            }
            graph.push(edges);
        }
    }
    graph
}

/// How many of the holders that stay, from the first on, keep a waiter out. A writer comes first.
fn blockers(want: Option<Kind>, staying: &[&Share]) -> usize {
    match want {
        Some(Kind::Read) => staying.first().is_some_and(|share| share.is_writer).into(),
        Some(Kind::Semaphore { permits, count }) => {
            let needed = staying.iter().fold(u64::from(count), |sum, it| sum.saturating_add(it.permits));
            if needed > permits.into() { staying.len() } else { 0 }
        }
        Some(Kind::Lock | Kind::Write) | None => staying.len(),
    }
}

/// The strongly connected components that have a cycle, by Kosaraju's algorithm.
fn cycles(graph: &Graph) -> Vec<Vec<usize>> {
    let mut is_seen = vec![false; graph.len()];
    let mut finished = Vec::new();
    let mut reversed = vec![Vec::new(); graph.len()];
    for (from, edges) in graph.iter().enumerate() {
        finished.append(&mut search(graph, from, &mut is_seen));
        edges.iter().for_each(|to| reversed[*to].push(from));
    }
    is_seen.fill(false);
    let components = finished.into_iter().rev().map(|start| search(&reversed, start, &mut is_seen));
    components.filter(|nodes| nodes.len() > 1 || nodes.iter().any(|it| graph[*it].contains(it))).collect()
}

/// The unseen nodes that `start` leads to, each after those that it led to.
fn search(graph: &Graph, start: usize, is_seen: &mut [bool]) -> Vec<usize> {
    let (mut finished, mut path) = (Vec::new(), Vec::new());
    if !std::mem::replace(&mut is_seen[start], true) {
        path.push((start, graph[start].iter()));
    }
    while let Some((node, edges)) = path.last_mut() {
        if let Some(&next) = edges.find(|next| !is_seen[**next]) {
            is_seen[next] = true;
            path.push((next, graph[next].iter()));
        } else {
            finished.push(*node);
            path.pop();
        }
    }
    finished
}
