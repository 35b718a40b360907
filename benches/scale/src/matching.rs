//! What a message costs when many others wait. One rank sends to itself, and the tags come in random order.

use std::time::{Duration, Instant};

use nearwire::{Endpoint, Job, PeerId, Result};

pub fn cost_by_depth(job: &mut Job) -> Result<()> {
    let me = job.peer(0)?;
    for depth in [10, 100_000] {
        println!("posted_{depth} {}", among_posted(job.endpoint(), me, depth)?);
        println!("unexpected_{depth} {}", among_unexpected(job.endpoint(), me, depth)?);
    }
    Ok(())
}

fn among_posted(endpoint: &mut Endpoint, me: PeerId, depth: u64) -> Result<f64> {
    let mut receives: Vec<_> = (0..depth).map(|tag| endpoint.start_recv(me, tag, vec![0; 8])).collect();
    let cost = nanoseconds_each(depth, |tag| {
        endpoint.send(me, tag, &tag.to_le_bytes())?;
        let received = endpoint.wait(receives[tag as usize])?;
        assert_eq!(received.buffer, tag.to_le_bytes());
        receives[tag as usize] = endpoint.start_recv(me, tag, received.buffer);
        Ok(())
    })?;
    receives.iter().for_each(|&receive| endpoint.cancel(receive));
    endpoint.finished().for_each(drop);
    Ok(cost)
}

fn among_unexpected(endpoint: &mut Endpoint, me: PeerId, depth: u64) -> Result<f64> {
    (0..depth).try_for_each(|tag| endpoint.send(me, tag, &tag.to_le_bytes()))?;
    endpoint.probe(me, depth - 1)?;
    let mut bytes = [0; 8];
    let cost = nanoseconds_each(depth, |tag| {
        endpoint.recv(me, tag, &mut bytes)?;
        assert_eq!(bytes, tag.to_le_bytes());
        endpoint.send(me, tag, &bytes)?;
        // Or the message would not be unexpected yet.
        endpoint.progress();
        Ok(())
    })?;
    (0..depth).try_for_each(|tag| endpoint.recv(me, tag, &mut bytes).map(drop))?;
    Ok(cost)
}

/// The second of two spells of 100 ms.
fn nanoseconds_each(depth: u64, mut step: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let mut state = 1u64;
    let mut spell = || {
        let (began, mut steps) = (Instant::now(), 0u32);
        while !steps.is_multiple_of(64) || began.elapsed() < Duration::from_millis(100) {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            step(((state >> 32) * depth) >> 32)?;
            steps += 1;
        }
        Ok(began.elapsed().as_nanos() as f64 / f64::from(steps))
    };
    spell().and_then(|_| spell())
}
