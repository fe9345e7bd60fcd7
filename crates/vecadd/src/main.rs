fn main() -> std::process::ExitCode {
    shakedown_launcher::main::<vecadd::Vecadd>()
}
