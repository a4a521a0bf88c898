//! What is said to Redis and stored in it: keys, scripts, requests and replies.

pub(crate) mod holder;
pub(crate) mod keys;
pub(crate) mod reply;
pub(crate) mod request;
pub(crate) mod script;
pub(crate) mod scripts;
pub(crate) mod sharing;
