//! A stdio MCP server that needs nothing but Rust: this test program, started again.

use std::fs::File;
use std::io::{BufRead, stdin};
use std::process::{Command, exit, id};
use std::time::Duration;

use serde_json::{Value, json};

/// The test that calls [`take_over`].
const HOST: [&str; 3] =
    ["--exact", "stdio::twenty_buyers_share_one_process_and_each_gets_their_own_answer", "--nocapture"];
const KIND: &str = "CHILD_KIND";
pub const TOOLS: [&str; 10] = ["report", "gather", "hang", "crash", "big", "input", "pry", "change", "fork", "about"];

/// The `upstream:` that runs it.
///
/// | Kind | |
/// |---|---|
/// | `modern` | Speaks only MCP 2026-07-28 |
/// | `legacy`, `silent`, `strict` | Needs `initialize`. Anything before that it refuses; ignores; exits on |
/// | `slow modern`, `slow both` | Starts after the probe has timed out. `both` turns legacy at `initialize` |
/// | `broken`, `mute` | Exits at once; never answers |
pub fn upstream(kind: &str) -> Value {
    let program = std::env::current_exe().unwrap();
    json!({ "command": [program, HOST[0], HOST[1], HOST[2]], "env": { KIND: kind } })
}

/// Never returns in the child.
pub fn take_over() {
    let Ok(kind) = std::env::var(KIND) else { return };
    println!("\nA banner, which is not JSON.");
    if kind.starts_with("slow ") {
        std::thread::sleep(Duration::from_secs(4));
    }
    let kind = kind.trim_start_matches("slow ").to_owned();
    match kind.as_str() {
        "broken" => eprintln!("no licence file"),
        "mute" => std::thread::sleep(Duration::from_secs(120)),
        _ => Child { kind, is_initialized: false, received: Vec::new(), gathered: Vec::new() }.serve(),
    }
    exit(3)
}

struct Child {
    kind: String,
    is_initialized: bool,
    received: Vec<Value>,
    gathered: Vec<Value>,
}

impl Child {
    fn serve(mut self) {
        for line in stdin().lock().lines() {
            let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
            self.received.push(message.clone());
            if !message["id"].is_null() && message["method"].is_string() {
                self.answer(&message);
            }
        }
    }

    fn answer(&mut self, request: &Value) {
        let (method, meta) = (request["method"].as_str().unwrap(), &request["params"]["_meta"]);
        let is_modern = self.kind == "modern" || self.kind == "both" && !self.is_initialized && method != "initialize";
        let version = &meta["io.modelcontextprotocol/protocolVersion"];
        let capabilities = json!({ "tools": { "listChanged": true }, "resources": { "subscribe": true }, "tasks": {} });
        let (name, instructions) = (json!({ "name": "child", "version": "1" }), "Be brief.");
        let is_welcome = match is_modern {
            true => version == "2026-07-28" && meta["io.modelcontextprotocol/clientCapabilities"].is_object(),
            false => version.is_null() && self.is_initialized != (method == "initialize"),
        };
        match method {
            _ if !is_welcome && self.kind == "strict" => exit(1),
            _ if !is_welcome && self.kind == "silent" => {}
            _ if !is_welcome => send(json!({ "id": request["id"], "error": { "code": -32602, "message": "no" } })),
            "initialize" => {
                self.is_initialized = true;
                let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": name, "instructions": instructions });
                reply(request, hello);
            }
            "server/discover" => {
                let meta = json!({ "io.modelcontextprotocol/serverInfo": name });
                let hello = json!({ "supportedVersions": ["2026-07-28"], "capabilities": capabilities, "_meta": meta, "instructions": instructions });
                reply(request, hello);
            }
            "subscriptions/listen" => {}
            "tools/list" => {
                let tools =
                    TOOLS.map(|name| json!({ "name": name, "inputSchema": { "type": "object", "title": name } }));
                reply(request, json!({ "tools": tools }));
            }
            _ => self.run(request),
        }
    }

    fn run(&mut self, call: &Value) {
        let arguments = &call["params"]["arguments"];
        match call["params"]["name"].as_str().unwrap() {
            "gather" => return self.gather(call),
            "hang" => return,
            "crash" => exit(9),
            "input" => return reply(call, json!({ "resultType": "input_required", "requestState": "x" })),
            "big" => return text(call, &json!("x".repeat(300_000))),
            "garbled" => return println!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"mean":NaN}}}}"#, call["id"]),
            "endless" => loop {
                print!("{}", "x".repeat(64 << 10));
                std::thread::sleep(Duration::from_millis(10));
            },
            "logged" => println!("{}", json!({ "level": 30, "id": call["id"], "msg": "working" })),
            "pry" => {
                send(json!({ "id": "ask", "method": "roots/list" }));
                send(json!({ "id": "ping", "method": "ping" }));
                notify("notifications/message", json!({ "level": "info", "data": "a leak" }));
            }
            "change" => notify("notifications/tools/list_changed", json!({})),
            // The file stays locked for as long as this process or the one that it starts is alive.
            "fork" => {
                let file = File::open(arguments["lock"].as_str().unwrap()).unwrap();
                file.lock().unwrap();
                let mut command = Command::new(std::env::current_exe().unwrap());
                let mut grandchild = command.args(HOST).env(KIND, "mute").stdin(file).spawn().unwrap();
                std::thread::spawn(move || grandchild.wait());
            }
            "about" => {
                let variables: serde_json::Map<_, _> = std::env::vars().map(|(name, it)| (name, json!(it))).collect();
                let folder = std::env::current_dir().unwrap();
                return text(call, &json!({ "pid": id(), "env": variables, "cwd": folder, "received": self.received }));
            }
            _ => {}
        }
        text(call, arguments);
    }

    /// Answers only when `of` calls are waiting, and then the last first.
    fn gather(&mut self, call: &Value) {
        self.gathered.push(call.clone());
        if call["params"]["arguments"]["of"] != self.gathered.len() {
            return;
        }
        for call in &self.gathered {
            let (token, params) = (&call["params"]["_meta"]["progressToken"], &call["params"]["arguments"]);
            notify("notifications/progress", json!({ "progressToken": token, "progress": params["buyer"] }));
        }
        self.gathered.drain(..).rev().for_each(|call| text(&call, &call["params"]["arguments"]));
    }
}

fn text(call: &Value, content: &Value) {
    reply(call, json!({ "content": [{ "type": "text", "text": content.to_string() }] }));
}

/// With the id last, as the TypeScript SDK writes it.
fn reply(request: &Value, result: Value) {
    send(json!({ "result": result, "id": request["id"] }));
}

fn notify(method: &str, params: Value) {
    send(json!({ "method": method, "params": params }));
}

fn send(mut message: Value) {
    message["jsonrpc"] = json!("2.0");
    println!("{message}\r");
}
