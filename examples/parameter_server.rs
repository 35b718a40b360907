//! A parameter server. Rank 0 holds a linear model, and every other rank is a client with data of its own. In each
//! round the server averages the clients' gradients. It carries on without a client that dies.
//!
//!     nearwire run -n 33 -- target/debug/examples/parameter_server

use std::collections::HashSet;

use nearwire::{Event, Filter, Job, Result};

type Vector = [f32; 4];

/// What the clients' data follows, and the server should find.
const TRUTH: Vector = [2.0, -3.0, 0.5, 7.0];
const ROUNDS: usize = 50;
const BATCH: usize = 32;
const GRADIENT: u64 = 1;
const WEIGHTS: u64 = 2;

fn main() -> Result<()> {
    let mut job = Job::from_env()?;
    if job.rank() == 0 { serve(&mut job) } else { train(&mut job) }?;
    job.close()
}

fn serve(job: &mut Job) -> Result<()> {
    let mut clients = (1..job.size()).map(|rank| job.peer(rank)).collect::<Result<HashSet<_>>>()?;
    // Only a peer that is connected, or has been dialled, is reported when it ends.
    clients.iter().for_each(|&client| drop(job.endpoint().establish(client)));

    let (mut weights, mut round, mut gradients) = (Vector::default(), Vec::new(), 0);
    while !clients.is_empty() {
        match job.endpoint().watch(Filter::from(GRADIENT))? {
            Event::Message(status) => {
                let mut gradient = Vector::default();
                job.endpoint().recv_slice(status.source(), GRADIENT, &mut gradient)?;
                round.push((status.source(), gradient));
            }
            Event::Ended(client) => {
                clients.remove(&client.id());
                round.retain(|&(sender, _)| sender != client.id());
            }
            _ => {}
        }
        if round.len() == clients.len() {
            for (_, gradient) in &round {
                weights = std::array::from_fn(|at| weights[at] - gradient[at] / round.len() as f32);
            }
            gradients += round.len();
            for (client, _) in round.drain(..) {
                // This fails if the client has died, which `watch` reports next.
                let _ = job.endpoint().send_slice(client, WEIGHTS, &weights);
            }
        }
    }
    println!("{gradients} gradients gave the weights {weights:.2?}");
    Ok(())
}

fn train(job: &mut Job) -> Result<()> {
    let (server, mut random) = (job.peer(0)?, fastrand::Rng::with_seed(job.rank() as u64));
    let mut weights = Vector::default();
    for _ in 0..ROUNDS {
        job.endpoint().send_slice(server, GRADIENT, &gradient(weights, &mut random))?;
        job.endpoint().recv_slice(server, WEIGHTS, &mut weights)?;
    }
    Ok(())
}

/// Of the squared error, on a fresh batch.
fn gradient(weights: Vector, random: &mut fastrand::Rng) -> Vector {
    (0..BATCH).fold(Vector::default(), |sum, _| {
        let input: Vector = std::array::from_fn(|_| random.f32() * 2.0 - 1.0);
        let error: f32 = (0..input.len()).map(|at| (weights[at] - TRUTH[at]) * input[at]).sum();
        std::array::from_fn(|at| sum[at] + error * input[at] / BATCH as f32)
    })
}
