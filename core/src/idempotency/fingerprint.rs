//! When two requests are the same one. Records outlive a deploy, so these digests must never change.

use std::borrow::Cow;

use mime::Mime;
use percent_encoding::percent_decode;
use sha2::{Digest, Sha256};

use super::hasher::Hasher;
use super::{form, json};

/// What an adapter captured of a request. A header that is missing is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// In upper case.
    pub method: &'a str,
    /// The scheme and the host, as the application sees them. They only tell whether a redirect has been followed.
    pub origin: &'a str,
    /// The path and the query, as they were sent.
    pub target: &'a [u8],
    /// The `Content-Type` header.
    pub content_type: &'a [u8],
    /// The `Content-Encoding` header, unless `body` has been decoded.
    pub content_encoding: &'a [u8],
    /// As it was sent or, where a parser has consumed that, as the parser's result is written in `content_type`.
    pub body: &'a [u8],
    /// The application's own fingerprint, which stands for the query and the body.
    pub custom: Option<&'a [u8]>,
    /// The application's label. It may come from a header, so one that is too long is cut.
    pub label: Option<&'a str>,
    /// Whether the application has given a `recover`.
    pub recovers: bool,
}

/// The fingerprint in a record of version 0.1, which went by bytes. `target` has one character for each byte.
pub(super) fn former(method: &str, target: &str, body: &[u8]) -> [u8; 32] {
    let line: Vec<_> = format!("{method} {target}\n").chars().map(|character| character as u8).collect();
    Sha256::new_with_prefix(line).chain_update(body).finalize().into()
}

impl Request<'_> {
    /// The same for requests with the same content.
    pub(super) fn fingerprint(&self) -> [u8; 32] {
        let mut halves = self.target.splitn(2, |byte| *byte == b'?');
        let (path, query) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
        let mut hasher = Hasher::default();
        hasher.add(self.method);
        let segments = || path.split(|byte| *byte == b'/');
        hasher.add_count(segments().count());
        segments().for_each(|segment| hasher.add(Cow::from(percent_decode(segment))));
        if let Some(custom) = self.custom {
            hasher.add("custom");
            hasher.add(custom);
        } else {
            hasher.add("content");
            form::hash_urlencoded(&mut hasher, query);
            self.hash_body(&mut hasher);
        }
        hasher.finish()
    }

    fn hash_body(&self, hasher: &mut Hasher) {
        if self.body.is_empty() {
            return;
        }
        let encoding = self.content_encoding.trim_ascii().to_ascii_lowercase();
        let encoding = if encoding == b"identity" { &[] } else { encoding.as_slice() };
        hasher.add(encoding);
        let Some(media) = str::from_utf8(self.content_type).ok().and_then(|text| text.trim().parse().ok())
        else {
            hasher.add(self.content_type);
            hasher.add(self.body);
            return;
        };
        hasher.add(without_incidentals(&media));

        let is_json = media.subtype() == mime::JSON || media.suffix() == Some(mime::JSON);
        let is_utf_8 = media.get_param(mime::CHARSET).is_none_or(|charset| is_utf_8(charset.as_str()));
        if !encoding.is_empty() {
            hasher.add(self.content_type);
            hasher.add(self.body);
        } else if is_json && is_utf_8 {
            match json::canonical(self.body) {
                Some(canonical) => hasher.add(canonical),
                None => self.hash_unparsed(hasher),
            }
        } else if media.essence_str() == mime::APPLICATION_WWW_FORM_URLENCODED.essence_str() {
            form::hash_urlencoded(hasher, self.body);
        } else if media.type_() == mime::MULTIPART {
            match media.get_param(mime::BOUNDARY).and_then(|it| form::parts(self.body, it.as_str())) {
                Some(parts) => form::hash_fields(hasher, parts),
                None => self.hash_unparsed(hasher),
            }
        } else {
            hasher.add(self.body);
        }
    }

    /// The application's parser may take what ours does not, such as `NaN`. The word keeps it from any parsed body.
    fn hash_unparsed(&self, hasher: &mut Hasher) {
        hasher.add("unparsed");
        hasher.add(self.body);
    }
}

fn is_utf_8(charset: &str) -> bool {
    charset.eq_ignore_ascii_case("utf-8") || charset.eq_ignore_ascii_case("utf8")
}

/// A media type without what clients add or leave out at will: the boundary, and a charset of UTF-8.
fn without_incidentals(media: &Mime) -> String {
    let parameters = media.params().filter(|(name, value)| {
        *name != mime::BOUNDARY && !(*name == mime::CHARSET && is_utf_8(value.as_str()))
    });
    let mut parameters: Vec<_> = parameters.map(|(name, value)| format!(";{name}=\"{value}\"")).collect();
    parameters.sort();
    media.essence_str().to_owned() + &parameters.concat()
}
