//! A TCP proxy that adds latency without limiting throughput.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::Fallible;

/// Adds `round_trip_ms` between clients and `upstream`. Prints its port, and ends with standard input.
pub fn serve(upstream: &str, round_trip_ms: u64) -> Fallible<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    let (upstream, delay) = (upstream.to_owned(), Duration::from_millis(round_trip_ms) / 2);
    thread::spawn(move || -> Fallible<()> {
        loop {
            let (client, server) = (listener.accept()?.0, TcpStream::connect(&upstream)?);
            relay(client.try_clone()?, server.try_clone()?, delay)?;
            relay(server, client, delay)?;
        }
    });
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> Fallible<()> {
    to.set_nodelay(true)?;
    let (sender, chunks) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, chunk) in chunks {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            _ = to.write_all(&chunk);
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
