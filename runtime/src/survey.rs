//! The servers behind a client, for the `watchlock` command.

use std::sync::Arc;

use redis::RedisConnectionInfo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use watchlock_core::router::{Address, Arrangement};
use watchlock_core::{Cause, Command, Error, Notice};

use crate::dial::Stream;
use crate::handle::ClientHandle;
use crate::mailbox::{Message, Recipient};

/// A connection, encrypted or not.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A server that takes writes.
pub struct Primary {
    /// Its host and port, or its socket.
    pub address: Address,
    handle: ClientHandle,
}

impl Primary {
    /// Connects with the client's certificates. Safe to drop.
    pub async fn dial(&self) -> std::io::Result<Box<dyn Duplex>> {
        match self.handle.shared().dialler.dial(&self.address).await {
            Ok(Stream::Plain(stream)) => Ok(Box::new(stream)),
            Ok(Stream::Tls(stream)) => Ok(stream),
            Err(failure) => Err(std::io::Error::other(failure.cause())),
        }
    }

    /// The login and the database of the client's URL.
    pub fn settings(&self) -> RedisConnectionInfo {
        let endpoint = &self.handle.shared().dialler.endpoint;
        let settings =
            RedisConnectionInfo::default().set_skip_set_lib_name().set_db(endpoint.database.into());
        match (&endpoint.login.username, &endpoint.login.password) {
            (Some(user), password) => {
                settings.set_username(user).set_password(password.as_deref().unwrap_or(""))
            }
            (None, Some(password)) => settings.set_password(password),
            (None, None) => settings,
        }
    }
}

/// The servers that a client's locks live on.
pub struct Survey {
    /// How they are arranged.
    pub arrangement: Arrangement,
    /// Every primary.
    pub primaries: Vec<Primary>,
}

struct Reply(mpsc::UnboundedSender<Message>);

impl Recipient for Reply {
    fn post(&self, message: Message) {
        _ = self.0.send(message);
    }
}

impl Survey {
    /// Finds a client's primaries. Safe to drop.
    pub async fn of(handle: &ClientHandle) -> Result<Self, Error> {
        if handle.shared().dialler.endpoint.is_memory() {
            return Err(Error::InvalidArgument("memory:// has no servers".into()));
        }
        // Any request makes the router find them, even one that is then refused.
        let (reply, mut replies) = mpsc::unbounded_channel();
        handle.start(Command::Ping, Arc::new(Reply(reply)));
        let outcome = replies.recv().await;
        match (handle.shared().with_engine(|engine| engine.transport().primaries()), outcome) {
            (Some((arrangement, addresses)), _) => {
                let primaries =
                    addresses.into_iter().map(|address| Primary { address, handle: handle.clone() });
                Ok(Self { arrangement, primaries: primaries.collect() })
            }
            (None, Some(Message::Notice(Notice::Finished(_, Err(error))))) => Err(error),
            (None, _) => Err(Error::unavailable(Cause::Other, "Redis is unavailable: no server is known")),
        }
    }
}
