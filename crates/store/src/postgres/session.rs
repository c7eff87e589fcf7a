//! One live connection to PostgreSQL, driven synchronously.

use std::{collections::HashMap, mem, time::Duration};

use futures_util::future::{BoxFuture, try_join};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, Error, Statement, error::SqlState};

use super::encoding::type_of;
use crate::{
    Schema, StoreError, Value,
    postgres_url::{Server, describe},
};

/// How many statements are sent before their answers are awaited.
pub(super) const PIPELINE_DEPTH: usize = 1024;

/// How long the server may take to answer before the connection is given up.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const CACHED_STATEMENTS: usize = 256;

/// An instance that stalls while it is the writer is cut off before the others time out waiting for its lock.
/// Commits are synchronous whatever the server's default, and a stricter default is kept.
const SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '5s';
    SET lock_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) struct Session {
    client: Client,
    /// The future that does the client's I/O. Dropping it closes the socket, which frees any lock.
    socket: Option<BoxFuture<'static, Result<(), Error>>>,
    statements: HashMap<String, Statement>,
    deferred: Vec<&'static str>,
    runtime: Runtime,
}

impl Session {
    pub(super) fn connect(server: &Server, schema: Schema) -> Result<Self, StoreError> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(StoreError::unavailable)?;
        let mut config = server.config.clone();
        if config.get_application_name().is_none() {
            config.application_name(format!("bursar {}", schema.name));
        }
        let (client, socket) = runtime
            .block_on(async { tokio::time::timeout(ANSWER_TIMEOUT, config.connect(server.tls.clone())).await })
            .map_err(|_| StoreError::unavailable("the server did not answer"))?
            .map_err(|cause| StoreError::Unavailable(describe(&cause)))?;
        // SQL_ASCII stores whatever bytes it is given. Any other would refuse some agents' and vendors' text for ever.
        if let Some(other) = socket.parameter("server_encoding").filter(|name| !["UTF8", "SQL_ASCII"].contains(name)) {
            return Err(StoreError::unavailable(format!("its encoding is {other}; create it with ENCODING 'UTF8'")));
        }
        let socket = Some(Box::pin(socket) as _);
        let mut session = Self { client, socket, statements: HashMap::new(), deferred: Vec::new(), runtime };
        session.script_with_timeout(SETTINGS)?;
        Ok(session)
    }

    pub(super) fn is_lost(&self) -> bool {
        self.socket.is_none()
    }

    /// Sends `sql` ahead of the next request, in the same round trip.
    pub(super) fn defer(&mut self, sql: &'static str) {
        self.deferred.push(sql);
    }

    /// Runs statements that may take any time, as a migration's do. TCP keepalives notice a server that has gone.
    pub(super) fn script(&mut self, sql: &str) -> Result<(), StoreError> {
        self.run_within(Duration::MAX, async |client| client.batch_execute(sql).await)
    }

    /// Runs statements that should answer at once.
    pub(super) fn script_with_timeout(&mut self, sql: &str) -> Result<(), StoreError> {
        self.run(async |client| client.batch_execute(sql).await)
    }

    pub(super) fn prepare(&mut self, sql: &str, params: &[Value]) -> Result<Statement, StoreError> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<_> = params.iter().map(type_of).collect();
        let statement = self.run(async |client| client.prepare_typed(sql, &types).await)?;
        if self.statements.len() == CACHED_STATEMENTS {
            self.statements.clear();
        }
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub(super) fn run<T>(&mut self, request: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> Result<T, StoreError> {
        self.run_within(ANSWER_TIMEOUT, request)
    }

    fn run_within<T>(
        &mut self,
        limit: Duration,
        request: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, StoreError> {
        let mut socket = self.socket.take().ok_or_else(|| StoreError::unavailable("the connection was lost"))?;
        let deferred = mem::take(&mut self.deferred).join("; ");
        let deferred = async { if deferred.is_empty() { Ok(()) } else { self.client.batch_execute(&deferred).await } };
        let answer = self.runtime.block_on(async {
            tokio::select! {
                biased;
                answer = try_join(deferred, request(&self.client)) => Ok(answer),
                ended = &mut socket => Err(ended.err().map_or("the connection closed".into(), |cause| describe(&cause))),
                () = tokio::time::sleep(limit) => Err("the server did not answer".into()),
            }
        });
        let answer = answer.map_err(StoreError::Unavailable)?;
        if !answer.as_ref().is_err_and(ends_session) {
            self.socket = Some(socket);
        }
        Ok(answer?.1)
    }
}

/// A read-only session is dropped too: after a failover, a new connection to the same URL may reach the primary.
fn ends_session(error: &Error) -> bool {
    use tokio_postgres::error::Severity::{Fatal, Panic};
    error.is_closed()
        || error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION)
        || error.as_db_error().is_some_and(|error| matches!(error.parsed_severity(), Some(Fatal | Panic)))
}
