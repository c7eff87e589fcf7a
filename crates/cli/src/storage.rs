//! Watching each role's database while it is served: keeping its reserve, and raising a trouble while it takes no new work.

use std::time::Duration;

use bursar_host::{Host, TroubleKind};
use bursar_store::{Obstacle, Store};

const INTERVAL: Duration = Duration::from_secs(1);

/// Runs for as long as `host` does. While all is well, it writes nothing to the database.
pub(crate) async fn watch(role: &'static str, store: Store, host: Host) {
    let mut failed_before = false;
    loop {
        if let Err(error) = store.keep_room().await {
            tracing::debug!(role, %error, "cannot keep the database's reserve");
        }
        let checked = store.check().await;
        match &checked {
            Ok(()) => host.troubles.clear(TroubleKind::StorageFailing, role),
            // One failure may be a dropped connection, which mends itself.
            Err(obstacle) if failed_before => {
                host.troubles.raise(TroubleKind::StorageFailing, role, message(obstacle), host.clock.now());
            }
            Err(_) => {}
        }
        failed_before = checked.is_err();
        tokio::time::sleep(INTERVAL).await;
    }
}

fn message(obstacle: &Obstacle) -> String {
    let advice = match obstacle {
        Obstacle::Down(cause) | Obstacle::WritesFail(cause) => format!("The last error was: {cause}."),
        Obstacle::ReadOnly => "Make it writable, or point `database` at the primary.".into(),
        Obstacle::DiskFull => "Free some space on the disk that holds `dataDir`, or enlarge it.".into(),
        Obstacle::LogTooLong => "End the program that holds a transaction open on it.".into(),
    };
    format!("New work is refused, because {obstacle}. {advice} Service resumes by itself.")
}
