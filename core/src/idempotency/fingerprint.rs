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
    /// The path and the query, as they were sent.
    pub target: &'a [u8],
    /// The `Content-Type` header.
    pub content_type: &'a [u8],
    /// The `Content-Encoding` header, unless `body` has been decoded.
    pub content_encoding: &'a [u8],
    /// As it was sent or, where a parser has consumed that, as the parser's result is written in `content_type`.
    pub body: &'a [u8],
    /// What version 0.1 took for the body, where that was not `body`.
    pub former_body: Option<&'a [u8]>,
    /// The application's own fingerprint, which stands for the query and the body.
    pub custom: Option<&'a [u8]>,
}

impl Request<'_> {
    /// The fingerprint by content, and that of version 0.1, by bytes. An error completes "The body ...".
    pub(super) fn fingerprints(&self) -> Result<([u8; 32], [u8; 32]), String> {
        let line = [self.method.as_bytes(), b" ", self.target, b"\n"].concat();
        let former = Sha256::new_with_prefix(line).chain_update(self.former_body.unwrap_or(self.body));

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
            self.hash_body(&mut hasher)?;
        }
        Ok((hasher.finish(), former.finalize().into()))
    }

    fn hash_body(&self, hasher: &mut Hasher) -> Result<(), String> {
        if self.body.is_empty() {
            return Ok(());
        }
        let encoding = self.content_encoding.trim_ascii().to_ascii_lowercase();
        let encoding = if encoding == b"identity" { &[] } else { encoding.as_slice() };
        hasher.add(encoding);
        let Some(media) = str::from_utf8(self.content_type).ok().and_then(|text| text.trim().parse().ok())
        else {
            hasher.add(self.content_type);
            hasher.add(self.body);
            return Ok(());
        };
        hasher.add(without_incidentals(&media));

        let is_json = media.subtype() == mime::JSON || media.suffix() == Some(mime::JSON);
        let is_utf_8 = media.get_param(mime::CHARSET).is_none_or(|charset| is_utf_8(charset.as_str()));
        if !encoding.is_empty() {
            hasher.add(self.content_type);
            hasher.add(self.body);
        } else if is_json && is_utf_8 {
            hasher.add(json::canonical(self.body)?);
        } else if media.essence_str() == mime::APPLICATION_WWW_FORM_URLENCODED.essence_str() {
            form::hash_urlencoded(hasher, self.body);
        } else if media.type_() == mime::MULTIPART {
            let boundary =
                media.get_param(mime::BOUNDARY).ok_or("is multipart content without a boundary")?;
            form::hash_multipart(hasher, self.body, boundary.as_str())?;
        } else {
            hasher.add(self.body);
        }
        Ok(())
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
