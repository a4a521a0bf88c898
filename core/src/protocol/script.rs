//! One Lua script, put together from its parts when it is first used.

use once_cell::race::OnceBox;

/// A Lua script. Every one is safe to run twice or late.
pub struct Script {
    name: &'static str,
    parts: &'static [&'static str],
    /// A script that its parts call as `run`. It has to begin with `short`, which is then needed only once.
    inner: Option<&'static Script>,
    /// These take no lock, which the child of a fork could find held for ever.
    source: OnceBox<String>,
    sha1: OnceBox<String>,
}

impl Script {
    pub(crate) const fn new(name: &'static str, parts: &'static [&'static str]) -> Self {
        Self { name, parts, inner: None, source: OnceBox::new(), sha1: OnceBox::new() }
    }

    pub(crate) const fn around(mut self, inner: &'static Script) -> Self {
        self.inner = Some(inner);
        self
    }

    /// The primitive and the verb, as in `lock acquire`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The text, for `EVAL`.
    pub fn source(&self) -> &str {
        self.source.get_or_init(|| {
            let inner = self.inner.and_then(|inner| inner.parts.split_first());
            let run = inner.map(|(short, rest)| {
                format!("{short}local function run(KEYS, ARGV)\n{}end\n", rest.concat())
            });
            format!("-- watchlock {}\n{}{}", self.name, run.unwrap_or_default(), self.parts.concat()).into()
        })
    }

    /// The digest, for `EVALSHA`.
    pub fn sha1(&self) -> &str {
        (self.sha1).get_or_init(|| sha1_smol::Sha1::from(self.source()).hexdigest().into())
    }

    /// The first two words of the command that runs it.
    pub fn command(&self, with_source: bool) -> [&str; 2] {
        if with_source { ["EVAL", self.source()] } else { ["EVALSHA", self.sha1()] }
    }
}

impl std::fmt::Debug for Script {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.name)
    }
}
