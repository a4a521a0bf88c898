//! Making a connection: the name lookup, TCP or a Unix socket, and the TLS handshake.

use std::io;

use futures_util::future::select_ok;
use tokio::net::TcpStream;
use watchlock_core::Failure;
use watchlock_core::router::{Address, Discovery, Servers};

use crate::endpoint::Endpoint;
use crate::tls;

pub(crate) enum Stream {
    Plain(TcpStream),
    Tls(Box<tls::Stream>),
}

pub(crate) struct Dialler {
    pub endpoint: Endpoint,
    connector: tls::Connector,
}

impl Dialler {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, connector: tls::Connector::default() }
    }

    /// The endpoint as the router takes it.
    pub fn servers(&self, is_login_rotating: bool) -> Servers {
        let endpoint = &self.endpoint;
        let discovery = match &endpoint.master_name {
            Some(name) => Discovery::Sentinel(name.clone()),
            None if endpoint.is_memory() => Discovery::Direct,
            None if endpoint.is_direct => Discovery::Proxy,
            None => Discovery::Automatic,
        };
        Servers {
            seeds: if endpoint.is_memory() { vec![Address::default()] } else { endpoint.seeds.clone() },
            discovery,
            database: endpoint.database,
            login: (!is_login_rotating).then(|| endpoint.login.clone()),
            sentinel_login: endpoint.sentinel_login.clone(),
            has_lua_transaction_mode: endpoint.has_lua_transaction_mode,
            allows_eviction: endpoint.allows_eviction,
        }
    }

    pub async fn dial(&self, address: &Address) -> Result<Stream, Failure> {
        let unreachable = |error| Failure::unsent(format!("cannot connect to {address}: {error}"));
        let socket = async { self.connect(address).await.map_err(unreachable) };
        Ok(match &self.endpoint.tls {
            Some(tls) => Stream::Tls(Box::new(self.connector.connect(tls, address, socket).await?)),
            None => Stream::Plain(socket.await?),
        })
    }

    async fn connect(&self, address: &Address) -> io::Result<TcpStream> {
        if self.endpoint.is_socket && *address == self.endpoint.seeds[0] {
            return connect_unix(&address.host).await;
        }
        let found = tokio::net::lookup_host((address.host.as_str(), address.port)).await?;
        // All at once, so that an address which drops packets costs nothing.
        let allowed = found.filter(|each| self.endpoint.family.allows(each));
        let attempts: Vec<_> = allowed.map(|each| Box::pin(TcpStream::connect(each))).collect();
        if attempts.is_empty() {
            return Err(io::Error::other("it has no address of the family that the URL asks for"));
        }
        let (stream, _) = select_ok(attempts).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

/// Both kinds of stream are read, written and shut down by the same system calls, so one type serves for both.
#[cfg(unix)]
async fn connect_unix(path: &str) -> io::Result<TcpStream> {
    let stream = tokio::net::UnixStream::connect(path).await?.into_std()?;
    TcpStream::from_std(std::os::fd::OwnedFd::from(stream).into())
}

#[cfg(not(unix))]
async fn connect_unix(_: &str) -> io::Result<TcpStream> {
    Err(io::Error::other("this platform has no Unix sockets"))
}
