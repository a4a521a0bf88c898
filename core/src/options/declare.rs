//! Each option is declared once, with the way to read it. A binding then sets options by name.

use std::time::Duration;

use crate::Error;

/// The value that a host has been given for one option. `None` takes the option's default.
pub trait OptionValue {
    /// How the host refuses a value.
    type Error;

    /// Reads it as a duration.
    fn duration(&mut self) -> Result<Option<Duration>, Self::Error>;

    /// Reads it as a boolean.
    fn flag(&mut self) -> Result<Option<bool>, Self::Error>;

    /// Reads it as a whole number.
    fn count(&mut self) -> Result<Option<u32>, Self::Error>;

    /// Reads it as text.
    fn text(&mut self) -> Result<String, Self::Error>;

    /// Reads it as text, unless it is the host's null.
    fn optional_text(&mut self) -> Result<Option<String>, Self::Error>;

    /// Reads it as bytes, or as text in UTF-8.
    fn bytes(&mut self) -> Result<Option<Vec<u8>>, Self::Error>;

    /// The host's form of an error of the core's.
    fn refusal(error: Error) -> Self::Error;

    /// Reads it as a duration that may be turned off, which is what the host's null does.
    fn limit(&mut self) -> Result<Option<Duration>, Self::Error> {
        Ok(self.duration()?.or(Some(Duration::MAX)))
    }

    /// Reads it as one of a few words.
    fn word<T: std::str::FromStr<Err = Error>>(&mut self) -> Result<T, Self::Error> {
        self.text()?.parse().map_err(Self::refusal)
    }
}

/// Declares a struct of options. After each field's `=` is the method of [`OptionValue`] that reads it; a field
/// without one is not the user's to set.
macro_rules! options {
    ($(#[$doc:meta])* pub struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty $(= $read:ident)?,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $kind,)*
        }

        impl $name {
            /// Sets the option with this name, in snake_case. Says whether there is one.
            pub fn set<V: $crate::OptionValue>(&mut self, name: &str, value: &mut V) -> Result<bool, V::Error> {
                match name {
                    $($(stringify!($field) => self.$field = value.$read()?,)?)*
                    _ => return Ok(false),
                }
                Ok(true)
            }
        }
    };
}

pub(crate) use options;
