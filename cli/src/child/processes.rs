//! Which processes are the job's: those in the command's groups and, on Linux, every descendant.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::{fs, iter};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgrp, getpid};

pub struct Processes {
    /// The command, until it has been reaped.
    command: Option<Pid>,
    /// The group that the command started in, and the one that it has if it makes its own.
    groups: Vec<Pid>,
    /// The children from before the job: the guard, and those of a shell that ran `exec watchlock`.
    others: HashSet<Pid>,
}

impl Processes {
    /// From now on, a descendant whose parent ends becomes a child of this process, so that none gets out of sight.
    pub fn adopt_orphans() -> Self {
        // Some emulators refuse this. The job is then known by its groups and its living parents alone.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let children = children_by_parent().remove(&getpid()).unwrap_or_default();
        Self { command: None, groups: Vec::new(), others: children.iter().map(|child| child.id).collect() }
    }

    pub fn follow(&mut self, command: Pid, group: Pid) {
        (self.command, self.groups) = (Some(command), vec![group, command]);
    }

    /// For a child that has been reaped, whose id may now be given to another process.
    pub fn forget(&mut self, child: Pid) {
        self.others.remove(&child);
        self.command.take_if(|command| *command == child);
    }

    /// The command's groups, as `kill` takes them. One that has been seen empty is never named again.
    pub fn groups(&mut self) -> Vec<Pid> {
        self.groups.retain(|&group| Some(group) == self.command || exists(group_target(group)));
        self.groups.iter().copied().map(group_target).collect()
    }

    /// All of the job, as `kill` takes it.
    ///
    /// The table of processes changes while it is read, yet an empty answer is certain. Each of the job's processes
    /// descends from a child of this one, and that child stays in the table until this thread reaps it.
    pub fn left(&mut self) -> Vec<Pid> {
        let mut children = children_by_parent();
        let mut job = children.remove(&getpid()).unwrap_or_default();
        // The orphans of the other children are adopted too. Those are in this process's group, which the job is not.
        job.retain(|child| !self.others.contains(&child.id) && child.group != getpgrp());
        let mut next = 0;
        while let Some(parent) = job.get(next) {
            job.extend(children.remove(&parent.id).unwrap_or_default());
            next += 1;
        }

        // A signal to a group also reaches a process that is just being forked, so groups are named where they can be.
        let mut targets: BTreeSet<_> = self.groups().into_iter().collect();
        targets.extend(
            job.iter().filter(|process| process.id == process.group).map(|leader| group_target(leader.id)),
        );
        job.retain(|process| !targets.contains(&group_target(process.group)));
        targets.into_iter().chain(job.iter().map(|process| process.id)).collect()
    }
}

/// How `kill` names a whole group.
pub fn group_target(group: Pid) -> Pid {
    Pid::from_raw(-group.as_raw())
}

/// Whether this process descends from that one. Where there is no table of processes, whether that one is alive.
pub fn is_ancestor(id: u32) -> bool {
    let Some(id) = i32::try_from(id).ok().filter(|id| *id > 0).map(Pid::from_raw) else { return false };
    let ancestors = || iter::successors(Process::read(getpid()), |process| Process::read(process.parent));
    // A process in between may end during the walk. Its children then have a new parent, which the next walk finds.
    if has_table() { (0..3).any(|_| ancestors().any(|process| process.parent == id)) } else { exists(id) }
}

fn exists(target: Pid) -> bool {
    kill(target, None) != Err(Errno::ESRCH)
}

struct Process {
    id: Pid,
    parent: Pid,
    group: Pid,
}

impl Process {
    /// The line is "<id> (<name>) <state> <parent> <group> ...", and the name may hold any bytes.
    fn read(id: Pid) -> Option<Self> {
        let line = fs::read(format!("/proc/{id}/stat")).ok()?;
        let line = String::from_utf8_lossy(&line);
        let mut ids =
            line.rsplit_once(") ")?.1.split(' ').skip(1).map(|word| word.parse().ok().map(Pid::from_raw));
        Some(Self { id, parent: ids.next()??, group: ids.next()?? })
    }
}

/// A `/proc` that was mounted for another namespace has other numbers, which must never be signalled.
fn has_table() -> bool {
    cfg!(target_os = "linux")
        && fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == getpid().to_string().as_str())
}

fn children_by_parent() -> HashMap<Pid, Vec<Process>> {
    let entries = has_table().then(|| fs::read_dir("/proc").ok()).flatten().into_iter().flatten();
    let ids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Pid::from_raw));
    let mut children = HashMap::<_, Vec<_>>::new();
    for process in ids.filter_map(Process::read) {
        children.entry(process.parent).or_default().push(process);
    }
    children
}
