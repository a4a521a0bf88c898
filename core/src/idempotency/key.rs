//! The header's value: a structured-field string (RFC 9651), or opaque text as most clients send it.

use std::convert::Infallible;

use sfv::visitor::{Ignored, ItemVisitor, ParameterVisitor, parameter_visitor_with};
use sfv::{BareItemFromInput, Parser};

const MAX_KEY_LENGTH: usize = 255;
/// Room for the longest key with every character escaped, and for parameters.
const MAX_VALUE_BYTES: usize = 1024;
const TOO_LONG: &str = "must be at most 255 bytes long";

/// Only a quoted key has parameters, which are no part of it. An error completes "The header ...".
pub fn parse(value: &str) -> Result<String, &'static str> {
    if value.len() > MAX_VALUE_BYTES {
        return Err(TOO_LONG);
    }
    let key: String = match value.trim_ascii() {
        quoted if quoted.starts_with('"') => {
            let string = Parser::new(quoted).parse_item_with_visitor(StringItem).ok().flatten();
            string.ok_or("begins with a quote, and so must be one structured-field string")?
        }
        bare => bare.into(),
    };
    match key.chars().count() {
        0 => Err("must not be empty"),
        1..=MAX_KEY_LENGTH => Ok(from_utf_8(&key).unwrap_or(key)),
        _ => Err(TOO_LONG),
    }
}

/// Servers give a header as Latin-1, although most clients write it in UTF-8.
fn from_utf_8(latin_1: &str) -> Option<String> {
    String::from_utf8(latin_1.chars().map(|it| u8::try_from(it).ok()).collect::<Option<_>>()?).ok()
}

struct StringItem;

impl<'de> ItemVisitor<'de> for StringItem {
    type Out = Option<String>;
    type Error = Infallible;

    fn bare_item(
        self,
        item: BareItemFromInput<'de>,
    ) -> Result<impl ParameterVisitor<'de, Out = Self::Out>, Infallible> {
        let string = item.as_string().map(|string| string.as_str().to_owned());
        Ok(parameter_visitor_with(Ignored, |()| Ok(string)))
    }
}
