fn main() -> std::process::ExitCode {
    cfn_agent::nss::pin();
    cfn_agent::cli::main()
}
