//! A PostgreSQL server that a test can crash.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

/// A PostgreSQL server for one test alone, which may stop and start it. Dropping it removes the server.
pub struct Server {
    keeper: Child,
    url: String,
    pg_ctl: String,
}

impl Server {
    /// Starts one with `scripts/with-postgres`.
    pub fn start() -> Self {
        // The script keeps the server until `cat` reaches the end of its input, so a test that dies leaves none behind.
        let mut keeper = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-postgres"))
            .args(["sh", "-c", r#"echo "$BURSAR_TEST_POSTGRES"; echo "$BURSAR_TEST_PG_CTL"; cat"#])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("scripts/with-postgres runs");
        let mut lines = BufReader::new(keeper.stdout.take().expect("its output is piped")).lines();
        let mut line = || lines.next().and_then(Result::ok).expect("scripts/with-postgres starts a server");
        Self { url: line(), pg_ctl: line(), keeper }
    }

    /// The configuration's `database`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Ends the server without a checkpoint, so that it must recover from its log.
    pub fn crash(&self) {
        self.control(&["stop", "--mode=immediate"]);
    }

    /// Starts it again, and waits until it accepts connections.
    pub fn recover(&self) {
        self.control(&["start"]);
    }

    fn control(&self, arguments: &[&str]) {
        assert!(Command::new(&self.pg_ctl).args(arguments).status().expect("pg_ctl runs").success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input first.
        drop(self.keeper.wait());
    }
}
