//! Requests that are ready together can share one script, which costs Redis far less than a script for each.

use crate::Script;

/// How requests of one kind share a script.
#[derive(Debug)]
pub(crate) struct Sharing {
    pub script: &'static Script,
    pub form: Form,
    /// How many may share it, so that it never blocks Redis for long.
    pub limit: usize,
    /// Another way, for a request that finds no company for this one.
    pub otherwise: Option<&'static Sharing>,
}

#[derive(Debug)]
pub(crate) enum Form {
    /// A script of its own for the common case, and for requests that differ only in their keys, owner and holder.
    ///
    /// It replies with a digit for each request, a space, and what all those with a `1` would have been told alone.
    /// Nothing has been done for those with a `0`, which are then sent alone.
    CommonCase {
        /// Which of a request's keys it takes.
        keys: &'static [usize],
        /// Whether the requests have to be about one name, whose keys are then given once.
        is_for_one_name: bool,
        /// Whether it needs each request's own holder, which has its label.
        needs_holders: bool,
    },
    /// The requests' own script, run for each in turn by `each.lua`. That saves less, but serves every case.
    Each,
}

type Replies<'a> = Box<dyn Iterator<Item = Option<&'a str>> + 'a>;

impl Sharing {
    pub fn is_for_one_name(&self) -> bool {
        matches!(self.form, Form::CommonCase { is_for_one_name: true, .. })
    }

    /// The reply for each of `count` requests in turn, where it was served.
    pub fn split<'a>(&self, reply: &'a str, count: usize) -> Option<Replies<'a>> {
        if let Form::Each = self.form {
            // A reply that has a NUL of its own makes too many.
            let replies = reply.split('\0');
            return (replies.clone().count() == count).then(|| Box::new(replies.map(Some)) as Replies<'a>);
        }
        let (digits, common) = reply.split_once(' ').filter(|(digits, _)| digits.len() == count)?;
        Some(Box::new(digits.bytes().map(move |digit| (digit == b'1').then_some(common))))
    }
}
