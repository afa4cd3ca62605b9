//! Running the programs in `scripts/`.

use std::path::Path;
use std::process::Command;

/// A command for the program of this name in `scripts/`.
pub fn script(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts").join(name))
}

/// Runs Python source that may `import pika`, with `arguments` as `sys.argv[1:]`, and returns
/// what it printed.
pub async fn python_with_pika(source: &str, arguments: &[&str]) -> String {
    let mut python = script("python-with-pika");
    python.args(["-c", source]).args(arguments);
    off_the_runtime(move || output_of(&mut python)).await
}

/// What a command printed, or else why it failed.
pub(super) fn output_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    } else {
        let complaint = String::from_utf8_lossy(&output.stderr);
        Err(format!("{command:?}: {}\n{complaint}", output.status))
    }
}

/// Does blocking work while the test's other tasks run on, and panics with its error.
pub(super) async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> T {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap();
    outcome.unwrap_or_else(|error| panic!("{error}"))
}
