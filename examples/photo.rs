//! One person's frames on the gate library: `cargo run --example photo gate.toml 1.jpg 2.jpg`.

use menshen::gate::{Gate, Request, Settings};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut files = std::env::args().skip(1);
    let gate = Gate::start(&Settings::load(
        files.next().ok_or("name the gate's config file")?,
    )?)?;
    let frames = files.map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
    println!("{}", gate.decide(Request::frames(frames))?);
    Ok(())
}
