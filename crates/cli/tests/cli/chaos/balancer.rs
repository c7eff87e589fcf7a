//! A TCP load balancer, which gives each connection to any instance that takes it.

use rand::seq::SliceRandom;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

/// Returns its port. It lasts as long as the test's runtime.
pub async fn balance(instances: Vec<u16>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let (caller, _) = listener.accept().await.unwrap();
            let mut instances = instances.clone();
            instances.shuffle(&mut rand::rng());
            tokio::spawn(join(caller, instances));
        }
    });
    port
}

async fn join(mut caller: TcpStream, instances: Vec<u16>) -> std::io::Result<()> {
    for port in instances {
        if let Ok(mut instance) = TcpStream::connect(("127.0.0.1", port)).await {
            caller.set_nodelay(true)?;
            instance.set_nodelay(true)?;
            return copy_bidirectional(&mut caller, &mut instance).await.map(drop);
        }
    }
    Ok(())
}
