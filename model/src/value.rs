//! What a server says.

/// A reply, in the types of RESP2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A missing value.
    Nil,
    /// An integer.
    Integer(i64),
    /// A bulk string.
    Text(String),
    /// A simple string, such as `OK`.
    Status(&'static str),
    /// An array.
    List(Vec<Value>),
}

/// A reply, or the text of an error reply.
pub type Reply = Result<Value, String>;

/// What `PUBLISH` sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The channel.
    pub channel: String,
    /// The payload.
    pub payload: String,
}
