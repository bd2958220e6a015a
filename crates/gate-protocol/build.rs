//! Compiles gate.proto into Rust types, and into the descriptors that reflection serves.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut files = protox::compile(["menshen/gate/v1/gate.proto"], ["proto"])?;
    // Only our own file's comments are worth carrying.
    for file in &mut files.file {
        if !file.package().starts_with("menshen.") {
            file.source_code_info = None;
        }
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), files.encode_to_vec())?;
    Ok(prost_build::Config::new().bytes(["."]).compile_fds(files)?)
}
