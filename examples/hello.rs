//! A first program: it starts a copy of itself, which connects back and says hello.

use std::{env, error::Error, process::Command};

use nearwire::{Endpoint, Source};

fn main() -> Result<(), Box<dyn Error>> {
    let mut endpoint = Endpoint::open()?;
    if let Ok(address) = env::var("PARENT") {
        let parent = endpoint.connect(&address.parse()?)?;
        return Ok(endpoint.send(&parent, 7, b"hello")?);
    }
    let mut child = Command::new(env::current_exe()?).env("PARENT", endpoint.address().to_string()).spawn()?;
    let (bytes, status) = endpoint.recv_vec(Source::Any, 7)?;
    println!("{} with {:?}", String::from_utf8(bytes)?, status.tag());
    child.wait()?;
    Ok(())
}
