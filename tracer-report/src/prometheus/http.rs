//! An HTTP server with one page, on a thread of its own so that no client can hold up a trace.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

/// Past this many connections, a new one ends the oldest.
const CONNECTIONS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_LIMIT: u64 = 16 << 10;

type Page = Arc<dyn Fn() -> String + Send + Sync>;

/// A bare port means loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text
        .parse::<u16>()
        .map(|port| (Ipv4Addr::LOCALHOST, port).into());
    port.or_else(|_| text.parse())
        .map_err(|_| "expected a port, or an address such as 0.0.0.0:9400 or [::1]:9400")
}

/// Serves what `page` makes at each request, until the process ends. Returns the address in use.
pub fn serve(
    address: SocketAddr,
    page: impl Fn() -> String + Send + Sync + 'static,
) -> Result<SocketAddr> {
    let socket =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let address = socket.local_addr()?;
    socket.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()?;
    let listener = {
        let _entered = runtime.enter();
        tokio::net::TcpListener::from_std(socket)?
    };
    thread::Builder::new().spawn(move || runtime.block_on(accept(listener, Arc::new(page))))?;
    Ok(address)
}

async fn accept(listener: tokio::net::TcpListener, page: Page) {
    let mut clients = VecDeque::<JoinHandle<_>>::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                clients.retain(|client| !client.is_finished());
                if clients.len() >= CONNECTIONS {
                    clients.pop_front().inspect(JoinHandle::abort);
                }
                let reply = tokio::time::timeout(TIMEOUT, answer(client, page.clone()));
                clients.push_back(tokio::spawn(reply));
            }
            // Out of descriptors, most likely.
            Err(_) => tokio::time::sleep(TIMEOUT / 100).await,
        }
    }
}

async fn answer(mut client: TcpStream, page: Page) -> io::Result<()> {
    let mut lines = BufReader::new((&mut client).take(REQUEST_LIMIT)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines
        .next_line()
        .await?
        .is_some_and(|header| !header.is_empty())
    {}
    let mut words = request.split([' ', '?']);
    let (status, body) = match (words.next(), words.next()) {
        (Some("GET"), Some("/metrics" | "/")) => ("200 OK", page()),
        (Some("GET"), _) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed", "Only GET is served.\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all(head.as_bytes()).await?;
    client.write_all(body.as_bytes()).await?;
    client.shutdown().await
}
