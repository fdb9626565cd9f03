//! Compiles the contracts with protox, so that no protoc has to be installed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=weir.proto");
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(protox::compile(["weir.proto"], ["."])?)?)
}
