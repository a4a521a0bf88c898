//! One name of a lock that may have several.

use std::sync::Arc;

use crate::LockSpec;
use crate::inspection::note::Subject;
use crate::protocol::keys::Target;

#[derive(Clone)]
pub(crate) struct Name {
    pub spec: Arc<LockSpec>,
    pub index: usize,
}

impl Name {
    pub fn target(&self) -> &Target {
        &self.spec.targets[self.index]
    }

    pub fn text(&self) -> &str {
        self.target().name()
    }

    pub fn subject(&self) -> Subject {
        Subject::new(&self.spec, self.text())
    }
}
