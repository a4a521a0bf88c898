//! One encoding for all the ways to write a JSON value: spacing, the order of members, escapes and number formats.
//!
//! Numbers are compared as exact decimals, never as floats, and repeated members are all kept. So values that
//! some parser could tell apart stay apart.

use hifijson::escape::Lex as _;
use hifijson::num::LexWrite as _;
use hifijson::str::LexWrite as _;
use hifijson::token::Lex as _;
use hifijson::{Expect, Read as _, SliceLexer};

const MAX_DEPTH: usize = 128;
/// UTF-8 has neither of these bytes. The second comes before the four hex digits of half a surrogate pair.
const END_OF_STRING: u8 = 0xFF;
const SURROGATE: u8 = 0xFE;

/// Nothing, if the body is not JSON or is nested too deeply.
pub fn canonical(body: &[u8]) -> Option<Vec<u8>> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    str::from_utf8(body).ok()?;
    let mut encoder = Encoder { output: Vec::with_capacity(body.len() + 16), ..Encoder::default() };
    SliceLexer::new(body)
        .exactly_one(SliceLexer::ws_peek, |next, lexer| encoder.value(next, lexer, 0))
        .ok()?;
    Some(encoder.output)
}

/// Where a member of an object lies in the output.
struct Member {
    start: usize,
    end_of_name: usize,
    end: usize,
}

#[derive(Default)]
struct Encoder {
    output: Vec<u8>,
    /// Those of the open objects, outermost first.
    members: Vec<Member>,
    unsorted: Vec<u8>,
}

type Lexed = Result<(), hifijson::Error>;

impl Encoder {
    fn value(&mut self, next: u8, lexer: &mut SliceLexer<'_>, depth: usize) -> Lexed {
        match next {
            b'"' => self.string(lexer.discarded())?,
            b'0'..=b'9' | b'-' => self.number(lexer.num_bytes().validated()?.0),
            b'[' | b'{' if depth == MAX_DEPTH => return Err(hifijson::Error::Depth),
            b'[' => {
                self.output.push(b'[');
                lexer
                    .discarded()
                    .seq(b']', SliceLexer::ws_peek, |next, lexer| self.value(next, lexer, depth + 1))?;
                self.output.push(b']');
            }
            b'{' => self.object(lexer.discarded(), depth + 1)?,
            _ => {
                lexer.null_or_bool().ok_or(Expect::Value)?;
                self.output.push(next);
            }
        }
        Ok(())
    }

    fn object(&mut self, lexer: &mut SliceLexer<'_>, depth: usize) -> Lexed {
        self.output.push(b'{');
        let (first, base) = (self.members.len(), self.output.len());
        lexer.seq(b'}', SliceLexer::ws_peek, |next, lexer| -> Lexed {
            let start = self.output.len();
            lexer.expect(|_| Some(next), b'"').ok_or(Expect::String)?;
            self.string(lexer)?;
            let end_of_name = self.output.len();
            lexer.expect(SliceLexer::ws_peek, b':').ok_or(Expect::Colon)?;
            self.value(lexer.ws_peek().ok_or(Expect::Value)?, lexer, depth)?;
            self.members.push(Member { start, end_of_name, end: self.output.len() });
            Ok(())
        })?;

        let members = &mut self.members[first..];
        let name = |member: &Member| &self.output[member.start..member.end_of_name];
        if !members.is_sorted_by_key(name) {
            // The sort is stable, since the order of a repeated name decides which of its values counts.
            members.sort_by_key(name);
            self.unsorted.clear();
            self.unsorted.extend_from_slice(&self.output[base..]);
            self.output.truncate(base);
            for member in members {
                self.output.extend_from_slice(&self.unsorted[member.start - base..member.end - base]);
            }
        }
        self.members.truncate(first);
        self.output.push(b'}');
        Ok(())
    }

    fn string(&mut self, lexer: &mut SliceLexer<'_>) -> Result<(), hifijson::str::Error> {
        self.output.push(b'"');
        let plain = |bytes: &mut &[u8], output: &mut &mut Vec<u8>| {
            output.extend_from_slice(bytes);
            Ok::<_, hifijson::str::Error>(())
        };
        lexer
            .str_fold(&mut self.output, plain, |lexer, output| Ok(unescape(lexer, output)?))?
            .push(END_OF_STRING);
        Ok(())
    }

    /// Writes the digits without zeros at either end, and then the power of ten.
    fn number(&mut self, text: &[u8]) {
        let at = text.iter().position(|byte| matches!(byte, b'e' | b'E')).unwrap_or(text.len());
        let (mantissa, exponent) = text.split_at(at);
        let exponent =
            exponent.get(1..).map_or(Some(0), |digits| str::from_utf8(digits).ok()?.parse::<i32>().ok());
        let Some(exponent) = exponent else {
            // Far beyond any number type, so it is compared as it was written.
            return self.output.extend([b"#", text, b";"].concat());
        };
        let is_significant = |byte: &u8| matches!(byte, b'1'..=b'9');
        let (Some(first), Some(last)) =
            (mantissa.iter().position(is_significant), mantissa.iter().rposition(is_significant))
        else {
            return self.output.push(b'0');
        };
        let point = mantissa.iter().position(|byte| *byte == b'.').unwrap_or(mantissa.len());
        let power = i64::from(exponent) + point as i64 - last as i64 - i64::from(last < point);
        self.output.push(if text.starts_with(b"-") { b'-' } else { b'+' });
        self.output.extend(mantissa[first..=last].iter().filter(|byte| **byte != b'.'));
        if power != 0 {
            self.output.push(b'e');
            self.output.extend_from_slice(itoa::Buffer::new().format(power).as_bytes());
        }
        self.output.push(b';');
    }
}

/// JSON allows half a surrogate pair, which JavaScript makes when it cuts a string within an emoji.
fn unescape(lexer: &mut SliceLexer<'_>, output: &mut Vec<u8>) -> Result<(), hifijson::escape::Error> {
    let character = match lexer.take_next().ok_or(hifijson::escape::Error::Eof)? {
        b'u' => {
            let unit = lexer.hex::<u16>()?;
            let mut ahead = SliceLexer::new(lexer.as_slice());
            let next = ahead.strip_prefix(b"\\u").then(|| ahead.hex::<u16>().ok()).flatten();
            let Some(Ok(character)) = char::decode_utf16([unit].into_iter().chain(next)).next() else {
                output.push(SURROGATE);
                output.extend(format!("{unit:04x}").bytes());
                return Ok(());
            };
            if character.len_utf16() == 2 {
                *lexer = ahead;
            }
            character
        }
        other => lexer.escape(other)?,
    };
    output.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    Ok(())
}
