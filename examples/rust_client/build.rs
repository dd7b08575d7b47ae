fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../../protos");
    let files = protox::compile(["thrust_rl_core/v1/learner.proto"], ["../../protos"])?;
    tonic_build::configure().build_server(false).compile_fds(files)?;
    Ok(())
}
