//! Redis's patterns, which go by bytes: `*`, `?`, `[a-c]`, `[^a]`, and `\` before a byte that is meant as it is.

pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.as_bytes(), text.as_bytes());
    // What followed the last star, and the text from where that was last tried.
    let mut retry: Option<(&[u8], &[u8])> = None;
    while let [byte, later @ ..] = text {
        if let [b'*', rest @ ..] = pattern {
            (pattern, retry) = (rest, Some((rest, text)));
        } else if let Some(rest) = after_match(pattern, *byte) {
            (pattern, text) = (rest, later);
        } else if let Some((rest, [_, shorter @ ..])) = retry {
            (pattern, text, retry) = (rest, shorter, Some((rest, shorter)));
        } else {
            return false;
        }
    }
    pattern.iter().all(|byte| *byte == b'*')
}

/// The rest of a pattern, if its first item matches `byte`.
fn after_match(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', set @ ..] => {
            let (is_member, rest) = in_set(set, byte);
            (!is_member, rest)
        }
        [b'[', set @ ..] => in_set(set, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

/// Also gives what follows the set.
fn in_set(mut set: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (ends, rest) = match set {
            [] => return (is_member, set),
            [b']', rest @ ..] => return (is_member, rest),
            [b'\\', only, rest @ ..] => ((only, only), rest),
            [first, b'-', last, rest @ ..] => ((first.min(last), first.max(last)), rest),
            [only, rest @ ..] => ((only, only), rest),
        };
        is_member |= (*ends.0..=*ends.1).contains(&byte);
        set = rest;
    }
}
