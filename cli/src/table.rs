//! Locks and `once` keys as text: a row for each, with its other holders and its waiters beneath, and then any deadlocks.

use watchlock::{Holder, LockKind, OnceState, OnceStatus, Status, Waiter};

use crate::show::{duration, holder, safe};

const HEADER: [&str; 7] = ["KIND", "HOLDER", "TOKEN", "AGE", "LEFT", "WAITERS", "NAME"];
/// How many of a name's waiters, other holders or a waiter's holds are shown. JSON has the rest.
const MOST_SHOWN: usize = 20;

struct Row {
    cells: [String; 7],
    details: Vec<String>,
}

pub fn table<'a>(
    locks: &[Status],
    once: &[OnceStatus],
    deadlocks: impl IntoIterator<Item = &'a Vec<Waiter>>,
) -> String {
    let header = Row { cells: HEADER.map(String::from), details: Vec::new() };
    let rows: Vec<_> =
        [header].into_iter().chain(locks.iter().map(lock_row)).chain(once.iter().map(once_row)).collect();
    let widths: [usize; 6] = std::array::from_fn(|column| {
        rows.iter().map(|row| row.cells[column].chars().count()).max().unwrap_or(0)
    });
    let mut lines = Vec::new();
    for Row { cells, details } in rows {
        let padded: String =
            cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        lines.push(padded + &cells[6]);
        lines.extend(details.iter().map(|detail| format!("  {detail}")));
    }
    for cycle in deadlocks {
        lines.push("\nDEADLOCK: these wait for each other in a cycle".into());
        lines.extend(cycle.iter().map(deadlock_line));
    }
    lines.join("\n")
}

fn lock_row(status: &Status) -> Row {
    let kind = match (status.kind, status.permits) {
        (_, Some(permits)) => format!("semaphore {}/{permits}", status.hold_count),
        (kind, None) => kind.map_or("free", LockKind::as_str).into(),
    };
    let token = status.token.map_or("-".into(), |token| token.to_string());
    let (age, left) = (duration(status.age), duration(status.time_left));
    let first = if status.locked { holder(status.holder.as_ref(), status.kind) } else { "nobody".into() };
    let others = status.holders.iter().skip(1);
    let others = others.map(|other| format!("also held by {}", holder(other.holder.as_ref(), status.kind)));
    let mut details = shortened(others, status.holders.len().saturating_sub(1));
    details.extend(waiter_lines(&status.waiting, status.waiters as usize));
    Row { cells: [kind, first, token, age, left, status.waiters.to_string(), safe(&status.name)], details }
}

fn once_row(status: &OnceStatus) -> Row {
    let kind = format!("once {}", status.state.as_str());
    let runner = status.holder.as_ref().map_or("-".into(), Holder::to_string);
    let (age, left) = (duration(status.age), duration(status.time_left));
    let request = status.method.as_ref().zip(status.path.as_ref());
    let mut details = Vec::from_iter(request.map(|(method, path)| safe(&format!("{method} {path}"))));
    details.extend(waiter_lines(&status.waiting, status.waiting.len()));
    if matches!(status.state, OnceState::Crashed | OnceState::Failed) {
        let ending =
            status.error.as_ref().map_or("was cut short".into(), |it| format!("failed with {}", safe(it)));
        details
            .push(format!("attempt {} {ending}, so its effect may or may not have happened", status.attempt));
    }
    Row { cells: [kind, runner, status.token.to_string(), age, left, "-".into(), safe(&status.key)], details }
}

fn waiter_lines(waiting: &[Waiter], count: usize) -> Vec<String> {
    let lines = waiting.iter().map(|waiter| {
        let waited = waiter.waited.map(|time| format!(" for {}", duration(Some(time)))).unwrap_or_default();
        let holding = holds(waiter).map(|names| format!(", and holds {names}")).unwrap_or_default();
        format!("{} has waited{}{waited}{holding}", caller(waiter), side(waiter))
    });
    shortened(lines, count)
}

fn deadlock_line(waiter: &Waiter) -> String {
    let holding = holds(waiter).map(|names| format!(" holds {names} and")).unwrap_or_default();
    let what = if waiter.kind.is_none() { "the once key " } else { "" };
    format!("  {}{holding} waits for {what}{:?}{}", caller(waiter), waiter.name, side(waiter))
}

fn caller(waiter: &Waiter) -> Holder {
    Holder { host: waiter.host.clone(), pid: waiter.pid, label: waiter.label.clone() }
}

fn side(waiter: &Waiter) -> &'static str {
    match waiter.kind {
        Some(LockKind::Read) => " as a reader",
        Some(LockKind::Write) => " as a writer",
        _ => "",
    }
}

fn holds(Waiter { holds, .. }: &Waiter) -> Option<String> {
    let names = shortened(holds.iter().map(|name| format!("{name:?}")), holds.len());
    (!names.is_empty()).then(|| names.join(", "))
}

/// The first few of `count` items, and how many are left out.
fn shortened(items: impl Iterator<Item = String>, count: usize) -> Vec<String> {
    let mut shown: Vec<_> = items.take(MOST_SHOWN).collect();
    if count > shown.len() {
        shown.push(format!("{} more", count - shown.len()));
    }
    shown
}
