//! Runs statements on a connection. All values are text, as the server spells them.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use merge_core::kit::Halt;
use merge_core::{Error, Result};
use postgres_protocol::message::frontend;
use tracing::debug;

use super::failure::{lost, server_error};
use super::fields::{Fields, protocol_error};
use super::socket::Socket;

/// Binds the unnamed statement with no parameter, and asks for text.
const BIND: &[u8] = b"B\0\0\0\x0c\0\0\0\0\0\0\0\0";

/// A name as SQL spells it.
pub(crate) fn quote(name: &str) -> String {
    postgres_protocol::escape::escape_identifier(name)
}

/// A text as SQL spells it.
pub(crate) fn literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text)
}

/// A column of a statement's result.
pub(crate) struct ResultColumn {
    pub(crate) name: String,
    /// The table and the number of the column that it shows, or 0.
    pub(crate) origin: (u32, u16),
    pub(crate) type_id: u32,
    pub(crate) modifier: i32,
}

/// A connection that is logged in. Dropping it ends its transaction.
pub(crate) struct Connection {
    pub(super) socket: Socket,
    pub(crate) halt: Arc<Halt>,
    /// Whether a request to stop ends a wait too, as a cancellation always does.
    pub(crate) heeds_stop: bool,
    pub(super) deadline: Option<Instant>,
    /// The server's major version.
    pub(crate) version: u32,
}

impl Connection {
    pub(super) fn over(socket: Socket, halt: &Arc<Halt>) -> Self {
        Self { socket, halt: Arc::clone(halt), heeds_stop: false, deadline: None, version: 0 }
    }

    pub(crate) fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(|_| Error::usage("a name, a password or the query holds a NUL", "remove it"))?;
        self.socket.send(&out)
    }

    /// Fails if the caller should wait no longer.
    pub(crate) fn check_wanted(&self) -> Result<()> {
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(lost("the server does not answer"));
        }
        Self::check_halt(&self.halt, self.heeds_stop)
    }

    pub(crate) fn check_halt(halt: &Halt, heeds_stop: bool) -> Result<()> {
        if heeds_stop && halt.is_stopped() {
            return Err(Error::input("it was stopped before a table's copy was whole", "run it again to go on"));
        }
        halt.check()
    }

    /// The tag and the body of the next message, if one comes in a moment. The server's error is an error.
    pub(crate) fn poll(&mut self) -> Result<Option<(u8, &[u8])>> {
        if !self.socket.has_message()? {
            return Ok(None);
        }
        match self.socket.take_message()? {
            (b'E', body) => Err(server_error(body)),
            message => Ok(Some(message)),
        }
    }

    /// The same, however long it takes.
    pub(crate) fn message(&mut self) -> Result<(u8, &[u8])> {
        while !self.socket.has_message()? {
            self.check_wanted()?;
        }
        self.poll()?.ok_or_else(protocol_error)
    }

    /// Hands each message of an answer to `take`. After the server's own error, the connection can go on.
    fn answer(&mut self, mut take: impl FnMut(u8, Fields) -> Result<()>) -> Result<()> {
        let mut failure = None;
        loop {
            match self.socket.has_message() {
                Ok(true) => {}
                Ok(false) => {
                    self.check_wanted()?;
                    continue;
                }
                Err(lost) => return Err(failure.unwrap_or(lost)),
            }
            match self.socket.take_message()? {
                (b'Z', _) => return failure.map_or(Ok(()), Err),
                (b'E', body) => failure = Some(server_error(body)),
                (tag, body) => take(tag, Fields(body))?,
            }
        }
    }

    /// Runs statements of our own, and returns their rows. NULL is the empty text.
    pub(crate) fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let mut rows = Vec::new();
        self.send(|out| frontend::query(sql, out))?;
        self.answer(|tag, mut fields| {
            if tag == b'D' {
                let mut row = [const { String::new() }; N];
                for cell in row.iter_mut().take(fields.u16()?.into()) {
                    *cell = String::from_utf8_lossy(fields.cell()?.unwrap_or_default()).into_owned();
                }
                rows.push(row);
            }
            Ok(())
        })?;
        Ok(rows)
    }

    /// The same for a statement that has one row.
    pub(crate) fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        self.rows(sql)?.pop().ok_or_else(protocol_error)
    }

    pub(crate) fn run(&mut self, sql: &str) -> Result<()> {
        debug!(sql, "running on the source");
        self.rows::<0>(sql).map(drop)
    }

    /// The columns of one statement, which is not run.
    pub(crate) fn describe(&mut self, sql: &str) -> Result<Vec<ResultColumn>> {
        self.send(|out| {
            frontend::parse("", sql, [], out)?;
            frontend::describe(b'S', "", out).map(|()| frontend::sync(out))
        })?;
        let mut columns = Vec::new();
        self.answer(|tag, mut fields| {
            for _ in 0..if tag == b'T' { fields.u16()? } else { 0 } {
                let (name, origin, type_id) = (fields.text()?, (fields.u32()?, fields.u16()?), fields.u32()?);
                let (_size, modifier, _format) = (fields.u16()?, fields.u32()?.cast_signed(), fields.u16()?);
                columns.push(ResultColumn { name, origin, type_id, modifier });
            }
            Ok(())
        })?;
        Ok(columns)
    }

    /// Hands each row of one statement to `take`, as its count of cells and those. The server refuses a second statement.
    pub(crate) fn for_each_row(&mut self, sql: &str, mut take: impl FnMut(Fields) -> Result<()>) -> Result<()> {
        self.send(|out| {
            frontend::parse("", sql, [], out)?;
            out.extend_from_slice(BIND);
            frontend::execute("", 0, out).map(|()| frontend::sync(out))
        })?;
        self.answer(|tag, fields| if tag == b'D' { take(fields) } else { Ok(()) })
    }

    /// Ends the session, and waits a little for the server to do so too. What it has been sent has then taken effect.
    pub(crate) fn close(mut self) {
        let deadline = Instant::now() + std::time::Duration::from_secs(2);
        let _ = self.socket.send(TERMINATE);
        while Instant::now() < deadline && self.poll().is_ok() {}
    }
}

const TERMINATE: &[u8] = b"X\0\0\0\x04";

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.socket.send(TERMINATE);
    }
}
