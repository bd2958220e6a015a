//! A turnstile on the gate library: `cargo run --example turnstile gate.toml`, and type card numbers.

use std::time::Duration;

use menshen::gate::{Gate, Request, Settings};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::env::args()
        .nth(1)
        .ok_or("name the gate's config file")?;
    let gate = Gate::start(&Settings::load(file)?)?;
    for card in std::io::stdin().lines() {
        match gate.decide(Request::card(&card?)) {
            Ok(answer) if answer.opens_door() => {
                println!("Unlock for {:?}", answer.name().unwrap_or_default())
            }
            Ok(answer) => println!("Stay locked: {}", answer.reason()),
            Err(error) => println!("Stay locked: {error}"),
        }
        while let Some(order) = gate.next_order(Duration::ZERO) {
            println!("The operator orders {order:?}");
            gate.confirm(order, Ok(()));
        }
    }
    Ok(())
}
