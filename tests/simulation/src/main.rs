//! `watchlock-simulation COUNT [FIRST]` runs seeds until one fails; `watchlock-simulation replay SEED` traces one.

use std::process::ExitCode;
use std::time::Instant;

use watchlock_simulation::{Tally, replay, run};

const SHORT_TRACE: usize = 40;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let numbers: Vec<Option<u64>> = arguments.iter().map(|word| word.parse().ok()).collect();
    match numbers[..] {
        [None, Some(seed)] if arguments[0] == "replay" => show(seed, usize::MAX),
        [Some(count)] => search(0, count),
        [Some(count), Some(first)] => search(first, count),
        _ => {
            eprintln!("usage: watchlock-simulation COUNT [FIRST] | replay SEED");
            ExitCode::from(2)
        }
    }
}

fn search(first: u64, count: u64) -> ExitCode {
    let (started, mut tally) = (Instant::now(), Tally::default());
    for (done, seed) in (1_u64..).zip(first..first.saturating_add(count)) {
        if run(seed, &mut tally).is_err() {
            show(seed, SHORT_TRACE);
            println!("for the whole trace: make replay SEED={seed}");
            return ExitCode::FAILURE;
        }
        if done % 50_000 == 0 {
            eprintln!("{done} seeds in {:.0?}", started.elapsed());
        }
    }
    for (what, times) in &tally.0 {
        println!("{times:>12}  {what}");
    }
    println!("{count} seeds from {first} passed in {:.1?}", started.elapsed());
    ExitCode::SUCCESS
}

fn show(seed: u64, lines: usize) -> ExitCode {
    let (result, recording) = replay(seed);
    let skipped = recording.trace.len().saturating_sub(lines);
    for line in recording.trace.iter().take(1).chain(recording.trace.iter().skip(skipped.max(1))) {
        println!("{line}");
    }
    let Err(violation) = result else {
        println!("seed {seed} passed");
        return ExitCode::SUCCESS;
    };
    println!("seed {seed} broke {:?}: {}", violation.promise, violation.detail);
    ExitCode::FAILURE
}
