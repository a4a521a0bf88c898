//! Which waits are a cycle, and which only look like one.

use watchlock_core::Kind::{self, Lock, Read, Write};
use watchlock_core::{Command, Context, LockOptions, LockSpec, OnceOptions, Outcome, Status};

use crate::rig::{A, B, C, Call, Rig};

/// Long enough for every waiter to have noted what it holds.
const NOTED: u64 = 2_000;

fn permits(count: u32) -> Kind {
    Kind::Semaphore { permits: 3, count }
}

fn labelled(label: &str) -> LockOptions {
    LockOptions { label: Some(label.into()), ..Default::default() }
}

/// One request, which takes each name inside the scopes of the earlier ones.
struct Flow {
    client: usize,
    label: &'static str,
    task: u64,
    scopes: Vec<Call>,
}

impl Flow {
    fn new(client: usize, label: &'static str) -> Self {
        Self { client, label, task: 0, scopes: Vec::new() }
    }

    fn take_all(&mut self, rig: &mut Rig, kind: Kind, names: &[&str]) -> Call {
        let spec = rig.spec(kind, names, labelled(self.label));
        let call = rig.enter(self.client, spec, self.task, &self.scopes);
        self.scopes.push(call);
        call
    }

    fn take(&mut self, rig: &mut Rig, kind: Kind, name: &str) -> Call {
        self.take_all(rig, kind, &[name])
    }

    fn once(&mut self, rig: &mut Rig, key: &str) {
        let options = OnceOptions { label: Some(self.label.into()), ..Default::default() };
        let spec = LockSpec::once(rig.engine(A).config(), key, &options).unwrap();
        self.scopes.push(rig.enter(self.client, spec, self.task, &self.scopes));
    }
}

/// The labels in the deadlock on the name `a`, from the least on.
fn cycle(rig: &mut Rig) -> Vec<String> {
    rig.sleep(NOTED);
    labels(&rig.status())
}

fn labels(status: &Status) -> Vec<String> {
    assert!(status.deadlocks.len() <= 1);
    let mut labels: Vec<_> = status.deadlocks.iter().flatten().filter_map(|it| it.label.clone()).collect();
    let least = (0..labels.len()).min_by_key(|index| &labels[*index]);
    labels.rotate_left(least.unwrap_or(0));
    labels
}

/// `x` holds `a` and waits for `b`, which `y` holds.
fn half_a_cycle(rig: &mut Rig, task: u64) -> (Flow, Flow) {
    let (mut x, mut y) = (Flow::new(A, "x"), Flow { task, ..Flow::new(B, "y") });
    x.take(rig, Lock, "a");
    y.take(rig, Lock, "b");
    x.take(rig, Lock, "b");
    (x, y)
}

#[test]
fn a_cycle_comes_in_order_without_those_who_only_wait_behind_it() {
    let mut rig = Rig::new();
    let mut flows = [Flow::new(A, "x"), Flow::new(B, "y"), Flow::new(C, "z"), Flow::new(C, "behind")];
    for (flow, name) in flows.iter_mut().zip(["a", "b", "c", "d"]) {
        flow.take(&mut rig, Lock, name);
    }
    for (flow, name) in flows.iter_mut().zip(["b", "c", "a", "a"]).rev() {
        flow.take(&mut rig, Lock, name);
    }
    assert_eq!(cycle(&mut rig), ["x", "y", "z"]);
    let holds: Vec<_> = rig.status().waiting.into_iter().map(|waiter| waiter.holds).collect();
    assert_eq!(holds, [["d"], ["c"]]);
    rig.sleep(100_000);
    assert_eq!(cycle(&mut rig), ["x", "y", "z"]);

    rig.cancel(flows[1].scopes[1]);
    assert!(rig.status().deadlocks.is_empty());
    for flow in &flows {
        flow.scopes.iter().rev().for_each(|call| rig.cancel(*call));
    }
    assert_eq!(rig.keys().into_iter().find(|key| key.contains(":notes:")), None);
}

#[test]
fn two_requests_of_one_client_are_not_one_waiter() {
    let mut rig = Rig::new();
    half_a_cycle(&mut rig, 0);
    Flow::new(B, "unrelated").take(&mut rig, Lock, "a");
    assert!(cycle(&mut rig).is_empty());
    assert!(rig.status().waiting[0].holds.is_empty());
}

#[test]
fn a_task_that_only_inherited_a_scope_does_not_hold_it() {
    let mut rig = Rig::new();
    let (_, mut y) = half_a_cycle(&mut rig, 1);
    Flow { task: 2, scopes: y.scopes.clone(), ..Flow::new(B, "child") }.take(&mut rig, Lock, "a");
    assert!(cycle(&mut rig).is_empty());
    y.take(&mut rig, Lock, "a");
    assert_eq!(cycle(&mut rig), ["x", "y"]);
}

#[test]
fn a_callback_that_waits_for_its_inherited_scope_is_no_cycle() {
    let mut rig = Rig::new();
    let mut x = Flow::new(A, "x");
    x.take(&mut rig, Lock, "a");
    x.take(&mut rig, Lock, "a");
    assert!(cycle(&mut rig).is_empty());
    assert_eq!(rig.status().waiters, 1);
}

#[test]
fn a_bare_hold_counts_for_its_own_task_or_by_within() {
    for (task, passes_it, is_cycle) in [(1, false, true), (0, true, true), (0, false, false)] {
        let mut rig = Rig::new();
        let context = |within| Context { task, within, ..Context::new(()) };
        let bare = rig.call(B, Command::Acquire(rig.spec(Lock, &["b"], labelled("y")), context(None)));
        Flow::new(A, "x").take_all(&mut rig, Lock, &["a", "b"]);
        let second = rig.spec(Lock, &["a"], labelled("y"));
        rig.call(B, Command::Acquire(second, context(passes_it.then_some(bare.1))));
        assert_eq!(cycle(&mut rig).len(), if is_cycle { 2 } else { 0 });
    }
}

#[test]
fn a_hold_that_has_been_taken_over_is_no_longer_the_waiters() {
    let mut rig = Rig::new();
    let (x, mut y) = half_a_cycle(&mut rig, 0);
    y.take(&mut rig, Lock, "a");
    assert_eq!(cycle(&mut rig), ["x", "y"]);
    rig.release(y.scopes[0]);
    assert!(rig.is_held(x.scopes[1]));
    let status = rig.status();
    assert!(status.deadlocks.is_empty() && status.waiting[0].holds.is_empty());
}

#[test]
fn a_semaphore_is_in_a_cycle_only_if_its_other_holders_cannot_make_room() {
    for (wanted, expected) in [(2, &[][..]), (3, &["x", "y"])] {
        let mut rig = Rig::new();
        let (mut x, mut y) = (Flow::new(A, "x"), Flow::new(B, "y"));
        x.take(&mut rig, Lock, "a");
        y.take(&mut rig, permits(1), "pool");
        Flow::new(C, "will leave").take(&mut rig, permits(2), "pool");
        x.take(&mut rig, permits(wanted), "pool");
        y.take(&mut rig, Lock, "a");
        assert_eq!(cycle(&mut rig), expected);
    }
}

#[test]
fn a_reader_is_stuck_behind_a_writer_only_if_that_is() {
    for (is_reader_stuck, expected) in [(false, &[][..]), (true, &["writer", "y", "x"])] {
        let mut rig = Rig::new();
        let (mut x, mut y) = (Flow::new(A, "x"), Flow::new(B, "y"));
        x.take(&mut rig, Lock, "a");
        Flow::new(C, "will leave").take(&mut rig, Read, "book");
        if is_reader_stuck {
            y.take(&mut rig, Read, "book");
        }
        Flow::new(C, "writer").take(&mut rig, Write, "book");
        x.take(&mut rig, Read, "book");
        y.take(&mut rig, Lock, "a");
        assert_eq!(cycle(&mut rig), expected);
    }
}

#[test]
fn a_cycle_may_go_through_a_once_key() {
    let mut rig = Rig::new();
    let (mut x, mut y) = (Flow::new(A, "x"), Flow::new(B, "y"));
    x.take(&mut rig, Lock, "a");
    y.once(&mut rig, "a");
    x.once(&mut rig, "a");
    y.take(&mut rig, Lock, "a");
    assert_eq!(cycle(&mut rig), ["x", "y"]);
}

#[test]
fn a_cycle_that_ends_while_it_is_read_is_not_reported() {
    let mut rig = Rig::new();
    let (_, mut y) = half_a_cycle(&mut rig, 0);
    y.take(&mut rig, Lock, "a");
    rig.sleep(NOTED);
    // The waiter for `a` leaves once that name has been read, and before `b` is.
    let second = rig.scripts_run + 1;
    rig.before_script = Some(Box::new(move |count, server| {
        if count == second {
            server.call(1_800_000_000_000_000 + NOTED * 1000, &["DEL", "watchlock:{a}:queue:a"]).unwrap();
        }
    }));
    let call = rig.call(C, Command::Status(rig.spec(Lock, &["a"], LockOptions::default())));
    assert!(matches!(rig.result(call), Ok(Outcome::Status(status)) if labels(&status).is_empty()));
}

#[test]
fn a_short_wait_writes_no_note_and_a_status_without_notes_is_one_script() {
    let mut rig = Rig::new();
    half_a_cycle(&mut rig, 0);
    rig.lock(C);
    rig.sleep(900);
    assert!(!rig.keys().iter().any(|key| key.contains(":notes:")));
    let before = rig.scripts_run;
    assert_eq!((rig.status().waiting.len(), rig.scripts_run), (1, before + 1));
}
