//! Random input for the parsers. `FUZZ_ROUNDS` says how much, and a failure names its seed.

use fastrand::Rng;
use serde_json::Value;

use crate::{FORM, JSON, fingerprint, key_of};

fn each_seed(check: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for seed in 0..std::env::var("FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse().unwrap()) {
        assert!(std::panic::catch_unwind(|| check(&mut Rng::with_seed(seed))).is_ok(), "seed {seed}");
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn mutated(rng: &mut Rng, input: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = (at + rng.usize(..3)).min(bytes.len());
        let from = rng.usize(..=input.len());
        let new = match rng.u8(..4) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => vec![pick(rng, b"\"\\{}[],:;=&%+-.eEu019 \r\n")],
            _ => input[from..(from + rng.usize(..12)).min(input.len())].to_vec(),
        };
        bytes.splice(at..end, new);
    }
    bytes
}

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..4)).map(|_| pick(rng, &['a', 'b', '1', '"', '\\', '/', '\n', '\0', 'é', '😀'])).collect()
}

fn value(rng: &mut Rng, depth: usize) -> Value {
    match rng.u8(..if depth < 4 { 7 } else { 5 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 | 3 => (rng.i64(-20..20) * pick(rng, &[1, 10, 1001])).into(),
        4 => text(rng).into(),
        5 => (0..rng.usize(..4)).map(|_| value(rng, depth + 1)).collect(),
        _ => Value::Object((0..rng.usize(..4)).map(|_| (text(rng), value(rng, depth + 1))).collect()),
    }
}

/// One of the many ways to write `value`.
fn spelled(rng: &mut Rng, value: &Value) -> String {
    let json = match value {
        Value::Number(number) => match (rng.u8(..4), number.as_i64().unwrap()) {
            (0, whole) => format!("{whole}.00"),
            (1, whole) => format!("{}e-2", whole * 100),
            (2, whole) => format!("{}E+3", whole as f64 / 1000.0),
            (_, whole) => whole.to_string(),
        },
        Value::String(text) if rng.bool() => {
            format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>())
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| spelled(rng, item)).collect::<Vec<_>>().join(","))
        }
        Value::Object(members) => {
            let member =
                |(name, item): (&String, _)| spelled(rng, &name.as_str().into()) + ":" + &spelled(rng, item);
            let mut members: Vec<_> = members.iter().map(member).collect();
            rng.shuffle(&mut members);
            format!("{{{}}}", members.join(","))
        }
        other => other.to_string(),
    };
    [pick(rng, &["", "", " ", "\r\n\t"]), &json, pick(rng, &["", "", " "])].concat()
}

fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-9,
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| is_same(a, b))
        }
        _ => a == b,
    }
}

#[test]
fn json_has_one_fingerprint_for_each_value() {
    each_seed(|rng| {
        let (a, b) = (value(rng, 0), value(rng, 0));
        let [first, again, other] = [&a, &a, &b].map(|it| fingerprint(JSON, spelled(rng, it)));
        assert_eq!((first == again, first == other), (true, a == b), "{a} and {b}");
    });
}

#[test]
fn damaged_json_is_read_as_serde_json_reads_it() {
    each_seed(|rng| {
        let original = value(rng, 0);
        let json = spelled(rng, &original);
        let damaged = mutated(rng, json.as_bytes());
        let (ours, shown) = (fingerprint(JSON, &damaged), damaged.escape_ascii());
        // This checks the grammar alone, so it takes half a surrogate pair and any exponent, as JSON does.
        let is_json = str::from_utf8(&damaged)
            .is_ok_and(|it| serde_json::from_str::<serde::de::IgnoredAny>(it).is_ok());
        // Only what has been parsed may be spaced otherwise.
        let spaced = fingerprint(JSON, [&damaged[..], b" "].concat());
        assert_eq!(ours == spaced, is_json, "{shown}");
        if let (Ok(read), true) = (serde_json::from_slice(&damaged), ours == fingerprint(JSON, &json)) {
            assert!(is_same(&original, &read), "{json} and {shown}");
        }
    });
}

#[test]
fn a_form_keeps_its_fingerprint_however_it_is_escaped() {
    each_seed(|rng| {
        let fields: Vec<_> = (0..2).map(|_| mutated(rng, b"a=1&b")).collect();
        let mut escaped = |field: &[u8]| {
            let is_plain = |rng: &mut Rng, byte: &u8| !b"&%+".contains(byte) && rng.bool();
            let bytes = field
                .iter()
                .map(|it| if is_plain(rng, it) { vec![*it] } else { format!("%{it:02x}").into() });
            fingerprint(FORM, [b"name=".to_vec(), bytes.flatten().collect()].concat())
        };
        let [first, again, other] = [0, 0, 1].map(|at| escaped(&fields[at]));
        assert_eq!((first == again, first == other), (true, fields[0] == fields[1]), "{fields:?}");
    });
}

#[test]
fn an_upload_is_compared_by_its_parts_and_damage_is_survived() {
    each_seed(|rng| {
        let contents: Vec<_> = (0..2).map(|_| mutated(rng, b"\r\n--\r\n\r\nscan")).collect();
        let mut upload = |content: &[u8]| {
            let boundary: String = (0..rng.usize(20..70)).map(|_| rng.alphanumeric()).collect();
            let head = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n");
            let body = [head.as_bytes(), content, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
            let kind = format!("multipart/form-data; boundary={boundary}");
            let damaged_kind = String::from_utf8_lossy(&mutated(rng, kind.as_bytes())).into_owned();
            fingerprint(&kind, mutated(rng, &body));
            fingerprint(&damaged_kind, &body);
            fingerprint(&kind, body)
        };
        let [first, again, other] = [0, 0, 1].map(|at| upload(&contents[at]));
        assert_eq!((first == again, first == other), (true, contents[0] == contents[1]), "{contents:?}");
    });
}

#[test]
fn a_printable_key_is_the_same_when_it_is_quoted() {
    each_seed(|rng| {
        let start = pick(rng, &[&b"8e03-978e"[..], br#""a \"b\" \\";c=1;d="e""#, b"ab==;c=:AA==:;d=?1"]);
        let Ok(key) = key_of(&mutated(rng, start)) else { return };
        if !key.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return;
        }
        let quoted = format!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\""));
        assert_eq!(key_of(quoted.as_bytes()), Ok(key));
    });
}
