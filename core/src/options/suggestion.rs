//! What to suggest for a name that is not known.

/// The known name that `unknown` most resembles, if any is near enough to be what was meant.
pub fn nearest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_NAME: usize = 64;
    let plain = |name: &str| name.replace(['_', '-'], "").to_ascii_lowercase();
    let unknown = (unknown.len() <= LONGEST_NAME).then(|| plain(unknown))?;
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&unknown, &plain(name)), name));
    scored.filter(|(score, _)| *score > 0.8).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}
