//! The one pipe that every caller shares. Each request goes down it under an id of ours, which is its progress token too.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::hex;
use bursar_config::ByteSize;
use bursar_host::Host;
use bursar_wire::json::Object;
use bursar_wire::mcp::{Reply, cancellation};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{broadcast, mpsc};
use tokio::time::timeout;

use super::Shared;
use crate::own::METHOD_NOT_FOUND;

/// The lists whose changes a server announces.
pub const LISTS: [&str; 3] = ["tools", "prompts", "resources"];
/// The code of the error that stands in for an answer which could not be passed on. The tool has run all the same.
pub const ANSWER_LOST: i32 = -31402;

/// A prefix of 16 digits, and a number of 16.
const ID_BYTES: usize = 32;
const QUEUED_MESSAGES: usize = 256;
/// A caller who is further behind misses progress, and holds up nobody else.
const QUEUED_PROGRESS: usize = 64;
/// How long a line that is too long to hold may go on. No caller is answered meanwhile.
const SKIP_PATIENCE: Duration = Duration::from_secs(10);

pub struct Link {
    /// Random, so that no text in a result can pass for an id.
    prefix: String,
    outbox: mpsc::Sender<Bytes>,
    table: Mutex<Table>,
    changes: broadcast::Sender<&'static str>,
    max_message_bytes: usize,
}

#[derive(Default)]
struct Table {
    serial: u64,
    open: HashMap<String, Open>,
}

struct Open {
    caller: mpsc::Sender<Heard>,
    /// What its caller would call it in a cancellation.
    name: Option<String>,
}

/// A request that the child has been given. Dropping it before its reply cancels it.
pub struct Pending {
    link: Arc<Link>,
    id: String,
    heard: mpsc::Receiver<Heard>,
}

pub enum Heard {
    /// The `params` of a progress notification.
    Progress(Object),
    Reply(Reply),
}

impl Link {
    pub fn new(shared: &Shared, host: &Host) -> (Arc<Self>, mpsc::Receiver<Bytes>) {
        let (outbox, queued) = mpsc::channel(QUEUED_MESSAGES);
        let (prefix, max_message_bytes) = (hex::encode(host.entropy.bytes::<8>()), shared.program.max_message_bytes);
        let link = Self { prefix, outbox, table: Mutex::default(), changes: shared.changes.clone(), max_message_bytes };
        (link.into(), queued)
    }

    /// Sends the request that `write` makes for an id. `None` if the child is gone, and so never saw it.
    pub async fn ask(self: &Arc<Self>, name: Option<String>, write: impl FnOnce(&str) -> Bytes) -> Option<Pending> {
        let place = self.outbox.reserve().await.ok()?;
        let (caller, heard) = mpsc::channel(QUEUED_PROGRESS + 1);
        let id = {
            let mut table = self.table.lock();
            // Under the lock, so that nothing is added once `close` has emptied the table.
            if self.outbox.is_closed() {
                return None;
            }
            table.serial += 1;
            let id = format!("{}{:016x}", self.prefix, table.serial);
            table.open.insert(id.clone(), Open { caller, name });
            id
        };
        place.send(write(&id));
        Some(Pending { link: self.clone(), id, heard })
    }

    /// Sends a message that has no answer. A child that has stopped reading misses it.
    pub fn tell(&self, message: &Value) {
        let _ = self.outbox.try_send(message.to_string().into());
    }

    /// Passes on a caller's cancellation. A reply that comes all the same is still heard.
    pub fn cancel(&self, name: &str) {
        let table = self.table.lock();
        table.open.iter().filter(|(_, open)| open.name.as_deref() == Some(name)).for_each(|(id, _)| self.withdraw(id));
    }

    /// Writes and reads until the child closes its output, or fills it with a line that does not end.
    pub async fn carry(&self, mut queued: mpsc::Receiver<Bytes>, mut input: ChildStdin, output: ChildStdout) {
        let write = async {
            while let Some(message) = queued.recv().await {
                if input.write_all(&as_line(&message)).await.is_err() {
                    break;
                }
            }
            // What it wrote before it closed its input is still to be read.
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        tokio::select! {
            _ = self.read(BufReader::with_capacity(64 << 10, output)) => {}
            () = write => {}
        }
    }

    /// Ends every request, once [`Link::carry`] has been dropped.
    pub fn close(&self) {
        self.table.lock().open.clear();
    }

    async fn read(&self, mut output: BufReader<ChildStdout>) -> Option<()> {
        loop {
            let line = read_line(&mut output, self.max_message_bytes + "\n".len()).await?;
            if line.ends_with(b"\n") || line.len() <= self.max_message_bytes {
                self.hear(&line.into());
                continue;
            }
            let why = format!("the answer is over `limits.heldResult` ({})", ByteSize(self.max_message_bytes));
            let Ok(id) = timeout(SKIP_PATIENCE, self.skip(line, &mut output)).await else {
                tracing::warn!(cause = why, "the upstream's process writes a line that does not end");
                let open: Vec<_> = self.table.lock().open.keys().cloned().collect();
                open.into_iter().for_each(|id| self.lose(Some(id), &why));
                return None;
            };
            self.lose(id, &why);
        }
    }

    /// Reads past the rest of a line. Its id may be anywhere in it, and its caller should not be left waiting.
    async fn skip(&self, mut line: Vec<u8>, output: &mut BufReader<ChildStdout>) -> Option<String> {
        let mut id = self.id_in(&line);
        while !line.ends_with(b"\n") {
            line.drain(..line.len().saturating_sub(ID_BYTES));
            line.extend(read_line(output, 64 << 10).await?);
            id = id.or_else(|| self.id_in(&line));
        }
        id
    }

    fn id_in(&self, text: &[u8]) -> Option<String> {
        let start = memchr::memmem::find(text, self.prefix.as_bytes())?;
        String::from_utf8(text.get(start..start + ID_BYTES)?.into()).ok()
    }

    fn hear(&self, line: &Bytes) {
        const UNREADABLE: &str = "it is not a JSON-RPC response";
        // Many servers print a banner or a stray log line, some in JSON and with a request's id.
        let message = match Object::parse(line) {
            Ok(message) if message.contains("jsonrpc") => message,
            Err(_) if line.starts_with(b"{") && memchr::memmem::find(line, b"\"jsonrpc\"").is_some() => {
                return self.lose(self.id_in(line), UNREADABLE);
            }
            _ => return,
        };
        match (message.read::<String>("method").as_deref(), message.read::<Value>("id")) {
            (None, _) => match Reply::parse(line) {
                Ok(reply) => self.reply(message.read("id"), reply),
                Err(_) => self.lose(message.read("id"), UNREADABLE),
            },
            (Some("ping"), Some(id)) => self.tell(&json!({ "jsonrpc": "2.0", "id": id, "result": {} })),
            // Nothing says whose call it is about, so no caller can be asked.
            (Some(_), Some(id)) => {
                let error = json!({ "code": METHOD_NOT_FOUND, "message": "this client takes no requests" });
                self.tell(&json!({ "jsonrpc": "2.0", "id": id, "error": error }));
            }
            (Some("notifications/progress"), None) => self.progress(message.object("params").unwrap_or_default()),
            // For the same reason a log message goes to nobody: it may hold a part of someone's result.
            (Some(method), None) => {
                let list = method.strip_prefix("notifications/").and_then(|rest| rest.strip_suffix("/list_changed"));
                LISTS.into_iter().filter(|known| Some(*known) == list).for_each(|list| _ = self.changes.send(list));
            }
        }
    }

    fn reply(&self, id: Option<String>, reply: Reply) {
        if let Some(open) = id.and_then(|id| self.table.lock().open.remove(&id)) {
            let _ = open.caller.try_send(Heard::Reply(reply));
        }
    }

    fn lose(&self, id: Option<String>, why: &str) {
        self.reply(id, Reply::error(&Value::Null, ANSWER_LOST, why));
    }

    fn progress(&self, params: Object) {
        let (token, table) = (params.read::<String>("progressToken"), self.table.lock());
        // The last place is kept for the reply.
        if let Some(open) = token.and_then(|token| table.open.get(&token)).filter(|open| open.caller.capacity() > 1) {
            let _ = open.caller.try_send(Heard::Progress(params));
        }
    }

    fn withdraw(&self, id: &str) {
        self.tell(&cancellation(&id.into()));
    }
}

impl Pending {
    /// `None` if the child has gone.
    pub async fn next(&mut self) -> Option<Heard> {
        self.heard.recv().await
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.link.table.lock().open.remove(&self.id).is_some() {
            self.link.withdraw(&self.id);
        }
    }
}

/// A line with its ending, or its first `limit` bytes. `None` at the end of the stream.
pub async fn read_line(stream: &mut (impl AsyncBufRead + Unpin), limit: usize) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    stream.take(limit as u64).read_until(b'\n', &mut line).await.ok().filter(|length| *length > 0).map(|_| line)
}

/// In JSON a line break is only ever white space.
fn as_line(message: &[u8]) -> Vec<u8> {
    message.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }).chain([b'\n']).collect()
}
