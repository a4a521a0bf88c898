//! SHA-256 over a sequence of pieces.

use sha2::{Digest, Sha256};

/// Each piece comes after its length, so that no two sequences of pieces are hashed alike.
#[derive(Default)]
pub(super) struct Hasher(Sha256);

impl Hasher {
    pub fn add(&mut self, piece: impl AsRef<[u8]>) {
        self.add_count(piece.as_ref().len());
        self.0.update(piece);
    }

    pub fn add_count(&mut self, count: usize) {
        self.0.update((count as u64).to_le_bytes());
    }

    pub fn finish(self) -> [u8; 32] {
        self.0.finalize().into()
    }
}
