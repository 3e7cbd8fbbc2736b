//! `qibemu completions` and `qibemu man`, and the examples at the end of each `--help`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::Command;
use qibemu_lab::StdWriter;

/// A command's help shows the first few lines that run it.
const EXAMPLES: &str = include_str!("examples.txt");
const SHOWN: usize = 4;

/// Print a script that completes qibemu's words in a shell
#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

/// Print the man page, or write one for each command
#[derive(clap::Args)]
pub struct ManArgs {
    /// Write qibemu.1, qibemu-run.1 and the rest into this folder
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
}

pub fn completions(CompletionsArgs { shell }: CompletionsArgs) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::command(), "qibemu", &mut script);
    Ok(StdWriter::Stdout.write_all(&script)?)
}

pub fn man(ManArgs { into }: ManArgs) -> anyhow::Result<()> {
    let Some(folder) = into else { return Ok(clap_mangen::Man::new(crate::command()).render(&mut StdWriter::Stdout)?) };
    let write = std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(crate::command(), &folder));
    write.with_context(|| format!("cannot write to {}", folder.display()))
}

/// Gives examples to `command`, which is run as `words`, and to all below it. Those that have their own keep them.
pub fn with_examples(command: Command, words: &str) -> Command {
    let command = command.mut_subcommands(|below| {
        let words = format!("{words} {}", below.get_name());
        with_examples(below, &words)
    });
    let own = command.get_after_help().map_or(String::new(), |text| format!("{text}\n\n"));
    let runs_it = |line: &&str| line.strip_prefix(words).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    let examples: String = EXAMPLES.lines().filter(runs_it).take(SHOWN).map(|line| format!("\n  {line}")).collect();
    if examples.is_empty() { command } else { command.after_help(format!("{own}Examples:{examples}")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words of `qibemu` in a line of shell.
    fn words_of(line: &str) -> Vec<String> {
        let words = shell_words::split(line).unwrap().into_iter().skip_while(|word| word != "qibemu");
        words.take_while(|word| !word.starts_with(['>', '|', '&'])).collect()
    }

    fn check(command: &Command, words: &str) {
        let help = command.get_after_help().map_or(String::new(), ToString::to_string);
        let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  ")).map(|it| it.trim_start()).collect();
        let examples: Vec<_> = examples.into_iter().filter(|line| line.starts_with(words)).collect();
        assert!(!examples.is_empty(), "`{words} --help` has no example");
        for line in examples {
            crate::command().try_get_matches_from(words_of(line)).unwrap_or_else(|error| panic!("{line}\n{error}"));
        }
        command.get_subcommands().for_each(|below| check(below, &format!("{words} {}", below.get_name())));
    }

    #[test]
    fn every_help_has_an_example_that_the_command_accepts() {
        check(&crate::command(), "qibemu");
    }
}
