//! The one pipe that every caller shares. Each request goes down it under an id of ours, which is its progress token too.

use std::collections::HashMap;
use std::sync::Arc;

use alloy_primitives::hex;
use bursar_edge::Host;
use bursar_wire::json::Object;
use bursar_wire::mcp::Reply;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{broadcast, mpsc};

use super::Shared;

/// The lists whose changes a server announces.
pub const LISTS: [&str; 3] = ["tools", "prompts", "resources"];
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INTERNAL_ERROR: i32 = -32603;

/// A prefix of 16 digits, and a number of 16.
const ID_BYTES: usize = 32;
const QUEUED_MESSAGES: usize = 256;
/// A caller who is further behind misses progress, and holds up nobody else.
const QUEUED_PROGRESS: usize = 64;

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

    /// Writes and reads until the child closes its output.
    pub async fn carry(&self, mut queued: mpsc::Receiver<Bytes>, mut input: ChildStdin, output: ChildStdout) {
        let write = async {
            while let Some(message) = queued.recv().await {
                if input.write_all(&as_line(&message)).await.is_err() {
                    break;
                }
            }
            // What it wrote before it closed its input is still to be read.
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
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
            let mut line = read_line(&mut output, self.max_message_bytes + "\n".len()).await?;
            if line.ends_with(b"\n") || line.len() <= self.max_message_bytes {
                self.hear(&line.into());
                continue;
            }
            // Too long to hold. Its id may be anywhere in it, and its caller should not be left waiting.
            let mut id = self.id_in(&line);
            while !line.ends_with(b"\n") {
                line.drain(..line.len().saturating_sub(ID_BYTES));
                line.extend(read_line(&mut output, 64 << 10).await?);
                id = id.or_else(|| self.id_in(&line));
            }
            let why = format!("the answer is over `limits.heldResult` ({} bytes)", self.max_message_bytes);
            self.reply(id, Reply::error(&Value::Null, INTERNAL_ERROR, &why));
        }
    }

    fn id_in(&self, text: &[u8]) -> Option<String> {
        let start = memchr::memmem::find(text, self.prefix.as_bytes())?;
        String::from_utf8(text.get(start..start + ID_BYTES)?.into()).ok()
    }

    fn hear(&self, line: &Bytes) {
        // Many servers print a banner or a stray log line.
        let Ok(message) = Object::parse(line) else { return };
        match (message.read::<String>("method").as_deref(), message.read::<Value>("id")) {
            (None, _) => {
                let unusable =
                    |error| Reply::error(&Value::Null, INTERNAL_ERROR, &format!("the server's answer: {error}"));
                self.reply(message.read("id"), Reply::parse(line).unwrap_or_else(unusable));
            }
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

    fn progress(&self, params: Object) {
        let (token, table) = (params.read::<String>("progressToken"), self.table.lock());
        // The last place is kept for the reply.
        if let Some(open) = token.and_then(|token| table.open.get(&token)).filter(|open| open.caller.capacity() > 1) {
            let _ = open.caller.try_send(Heard::Progress(params));
        }
    }

    fn withdraw(&self, id: &str) {
        self.tell(&json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } }));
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
pub fn as_line(message: &[u8]) -> Vec<u8> {
    message.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }).chain([b'\n']).collect()
}
