//! A tokio service that outlives its clients' crashes. Run it with `--features tokio`.
//!
//! It starts six clients, which send it numbers to add up. Three are killed with a request on its way. The service
//! gives each client a task, learns how each one ended, and goes on answering the others.

use std::{env, error::Error, future::ready, time::Duration};

use nearwire::{AsyncEndpoint, ErrorKind, Event, Peer};
use nix::sys::signal::{Signal, raise};
use tokio::{process::Command, task::JoinSet, time::timeout};

const CLIENTS: u64 = 6;
const REQUESTS: u64 = 20;
const REQUEST: u64 = 1;
const ANSWER: u64 = 2;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let endpoint = AsyncEndpoint::open()?;
    if let (Ok(address), Ok(number)) = (env::var("SERVICE"), env::var("CLIENT")) {
        return client(&endpoint, endpoint.connect(&address.parse()?)?, number.parse()?).await;
    }
    let mut clients = JoinSet::new();
    for number in 0..CLIENTS {
        let mut command = Command::new(env::current_exe()?);
        clients
            .spawn(command.env("SERVICE", endpoint.address().to_string()).env("CLIENT", number.to_string()).status());
    }

    let (mut sessions, mut ended) = (JoinSet::new(), 0);
    while ended < CLIENTS {
        // Whichever branch loses is dropped, and loses nothing.
        tokio::select! {
            event = endpoint.watch(None) => if let Event::Arrived(client) = event? {
                sessions.spawn(serve(endpoint.clone(), client));
            },
            Some(session) = sessions.join_next() => {
                let (answered, ending) = session?;
                let how = if ending.kind() == ErrorKind::Closed { "left" } else { "crashed" };
                println!("a client {how} after {answered} answers: {ending}");
                ended += 1;
            }
        }
    }
    let statuses = clients.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    println!("{} clients had every sum right", statuses.iter().filter(|status| status.success()).count());
    Ok(endpoint.close().await?)
}

/// Answers one client until it ends, and gives the number of answers and the ending.
async fn serve(endpoint: AsyncEndpoint, client: Peer) -> (u64, nearwire::Error) {
    let mut answered = 0;
    loop {
        let exchange = async {
            let (numbers, _) = endpoint.recv_vec(&client, REQUEST).await?;
            let sum: u64 = numbers.into_iter().map(u64::from).sum();
            endpoint.send(&client, ANSWER, &sum.to_le_bytes()).await
        };
        match exchange.await {
            Ok(()) => answered += 1,
            Err(ending) => return (answered, ending),
        }
    }
}

async fn client(endpoint: &AsyncEndpoint, service: Peer, number: u64) -> Result<(), Box<dyn Error>> {
    for request in 0..REQUESTS {
        if number % 2 == 1 && request == number {
            // One poll starts the send, and the process dies with it under way.
            let mut sending = std::pin::pin!(endpoint.send(&service, REQUEST, vec![1; 8 << 20]));
            tokio::select! { biased; _ = &mut sending => {}, () = ready(()) => {} }
            raise(Signal::SIGKILL)?;
        }
        let count = 10_000 * request;
        endpoint.send(&service, REQUEST, vec![3; count as usize]).await?;
        let (sum, _) = timeout(Duration::from_secs(60), endpoint.recv_vec(&service, ANSWER)).await??;
        assert_eq!(sum, (3 * count).to_le_bytes());
    }
    Ok(endpoint.close().await?)
}
