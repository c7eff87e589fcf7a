//! Recording a cancellation, or the end of a session, for sales that another instance may be running.

use bursar_mcp::{Admitted, Cancellations};
use bursar_store::StoreError;
use http::Method;
use sha2::{Digest as _, Sha256};

use crate::claim::{Digest, Tables};
use crate::seller::Seller;

/// The name of a client or of its request can contain a session's id, which is a credential. So only its hash is stored.
pub fn hash_of_name(name: String) -> Digest {
    Sha256::digest(name).into()
}

/// Two servers can give the same id to different sessions.
pub fn client_hash(request: &Admitted) -> Option<Digest> {
    Cancellations::client_name(request).map(|name| hash_of_name(name + request.target()))
}

impl Seller {
    /// Does nothing unless `request` cancels a call or ends a session. It writes only if a sale is affected.
    pub(crate) async fn note_departure(&self, request: &Admitted) {
        if let Err(error) = self.try_note_departure(request).await {
            tracing::warn!(%error, "cannot record that a buyer has left");
        }
    }

    async fn try_note_departure(&self, request: &Admitted) -> Result<(), StoreError> {
        let call = Cancellations::cancelled_name(request).map(hash_of_name);
        if call.is_none() && (request.method != Method::DELETE || request.session().is_none()) {
            return Ok(());
        }
        let Some(client) = client_hash(request) else { return Ok(()) };
        let awaited = move |tables: &mut Tables| match call {
            Some(call) => tables.awaited_by_request(client, call),
            None => tables.awaited_in_session(client),
        };
        let has_session = request.session().is_some();
        let affected = move |tables: &mut Tables| {
            let runs = tables.runs_to_stop(client, call)?;
            // With no session, two clients can use the same request id.
            Ok((awaited(tables)?, if has_session || runs.len() == 1 { runs } else { Vec::new() }))
        };
        let (sales, runs) = self.claims.read(affected).await?;
        if sales.is_empty() && runs.is_empty() {
            return Ok(());
        }
        let record = move |tables: &mut Tables| {
            let (sales, runs) = affected(tables)?;
            sales.into_iter().try_for_each(|sale| tables.note_answer_unwanted(sale))?;
            runs.into_iter().try_for_each(|sale| tables.stop_run(sale))
        };
        self.claims.write(record).await
    }
}
