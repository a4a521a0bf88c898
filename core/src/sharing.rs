//! Requests that are ready together can share one script, which costs Redis far less than a script for each.
//!
//! A shared script covers only the common case. Its reply is a digit for each request, a space, and what all those
//! with a `1` would have been told alone. Nothing has been done for those with a `0`, which are then sent alone.

use crate::{Request, Script};

/// How requests of one kind share a script. They may differ only in their keys, their owner and their holder.
#[derive(Debug)]
pub(crate) struct Sharing {
    pub script: Script,
    /// Which of a request's keys the script takes.
    pub keys: &'static [usize],
    /// Whether the requests have to be about one name, whose keys are then given once.
    pub is_for_one_name: bool,
    /// Whether the script needs each request's own holder, which has its label.
    pub needs_holders: bool,
    /// How many may share it, so that it never blocks Redis for long.
    pub limit: usize,
}

impl Sharing {
    /// The script's keys are each of `keys` for every request in turn. Its arguments are those that the requests have
    /// in common, and then the owner of each. Where it needs holders that differ, the common one is empty, and the
    /// holder of each comes last.
    pub fn combine<'a>(
        &'static self,
        requests: impl Iterator<Item = &'a Request> + Clone,
    ) -> Option<Request> {
        let first = requests.clone().next()?;
        let mut shared = Request::new(&self.script, first.lane);
        for &index in self.keys {
            for request in requests.clone().take(if self.is_for_one_name { 1 } else { usize::MAX }) {
                shared.push_key(&[request.word(index)]);
            }
        }
        let holders = requests.clone().map(|request| request.word(request.key_count() + 1));
        let holder = first.word(first.key_count() + 1);
        let lists_holders = self.needs_holders && holders.clone().any(|other| other != holder);
        shared.push(if lists_holders { "" } else { holder });
        for argument in first.words().skip(first.key_count() + 2) {
            shared.push(argument);
        }
        for request in requests {
            shared.push(request.word(request.key_count()));
        }
        if lists_holders {
            holders.for_each(|holder| _ = shared.push(holder));
        }
        Some(shared)
    }
}

/// The reply for each of `count` requests in turn, where it was served.
pub(crate) fn split(reply: &str, count: usize) -> Option<impl Iterator<Item = Option<&str>>> {
    let (digits, common) = reply.split_once(' ').filter(|(digits, _)| digits.len() == count)?;
    Some(digits.bytes().map(move |digit| (digit == b'1').then_some(common)))
}
