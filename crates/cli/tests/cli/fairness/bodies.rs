//! Large bodies from anonymous callers: many that never end, and one that would parse to a huge tree.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::trial::{Caps, Trial, Usage, grows_no_faster_than_the_work, usage};
use crate::site::{Site, eventually, http};

const BODY_BYTES: usize = 4 << 20;

#[tokio::test(flavor = "multi_thread")]
async fn bodies_that_never_end_take_no_more_than_their_share_of_memory() {
    unfinished_bodies(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_of_tiny_objects_takes_a_small_multiple_of_its_size() {
    tiny_objects(1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/full runs it"]
async fn tenfold() {
    grows_no_faster_than_the_work(unfinished_bodies).await;
    grows_no_faster_than_the_work(tiny_objects).await;
}

async fn unfinished_bodies(scale: usize) -> Usage {
    let trial = Trial::start(Site::new().await, Caps { memory_mib: 640, cpu_seconds: 120 * scale as u64 }).await;
    let head = format!("POST /mcp HTTP/1.1\r\nhost: paywall\r\ncontent-length: {BODY_BYTES}\r\n\r\n");
    let (request, port) = (Arc::new([head.into(), vec![b' '; BODY_BYTES - 10]].concat()), trial.site.port("paywall"));
    let send = |request: Arc<Vec<u8>>| async move {
        let mut caller = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        // A caller that is refused may be hung up on before it has sent everything.
        let _ = caller.write_all(&request).await;
        caller
    };
    let callers = join_all((0..250 * scale).map(|_| tokio::spawn(send(request.clone())))).await;
    trial.bystander.is_served().await;

    // They cannot be told from an honest stranger, whose large body takes the place of theirs.
    let large = call("text.wordfreq", &json!({ "text": "x".repeat(BODY_BYTES - 200) }).to_string(), "{}");
    let (_, terms) = post_when_there_is_room(&trial.site, &large).await;
    assert!(terms["result"]["structuredContent"]["accepts"].is_array(), "{terms}");

    let mut refusals = 0;
    for caller in callers {
        let (mut caller, mut answer) = (caller.unwrap(), Vec::new());
        let _ = caller.shutdown().await;
        let _ = caller.read_to_end(&mut answer).await;
        let answer = String::from_utf8_lossy(&answer);
        refusals += usize::from(answer.starts_with("HTTP/1.1 503") && answer.contains("bytesInFlight"));
    }
    assert!(refusals > 0);
    trial.finish().await
}

async fn tiny_objects(scale: usize) -> Usage {
    let trial = Trial::start(Site::new().await, Caps { memory_mib: 640, cpu_seconds: 120 * scale as u64 }).await;
    let (site, before) = (&trial.site, usage(&trial.server));
    let items = format!(r#"{{"items":[{}0]}}"#, r#"{"":0},"#.repeat((BODY_BYTES - 200) / 7));

    // Its price is by the size of its canonical form, so all of it is read.
    let priced = call("text.wordfreq", &items, "{}");
    let answers = join_all((0..scale).map(|_| post_when_there_is_room(site, &priced)));
    for (_, terms) in tokio::join!(answers, trial.bystander.is_served()).0 {
        assert_eq!(terms["result"]["structuredContent"]["accepts"][0]["amount"], "410600", "{terms}");
    }
    let (status, refusal) = post_when_there_is_room(site, &call("text.wordfreq", "{}", &items)).await;
    assert!(status == 400 && refusal.to_string().contains("JSON values"), "{refusal}");

    let after = trial.finish().await;
    assert!(after.peak_kib - before.peak_kib < scale as u64 * (128 << 10), "from {before:?} to {after:?}");
    after
}

fn call(tool: &str, arguments: &str, meta: &str) -> String {
    let params = format!(r#"{{"name":"{tool}","arguments":{arguments},"_meta":{meta}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
}

async fn post_when_there_is_room(site: &Site, body: &str) -> (u16, Value) {
    eventually("there was room for a large body", async || {
        let request = http().post(site.url("paywall", "/mcp")).header("accept", "application/json, text/event-stream");
        let answer = request.body(body.to_owned()).send().await.ok().filter(|answer| answer.status() != 503)?;
        Some((answer.status().as_u16(), answer.json().await.unwrap()))
    })
    .await
}
