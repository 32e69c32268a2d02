//! Reaches the server, by TCP with or without TLS or by a Unix socket, and cuts its bytes into messages.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use merge_core::{Error, Result};
use rustls::StreamOwned;
use socket2::{SockRef, TcpKeepalive};

use super::address::{Address, Encryption};
use super::failure::lost;
use super::fields::protocol_error;
use super::tls;

/// How long a read waits before its caller can look at the clock and for a cancellation.
const TICK: Duration = Duration::from_millis(20);
const BUFFER_BYTES: usize = 256 << 10;
/// A message's tag and length.
const HEADER_BYTES: usize = 5;
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub(super) struct Socket {
    stream: Box<dyn Stream>,
    /// The server's certificate, if there is TLS.
    pub(super) certificate: Option<Vec<u8>>,
    /// The bytes from `start` to `end` have been received and not taken.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Socket {
    pub(super) fn open(address: &Address) -> Result<Self> {
        let unreachable = |error: io::Error| {
            Error::connection(
                format!("cannot reach the source {}: {error}", address.name()),
                "check its URL, and that it is up",
            )
            .transient()
        };
        #[cfg(unix)]
        if address.host.starts_with('/') {
            let path = format!("{}/.s.PGSQL.{}", address.host, address.port);
            let stream = std::os::unix::net::UnixStream::connect(path).map_err(unreachable)?;
            stream.set_read_timeout(Some(TICK)).map_err(unreachable)?;
            return Ok(Self::over(stream, None));
        }
        let mut tcp = connect(address).map_err(unreachable)?;
        let mut answer = [b'N'];
        if address.ssl_mode > Encryption::Disable {
            tcp.write_all(&SSL_REQUEST).and_then(|()| tcp.read_exact(&mut answer)).map_err(unreachable)?;
        }
        if answer != *b"S" {
            if address.ssl_mode >= Encryption::Require {
                return Err(Error::connection(
                    "the URL requires TLS, and the source does not offer it",
                    "enable it on the server",
                ));
            }
            tcp.set_read_timeout(Some(TICK)).map_err(unreachable)?;
            return Ok(Self::over(tcp, None));
        }
        let mut client = tls::client(address)?;
        while client.is_handshaking() {
            client.complete_io(&mut tcp).map_err(|error| match error.kind() {
                ErrorKind::InvalidData => Error::connection(
                    format!("TLS with the source has failed: {error}"),
                    "name its authority's certificate with sslrootcert=FILE, and use the host's name that its own has",
                ),
                _ => unreachable(error),
            })?;
        }
        tcp.set_read_timeout(Some(TICK)).map_err(unreachable)?;
        let certificate = client.peer_certificates().and_then(<[_]>::first).map(|own| own.to_vec());
        Ok(Self::over(StreamOwned::new(client, tcp), certificate))
    }

    fn over(stream: impl Stream + 'static, certificate: Option<Vec<u8>>) -> Self {
        Self { stream: Box::new(stream), certificate, buffer: vec![0; BUFFER_BYTES], start: 0, end: 0 }
    }

    pub(super) fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes).and_then(|()| self.stream.flush()).map_err(lost)
    }

    /// Whether a whole message has come. It waits for a moment at most.
    pub(super) fn has_message(&mut self) -> Result<bool> {
        loop {
            let needed = self.next_size()?;
            if self.end - self.start >= needed {
                return Ok(true);
            }
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            // It grows with the bytes that come, and not with a length that anything may claim.
            if self.end == self.buffer.len() {
                self.buffer.resize(needed.min(2 * self.end), 0);
            }
            match self.stream.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Err(lost("the server has closed it")),
                Ok(count) => self.end += count,
                Err(error)
                    if [ErrorKind::WouldBlock, ErrorKind::TimedOut, ErrorKind::Interrupted].contains(&error.kind()) =>
                {
                    return Ok(false);
                }
                Err(error) => return Err(lost(error)),
            }
        }
    }

    /// The tag and the body of the message that [has come](Self::has_message).
    pub(super) fn take_message(&mut self) -> Result<(u8, &[u8])> {
        let size = self.next_size()?;
        let message = &self.buffer[self.start..self.start + size];
        self.start += size;
        Ok((message[0], &message[HEADER_BYTES..]))
    }

    /// The size of the next message, or of its header while that is incomplete.
    fn next_size(&self) -> Result<usize> {
        match self.buffer[self.start..self.end].first_chunk::<HEADER_BYTES>() {
            None => Ok(HEADER_BYTES),
            Some(&[_, a, b, c, d]) => match i32::from_be_bytes([a, b, c, d]) {
                length @ 4.. => Ok(length as usize + 1),
                _ => Err(protocol_error()),
            },
        }
    }
}

fn connect(address: &Address) -> io::Result<TcpStream> {
    let mut connected = Err(io::Error::other("its name has no address"));
    for place in (address.host.as_str(), address.port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&place, address.connect_timeout));
    }
    let tcp = connected?;
    tcp.set_nodelay(true)?;
    tcp.set_read_timeout(Some(address.connect_timeout))?;
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(&tcp).set_tcp_keepalive(&probes).map(|()| tcp)
}
