//! The bounds on durations, and how an error names the option that broke one.

use std::time::Duration;

use crate::Error;

/// Durations beyond this mean "no limit" where there can be none, and are refused elsewhere.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
pub(super) const SHORTEST_WATCHDOG_TIMEOUT: Duration = Duration::from_millis(100);
pub(crate) const SHORTEST_LEASE: Duration = Duration::from_millis(10);
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);

/// How a host's language writes the names of options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    /// As in `watchdog_timeout`.
    #[default]
    SnakeCase,
    /// As in `watchdogTimeout`.
    CamelCase,
}

impl Spelling {
    /// The host's name for an option.
    pub fn of(self, option: &str) -> String {
        let mut words = option.split('_');
        match self {
            Self::SnakeCase => option.into(),
            Self::CamelCase => {
                words.next().into_iter().map(String::from).chain(words.map(capitalised)).collect()
            }
        }
    }

    pub(crate) fn bounded(
        self,
        option: &str,
        value: Option<Duration>,
        least: Duration,
    ) -> Result<Option<Duration>, Error> {
        let problem = match value {
            Some(value) if value < least => format!("({value:?}) must be at least {least:?}"),
            Some(Duration::MAX) => "(infinity) must be at most 10 years".into(),
            Some(value) if value > LONGEST => format!("({value:?}) must be at most 10 years"),
            _ => return Ok(value),
        };
        Err(Error::InvalidArgument(format!("{} {problem}", self.of(option))))
    }
}

fn capitalised(word: &str) -> String {
    word.char_indices()
        .map(|(index, letter)| if index == 0 { letter.to_ascii_uppercase() } else { letter })
        .collect()
}

pub(crate) fn finite(value: Duration) -> Option<Duration> {
    (value <= LONGEST).then_some(value)
}
