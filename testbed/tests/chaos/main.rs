//! A mesh of processes exchanges checked messages, calls, atomics and collectives while faults are put on it.
//!
//! It runs for 20 s, or for `CHAOS_FAULTS` faults. `CHAOS_SEED` repeats a run's faults and messages, but not its timing.
//! `CHAOS_ENCRYPT=on` encrypts the links between nodes, and `CHAOS_ENCRYPT=certificates` also gives each member a name.

mod dice;
mod groups;
mod member;
mod mesh;
mod payloads;
mod service;

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::time::{Duration, Instant};

use nearwire_testbed::{Bed, authority::Authority};

use crate::mesh::{Encryption, Mesh};

const SHORT_RUN: Duration = Duration::from_secs(20);
const FAULTS_PER_AUDIT: u64 = 20;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} takes a whole number, not {text:?}")))
}

#[test]
fn a_mesh_survives_faults() {
    let Some(bed) = Bed::new() else { return };
    let seed = setting("CHAOS_SEED").unwrap_or_else(|| RandomState::new().hash_one(0));
    // Unlike `eprintln!`, this is shown even if the test passes or is killed.
    let _ = writeln!(std::io::stderr(), "CHAOS_SEED={seed}");
    let (wanted, start) = (setting("CHAOS_FAULTS"), Instant::now());
    let encryption = match std::env::var("CHAOS_ENCRYPT").unwrap_or_default().trim().to_lowercase().as_str() {
        "" | "off" => Encryption::Off,
        "on" => Encryption::On,
        "certificates" => Encryption::Certificates(Authority::new("chaos").expect("certificates need openssl")),
        other => panic!("CHAOS_ENCRYPT takes off, on or certificates, not {other:?}"),
    };
    let mut mesh = Mesh::start(&bed, seed, encryption);
    let mut faults = 0;
    while wanted.map_or(start.elapsed() < SHORT_RUN, |wanted| faults < wanted) {
        mesh.strike();
        faults += 1;
        if faults % FAULTS_PER_AUDIT == 0 {
            mesh.audit();
        }
    }
    let summary = mesh.finish();
    let _ = writeln!(std::io::stderr(), "{faults} faults in {:.0?}: {summary}", start.elapsed());
}
