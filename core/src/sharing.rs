//! Requests that are ready together can share one script, which costs Redis far less than a script for each.

use crate::{Request, Script};

/// How requests of one kind share a script.
#[derive(Debug)]
pub(crate) struct Sharing {
    pub script: Script,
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

    /// What requests have to agree in, apart from where their keys are.
    pub fn likeness<'a>(&self, request: &'a Request) -> (&'static str, usize, Option<&'a str>) {
        let arguments = (!matches!(self.form, Form::Each)).then(|| request.later_arguments());
        (self.script.name(), request.words().len(), arguments)
    }

    pub fn combine<'a>(
        &'static self,
        requests: impl ExactSizeIterator<Item = &'a Request> + Clone,
    ) -> Option<Request> {
        let first = requests.clone().next()?;
        let mut shared = Request::new(&self.script, first.lane);
        let (key_count, word_count) = (first.key_count(), first.words().len());
        let column = |index| requests.clone().map(move |request| request.word(index));
        let differs = |index| column(index).any(|word| word != first.word(index));
        match self.form {
            // Its keys are each of `keys` for every request in turn. Its arguments are those that the requests have in
            // common, and then the owners. Where it needs holders that differ, the common one is empty and they come last.
            Form::CommonCase { keys, is_for_one_name, needs_holders } => {
                let names = if is_for_one_name { 1 } else { usize::MAX };
                keys.iter()
                    .flat_map(|&index| column(index).take(names))
                    .for_each(|key| _ = shared.push_key(&[key]));
                let lists_holders = needs_holders && differs(key_count + 1);
                shared.push(if lists_holders { "" } else { first.word(key_count + 1) });
                let holders = column(key_count + 1).filter(|_| lists_holders);
                for argument in first.words().skip(key_count + 2).chain(column(key_count)).chain(holders) {
                    shared.push(argument);
                }
            }
            Form::Each => {
                for key in requests.clone().flat_map(|request| request.words().take(key_count)) {
                    shared.push_key(&[key]);
                }
                let layout: String =
                    (key_count..word_count).map(|index| if differs(index) { '1' } else { '0' }).collect();
                shared.push_number(requests.len() as u64).push(&layout);
                for (index, digit) in (key_count..).zip(layout.bytes()) {
                    column(index)
                        .take(if digit == b'1' { usize::MAX } else { 1 })
                        .for_each(|word| _ = shared.push(word));
                }
            }
        }
        Some(shared)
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
