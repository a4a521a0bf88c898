//! A sorted set, as a plain list: a lock's are short.

use std::ops::Range;

/// Ordered by score, and then by member.
#[derive(Clone, Default)]
pub(crate) struct SortedSet(Vec<(f64, String)>);

impl SortedSet {
    pub fn members(&self) -> &[(f64, String)] {
        &self.0
    }

    pub fn score(&self, member: &str) -> Option<f64> {
        self.0.iter().find(|(_, other)| other == member).map(|(score, _)| *score)
    }

    /// Says whether the member is new.
    pub fn add(&mut self, score: f64, member: &str) -> bool {
        let is_new = !self.remove(member);
        let rank = self.0.partition_point(|other| (other.0, other.1.as_str()) < (score, member));
        self.0.insert(rank, (score, member.into()));
        is_new
    }

    pub fn remove(&mut self, member: &str) -> bool {
        let rank = self.0.iter().position(|(_, other)| other == member);
        rank.map(|rank| self.0.remove(rank)).is_some()
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>) -> usize {
        self.0.drain(ranks).count()
    }

    /// The ranks from `start` to `stop` inclusive, where a negative one counts from the end.
    pub fn ranks(&self, start: i64, stop: i64) -> Range<usize> {
        let length = self.0.len() as i64;
        let resolve = |rank: i64| if rank < 0 { rank + length } else { rank };
        let start = resolve(start).clamp(0, length);
        start as usize..resolve(stop).saturating_add(1).clamp(start, length) as usize
    }

    /// The ranks between two scores, of which one that begins with `(` is left out.
    pub fn ranks_by_score(&self, min: &str, max: &str) -> Result<Range<usize>, String> {
        let ((min, excludes_min), (max, excludes_max)) = (bound(min)?, bound(max)?);
        let start = self.0.partition_point(|(score, _)| *score < min || (excludes_min && *score == min));
        let end = self.0.partition_point(|(score, _)| *score < max || (!excludes_max && *score == max));
        Ok(start..end.max(start))
    }
}

fn bound(word: &str) -> Result<(f64, bool), String> {
    let exclusive = word.strip_prefix('(');
    Ok((parse_score(exclusive.unwrap_or(word))?, exclusive.is_some()))
}

pub(crate) fn parse_score(word: &str) -> Result<f64, String> {
    word.parse()
        .ok()
        .filter(|score: &f64| !score.is_nan())
        .ok_or_else(|| "ERR value is not a valid float".into())
}
