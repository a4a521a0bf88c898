//! Objects of options from JavaScript, read entry by entry into the core's own declarations.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::Deserializer;
use serde::de::{Error as _, MapAccess, Visitor};
use serde_bytes::ByteBuf;
use watchlock_core::{Error, OptionValue, duration_from_millis};

/// What is read from an object.
pub(crate) trait Options: Default {
    /// Reads the value of the entry with this name, in snake_case. Says whether it knows the name.
    fn set<'de, A: MapAccess<'de>>(
        &mut self,
        name: &str,
        value: &mut Entry<'de, A>,
    ) -> Result<bool, A::Error>;
}

/// An object whose next value is to be read.
pub(crate) struct Entry<'de, A>(A, PhantomData<&'de ()>);

impl<'de, A: MapAccess<'de>> Entry<'de, A> {
    pub fn read<T: serde::Deserialize<'de>>(&mut self) -> Result<T, A::Error> {
        self.0.next_value()
    }
}

impl<'de, A: MapAccess<'de>> OptionValue for Entry<'de, A> {
    type Error = A::Error;

    fn duration(&mut self) -> Result<Option<Duration>, A::Error> {
        let millis = self.read()?;
        duration_from_millis("a duration", millis, millis).map(Some).map_err(Self::refusal)
    }

    fn flag(&mut self) -> Result<Option<bool>, A::Error> {
        self.read()
    }

    fn count(&mut self) -> Result<Option<u32>, A::Error> {
        self.read()
    }

    fn text(&mut self) -> Result<String, A::Error> {
        self.read()
    }

    fn optional_text(&mut self) -> Result<Option<String>, A::Error> {
        self.read()
    }

    fn bytes(&mut self) -> Result<Option<Vec<u8>>, A::Error> {
        Ok(self.read::<Option<ByteBuf>>()?.map(ByteBuf::into_vec))
    }

    fn refusal(error: Error) -> A::Error {
        A::Error::custom(error)
    }
}

pub(crate) fn read<'de, T: Options, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_map(Reader(T::default()))
}

struct Reader<T>(T);

impl<'de, T: Options> Visitor<'de> for Reader<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, object: A) -> Result<T, A::Error> {
        let mut entry = Entry(object, PhantomData);
        while let Some(name) = entry.0.next_key::<&str>()? {
            let respelled =
                name.contains(|letter: char| letter.is_ascii_uppercase()).then(|| snake_case(name));
            if !self.0.set(respelled.as_deref().unwrap_or(name), &mut entry)? {
                return Err(A::Error::custom(format_args!("unknown option {name}")));
            }
        }
        Ok(self.0)
    }
}

fn snake_case(name: &str) -> String {
    let spell = |letter: char| {
        letter.is_ascii_uppercase().then_some('_').into_iter().chain([letter.to_ascii_lowercase()])
    };
    name.chars().flat_map(spell).collect()
}
