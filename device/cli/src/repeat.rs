//! The script that runs this command again, from anywhere, and writes over nothing that this run has written.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::Context;

/// The variables that change what a run does.
const SETTINGS: [&str; 7] = [
    "XDG_CACHE_HOME",
    "QIBEMU_CACHE",
    "QIBEMU_QEMU",
    "QIBEMU_MIRROR",
    "QIBEMU_ACCEL",
    "QIBEMU_SAVED_LIMIT",
    "RUST_LOG",
];
/// The options that name something to write.
const OUTPUTS: [&str; 7] = ["--logs", "--results", "--capture", "--trace", "--junit", "--ktap", "--coverage"];

/// `input` is a file beside the script, for standard input. `seed` takes the place of `--seed random`.
pub fn script(input: Option<&str>, seed: Option<u32>) -> anyhow::Result<Vec<u8>> {
    let mut lines: Vec<Vec<u8>> = vec![b"#!/bin/sh".into()];
    lines.extend(input.map(|name| format!(r#"exec <"$(dirname -- "$(realpath -- "$0")")/{name}""#).into()));
    let folder = env::current_dir().context("cannot find the working folder")?;
    lines.push(
        [b"cd ", &quote(folder.as_ref())[..], b" && new=$(mktemp -d -t qibemu-repeat.XXXXXX) || exit 200"].concat(),
    );
    lines.push(br#"echo "qibemu: this run writes to $new" >&2"#.into());
    let setting = |name| Some([format!("export {name}=").into(), quote(&env::var_os(name)?)].concat());
    lines.extend(SETTINGS.into_iter().filter_map(setting));
    let program = env::current_exe().context("cannot find this program")?;
    lines.push(
        [vec![b"exec".into(), quote(program.as_ref())], words(env::args_os().skip(1), seed)].concat().join(&b' '),
    );
    Ok([lines.join(&b'\n'), vec![b'\n']].concat())
}

/// Arguments that clap has accepted, as shell text.
fn words(mut arguments: impl Iterator<Item = OsString>, seed: Option<u32>) -> Vec<Vec<u8>> {
    let mut words = Vec::new();
    while let Some(argument) = arguments.next() {
        let mut parts = argument.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let option = parts.next().and_then(OsStr::to_str).unwrap_or_default();
        let mut value = || parts.next().map(Into::into).or_else(|| arguments.next()).unwrap_or_default();
        match option {
            "--" => {
                words.extend([argument.clone()].into_iter().chain(&mut arguments).map(|word| quote(&word)));
            }
            "--env" => {
                let variable = crate::lab_args::variable(value()).unwrap_or_default();
                words.push([b"--env=", &quote(&variable)[..]].concat());
            }
            "--seed" => {
                words.push([b"--seed=", &quote(&seed.map_or(value(), |it| it.to_string().into()))[..]].concat())
            }
            // Its value may look like an option.
            "--append" => words.push([b"--append=", &quote(&value())[..]].concat()),
            _ if OUTPUTS.contains(&option) => {
                value();
                words.push(format!(r#"{option}="$new/{}""#, &option[2..]).into());
            }
            _ => words.push(quote(&argument)),
        }
    }
    words
}

/// A path need not be UTF-8, and the crates for this take nothing else.
fn quote(word: &OsStr) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./:,".contains(byte);
    if !word.is_empty() && word.as_bytes().iter().all(is_plain) {
        return word.as_bytes().into();
    }
    [b"'", &Vec::from_iter(word.as_bytes().split(|&byte| byte == b'\'')).join(&br"'\''"[..])[..], b"'"].concat()
}
