//! The handshake, and then encryption over buffers.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use watchlock_core::Failure;
use watchlock_core::router::Address;

use super::certificates::server_name;
use super::config::client_config;
use super::errors::failure;
use crate::endpoint::Tls;

/// Certificate files are read again after this long, so that renewed ones take effect.
const CONFIG_LIFE: Duration = Duration::from_secs(1);

pub(crate) type Stream = tokio_rustls::client::TlsStream<TcpStream>;

#[derive(Default)]
pub(crate) struct Connector(Mutex<Option<(Instant, Arc<ClientConfig>)>>);

impl Connector {
    pub async fn connect(
        &self,
        tls: &Tls,
        address: &Address,
        socket: impl Future<Output = Result<TcpStream, Failure>>,
    ) -> Result<Stream, Failure> {
        let unusable = |cause| Failure::unsent(format!("cannot connect to {address}: {cause}")).finally();
        let name = server_name(tls, &address.host).map_err(unusable)?;
        let connector = TlsConnector::from(self.config(tls).await.map_err(unusable)?);
        connector.connect(name, socket.await?).await.map_err(|error| failure(address, &error))
    }

    async fn config(&self, tls: &Tls) -> Result<Arc<ClientConfig>, String> {
        let mut cached = self.0.lock().await;
        if let Some((_, config)) = cached.as_ref().filter(|(made_at, _)| made_at.elapsed() < CONFIG_LIFE) {
            return Ok(config.clone());
        }
        // Reading the system's certificates takes a while, and renewals must not wait for it.
        let tls = tls.clone();
        let config = tokio::task::spawn_blocking(move || client_config(&tls)).await;
        let config = config.map_err(|error| error.to_string())??;
        *cached = Some((Instant::now(), config.clone()));
        Ok(config)
    }
}

pub(crate) struct Session(Box<ClientConnection>);

impl Session {
    pub fn split_from(stream: Stream) -> (TcpStream, Option<Self>) {
        let (socket, mut connection) = stream.into_inner();
        connection.set_buffer_limit(None);
        (socket, Some(Self(Box::new(connection))))
    }

    pub fn encrypt(&mut self, plaintext: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        self.0.writer().write_all(plaintext)?;
        while self.0.wants_write() {
            self.0.write_tls(output)?;
        }
        Ok(())
    }

    /// `take` has to read all the plaintext that there is, each time.
    pub fn decrypt(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&mut dyn Read) -> io::Result<()>,
    ) -> io::Result<()> {
        while !bytes.is_empty() && self.0.read_tls(&mut bytes)? > 0 {
            self.0.process_new_packets().map_err(io::Error::other)?;
            take(&mut self.0.reader())?;
        }
        Ok(())
    }

    /// Why the connection ended before its first reply. In TLS 1.3 a client certificate is refused only then.
    pub fn refusal(&self, address: &Address, error: &io::Error) -> Failure {
        failure(address, error)
    }
}
