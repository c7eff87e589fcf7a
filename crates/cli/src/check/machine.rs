//! Checks that `serve` could open its databases and take its ports.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use bursar_store::{Store, StoreError};
use tokio::net::TcpSocket;

use super::findings::Findings;
use crate::config::Deployment;

pub(super) async fn check_databases(deployment: &Deployment, found: &mut Findings) {
    let location = &deployment.databases.location;
    for schema in deployment.databases.schemas() {
        match Store::open_read_only(location, schema).await {
            // With nothing to upgrade, this takes the writer's lock and changes nothing.
            Ok(_) => drop(found.faults.check(schema.name, Store::open(location, schema).await)),
            Err(StoreError::Older(_)) => {
                let note = "its database is from an earlier release, and `serve` will upgrade it; back it up first";
                found.notes.add(schema.name, note);
            }
            Err(error) => found.faults.add(schema.name, error),
        }
    }
}

/// These are only notes, since `serve` may be running already, or be started with other privileges or on another machine.
pub(super) fn check_ports(deployment: &Deployment, found: &mut Findings) {
    let tried = deployment.sockets().into_iter().map(|(role, socket)| (role, socket.address, try_bind(socket.address)));
    let tried: Vec<_> = tried.filter(|(_, address, _)| address.port() != 0).collect();
    let is_serving = tried.iter().all(|(.., bound)| bound.as_ref().is_err_and(|it| it.kind() == ErrorKind::AddrInUse));
    for (role, address, bound) in tried.into_iter().filter(|_| !is_serving) {
        if let Err(error) = bound {
            let note = format!("`serve` could not listen on {address} now: {error}; change `port` or `bind`");
            found.notes.add(format!("{role}.port"), note);
        }
    }
}

/// It does not listen, so it takes no connection and keeps no server from starting.
fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)
}
