//! Query strings, forms and uploads, as named fields whose encoding and order do not count.

use std::borrow::Cow;
use std::convert::Infallible;

use futures_util::{FutureExt, stream};
use percent_encoding::percent_decode;

use super::hasher::Hasher;

/// Hashes `application/x-www-form-urlencoded`. Fields stay bytes, since as text `%FE` and `%FF` would be the same.
pub fn hash_urlencoded(hasher: &mut Hasher, text: &[u8]) {
    let text: Vec<u8> = text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    let fields = text.split(|byte| *byte == b'&').filter(|field| !field.is_empty()).map(|field| {
        let mut halves = field.splitn(2, |byte| *byte == b'=');
        [halves.next(), halves.next()].map(|half| Cow::from(percent_decode(half.unwrap_or_default())))
    });
    hash_fields(hasher, fields.collect());
}

/// Each part's name, and a hash of its headers and content. Nothing, if the body is not multipart with that boundary.
pub fn parts(body: &[u8], boundary: &str) -> Option<Vec<[Vec<u8>; 2]>> {
    let body = stream::iter([Ok::<_, Infallible>(body.to_vec())]);
    let mut multipart = multer::Multipart::new(body, boundary);
    let read = async {
        let mut fields = Vec::new();
        while let Some(part) = multipart.next_field().await? {
            let name = part.name().unwrap_or_default().as_bytes().to_vec();
            let headers = part.headers().iter().map(|(name, value)| [name.as_ref(), value.as_bytes()]);
            let mut content = Hasher::default();
            hash_fields(&mut content, headers.collect());
            content.add(part.bytes().await?);
            fields.push([name, content.finish().to_vec()]);
        }
        Ok::<_, multer::Error>(fields)
    };
    // The whole body is there, so the parser could only wait for what is missing from it.
    read.now_or_never()?.ok()
}

/// Fields that build one value keep their order: `a=1&a=2`, and `items[][id]=1&items[][size]=2`.
pub fn hash_fields<Bytes: AsRef<[u8]>>(hasher: &mut Hasher, mut fields: Vec<[Bytes; 2]>) {
    fn root(name: &[u8]) -> Option<&[u8]> {
        name.split(|byte| matches!(byte, b'[' | b'.')).next()
    }
    fields.sort_by(|[a, _], [b, _]| root(a.as_ref()).cmp(&root(b.as_ref())));
    hasher.add_count(fields.len());
    fields.iter().flatten().for_each(|bytes| hasher.add(bytes));
}
