//! Sellers that send too much, too deep or too slowly.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::world::{World, request};

#[tokio::test]
async fn a_body_past_a_limit_is_told_which() {
    let world = World::new().await;
    let facilitator = world.start("").await;
    let good = request(&world.sign(5)).to_string();
    let deep = good.replacen('{', &format!(r#"{{"more":{}{},"#, "[".repeat(64), "]".repeat(64)), 1);
    for (body, limit) in [(format!("{good}{}", " ".repeat(256 << 10)), "262144 bytes"), (deep, "64")] {
        let (status, answer) = facilitator.post("/settle", body).await;
        assert!(status == 400 && answer["errorMessage"].as_str().unwrap().contains(limit), "{answer}");
    }
    assert_eq!(world.earned(), 0);
}

#[tokio::test]
async fn a_seller_that_stalls_takes_no_place_and_is_given_up_on() {
    let world = World::new().await;
    let facilitator = world.start("inFlight: 1").await;
    let mut socket = TcpStream::connect(facilitator.url.trim_start_matches("http://")).await.unwrap();
    socket
        .write_all(b"POST /settle HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: 9\r\n\r\n{")
        .await
        .unwrap();

    let signed = world.sign(5);
    world.assert_paid(&signed, &facilitator.settle(&signed).await).await;

    let mut answer = String::new();
    tokio::time::timeout(Duration::from_secs(120), socket.read_to_string(&mut answer)).await.unwrap().unwrap();

    assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("within 10s"), "{answer}");
}
