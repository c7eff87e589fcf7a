//! A receiver on loopback, and what takes a paywall's notices and troubles to it.

use std::time::Duration;

use bursar_config::Problems;
use bursar_notify::{NotificationsConfig, Outbox, Sender, TroubleRecorder, webhooks_for};
use bursar_testkit::webhook::Receiver;
use serde_json::Value;

use crate::world::{Instance, World};

pub struct Webhook {
    receiver: Receiver,
    recorder: TroubleRecorder,
    sender: Sender,
}

impl Webhook {
    pub async fn of(world: &World, Instance { host, .. }: &Instance) -> Self {
        let (receiver, outbox) = (Receiver::start().await, Outbox::of("paywall"));
        let yaml = format!("{{consoleUrl: 'https://console.example', webhooks: [{}]}}", receiver.yaml(""));
        let config = bursar_config::parse::<NotificationsConfig>(&yaml).unwrap();
        let webhooks = webhooks_for("paywall", &config.resolve("paywall", &mut Problems::default()));
        let recorder = TroubleRecorder::new(outbox, world.store.clone(), host.clone());
        let sender = Sender::new(outbox, webhooks, world.store.clone(), host.clone());
        sender.send().await.unwrap();
        Self { receiver, recorder, sender }
    }

    /// The messages that are due now.
    pub async fn take(&mut self) -> Vec<Value> {
        self.recorder.record().await.unwrap();
        self.sender.send().await.unwrap();
        self.receiver.take()
    }

    /// Waits for a message, which must come alone.
    pub async fn next(&mut self) -> Value {
        self.next_while(|| {}).await
    }

    /// The same, and `meanwhile` is called at each look. The limit only turns a hang into a failure.
    pub async fn next_while(&mut self, meanwhile: impl Fn()) -> Value {
        for _ in 0..1200 {
            match &self.take().await[..] {
                [] => meanwhile(),
                [message] => return message.clone(),
                messages => panic!("several came: {messages:#?}"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("no message came");
    }

    /// Gives the paywall's rounds the time to say something, and asserts that they have not.
    pub async fn assert_quiet(&mut self) {
        tokio::time::sleep(Duration::from_millis(2500)).await;
        assert_eq!(self.take().await, [] as [Value; 0]);
    }
}
