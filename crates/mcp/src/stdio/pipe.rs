//! The child's standard input and output, which every caller shares.
//!
//! Each request is sent under an id of ours, which is also its progress token, so that replies find their callers.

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
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{broadcast, mpsc};
use tokio::time::timeout;

use crate::client::reply_to_server;

/// The lists whose changes a server announces.
pub const LISTS: [&str; 3] = ["tools", "prompts", "resources"];
/// The code of the error that stands in for an answer which could not be passed on. The tool has run all the same.
pub const ANSWER_LOST: i32 = -31402;

/// An id is a random prefix and a serial number, each of 16 hex digits.
const ID_BYTES: usize = 32;
const QUEUED_MESSAGES: usize = 256;
/// A caller who falls further behind than this misses progress, so that it delays nobody else.
const QUEUED_PROGRESS: usize = 64;
/// How long to spend skipping a line that is over the size limit. No caller is answered meanwhile.
const SKIP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Pipe {
    /// Random, so that no text in a result can pass for an id.
    prefix: String,
    outbox: mpsc::Sender<Bytes>,
    requests: Mutex<OpenRequests>,
    changes: broadcast::Sender<&'static str>,
    max_message_bytes: usize,
}

#[derive(Default)]
struct OpenRequests {
    serial: u64,
    open: HashMap<String, OpenRequest>,
}

struct OpenRequest {
    caller: mpsc::Sender<ChildMessage>,
    /// The caller's session and id for the request, by which a cancellation finds it.
    name: Option<String>,
}

/// A request that the child has been given. Dropping it before its reply cancels it.
pub struct PendingRequest {
    pipe: Arc<Pipe>,
    id: String,
    messages: mpsc::Receiver<ChildMessage>,
}

pub enum ChildMessage {
    /// The `params` of a progress notification.
    Progress(Object),
    Reply(Reply),
}

impl Pipe {
    pub fn new(
        changes: broadcast::Sender<&'static str>,
        max_message_bytes: usize,
        host: &Host,
    ) -> (Arc<Self>, mpsc::Receiver<Bytes>) {
        let (outbox, queued) = mpsc::channel(QUEUED_MESSAGES);
        let prefix = hex::encode(host.entropy.bytes::<8>());
        let pipe = Self { prefix, outbox, requests: Mutex::default(), changes, max_message_bytes };
        (pipe.into(), queued)
    }

    /// Sends the request that `write` makes for an id. `None` if the child is gone, and so never saw it.
    pub async fn request(
        self: &Arc<Self>,
        name: Option<String>,
        write: impl FnOnce(&str) -> Bytes,
    ) -> Option<PendingRequest> {
        let slot = self.outbox.reserve().await.ok()?;
        let (caller, messages) = mpsc::channel(QUEUED_PROGRESS + 1);
        let id = {
            let mut requests = self.requests.lock();
            // Under the lock, so that nothing is added once `close` has emptied the table.
            if self.outbox.is_closed() {
                return None;
            }
            requests.serial += 1;
            let id = format!("{}{:016x}", self.prefix, requests.serial);
            requests.open.insert(id.clone(), OpenRequest { caller, name });
            id
        };
        slot.send(write(&id));
        Some(PendingRequest { pipe: self.clone(), id, messages })
    }

    /// Sends a message that has no answer. A child that has stopped reading misses it.
    pub fn notify(&self, message: &Value) {
        let _ = self.outbox.try_send(message.to_string().into());
    }

    /// Passes on a caller's cancellation. A reply that comes all the same is still delivered.
    pub fn cancel(&self, name: &str) {
        let requests = self.requests.lock();
        requests
            .open
            .iter()
            .filter(|(_, open)| open.name.as_deref() == Some(name))
            .for_each(|(id, _)| self.send_cancellation(id));
    }

    /// Writes and reads until the child closes its output, or fills it with a line that does not end.
    pub async fn run(&self, mut queued: mpsc::Receiver<Bytes>, mut input: ChildStdin, output: ChildStdout) {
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

    /// Ends every request, once [`Pipe::run`] has been dropped.
    pub fn close(&self) {
        self.requests.lock().open.clear();
    }

    async fn read(&self, mut output: BufReader<ChildStdout>) -> Option<()> {
        loop {
            let line = read_line(&mut output, self.max_message_bytes + "\n".len()).await?;
            if line.ends_with(b"\n") || line.len() <= self.max_message_bytes {
                self.dispatch(&line.into());
                continue;
            }
            let why = format!("the answer is over `limits.heldResult` ({})", ByteSize(self.max_message_bytes));
            let Ok(id) = timeout(SKIP_TIMEOUT, self.skip_line(line, &mut output)).await else {
                tracing::warn!(cause = why, "the upstream's process writes a line that does not end");
                let open: Vec<_> = self.requests.lock().open.keys().cloned().collect();
                open.into_iter().for_each(|id| self.report_lost(Some(id), &why));
                return None;
            };
            self.report_lost(id, &why);
        }
    }

    /// Reads past the rest of a line. Its id may be anywhere in it, and its caller should not be left waiting.
    async fn skip_line(&self, mut line: Vec<u8>, output: &mut BufReader<ChildStdout>) -> Option<String> {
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

    fn dispatch(&self, line: &Bytes) {
        const UNREADABLE: &str = "it is not a JSON-RPC response";
        // Many servers print a banner or a stray log line, some in JSON and with a request's id.
        let message = match Object::parse(line) {
            Ok(message) if message.contains("jsonrpc") => message,
            Err(_) if line.starts_with(b"{") && memchr::memmem::find(line, b"\"jsonrpc\"").is_some() => {
                return self.report_lost(self.id_in(line), UNREADABLE);
            }
            _ => return,
        };
        match (message.read::<String>("method").as_deref(), message.read::<Value>("id")) {
            (None, _) => match Reply::parse(line) {
                Ok(reply) => self.deliver_reply(message.read("id"), reply),
                Err(_) => self.report_lost(message.read("id"), UNREADABLE),
            },
            // A request from the child does not say whose call it is about, so no caller can be asked to answer it.
            (Some(_), Some(_)) => self.notify(&reply_to_server(line)),
            (Some("notifications/progress"), None) => {
                self.deliver_progress(message.object("params").unwrap_or_default())
            }
            // For the same reason a log message goes to nobody: it may hold a part of someone's result.
            (Some(method), None) => {
                let list = method.strip_prefix("notifications/").and_then(|rest| rest.strip_suffix("/list_changed"));
                LISTS.into_iter().filter(|known| Some(*known) == list).for_each(|list| _ = self.changes.send(list));
            }
        }
    }

    fn deliver_reply(&self, id: Option<String>, reply: Reply) {
        if let Some(open) = id.and_then(|id| self.requests.lock().open.remove(&id)) {
            let _ = open.caller.try_send(ChildMessage::Reply(reply));
        }
    }

    fn report_lost(&self, id: Option<String>, why: &str) {
        self.deliver_reply(id, Reply::error(&Value::Null, ANSWER_LOST, why));
    }

    fn deliver_progress(&self, params: Object) {
        let (token, requests) = (params.read::<String>("progressToken"), self.requests.lock());
        // The last slot of the queue is kept for the reply.
        if let Some(open) = token.and_then(|token| requests.open.get(&token)).filter(|open| open.caller.capacity() > 1)
        {
            let _ = open.caller.try_send(ChildMessage::Progress(params));
        }
    }

    fn send_cancellation(&self, id: &str) {
        self.notify(&cancellation(&id.into()));
    }
}

impl PendingRequest {
    /// `None` if the child has gone.
    pub async fn next(&mut self) -> Option<ChildMessage> {
        self.messages.recv().await
    }
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        if self.pipe.requests.lock().open.remove(&self.id).is_some() {
            self.pipe.send_cancellation(&self.id);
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
