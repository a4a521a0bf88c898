//! The `watchlock` command.

fn main() -> std::process::ExitCode {
    watchlock_cli::main(std::env::args_os()).into()
}
