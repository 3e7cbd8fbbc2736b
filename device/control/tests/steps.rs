//! A scenario's step means what the same command means on the command line and on the socket.

use clap::{Arg, Command, FromArgMatches, Subcommand};
use qibemu_control::Request;
use qibemu_control::scenario::Scenario;
use qibemu_topology::{DEFAULT_GUID_BASE, Topology};
use serde_json::{Value, json};

fn ctl() -> Command {
    Request::augment_subcommands(Command::new("ctl").no_binary_name(true))
}

fn by_command_line(line: &str) -> Option<Value> {
    let matches = ctl().try_get_matches_from(line.split_whitespace()).ok()?;
    Some(json!(Request::from_arg_matches(&matches).unwrap()))
}

/// The JSON of each step's request.
fn by_scenario(steps: &[impl AsRef<str>]) -> Result<Vec<Value>, String> {
    let topology = Topology::star(&["node1".into()], 1, 0, DEFAULT_GUID_BASE).unwrap();
    let text = steps.iter().fold("version = 1".into(), |text, step| format!("{text}\n[[step]]\n{}", step.as_ref()));
    let scenario = Scenario::parse("file", &text, &topology).map_err(|error| error.to_string())?;
    Ok(scenario.steps.iter().map(|step| json!(step.command)).collect())
}

/// Each innermost command, with the words that name it.
fn commands<'a>(command: &'a Command, words: &str) -> Vec<(String, &'a Command)> {
    if !command.has_subcommands() {
        return vec![(words.into(), command)];
    }
    command.get_subcommands().flat_map(|below| commands(below, &format!("{words} {}", below.get_name()))).collect()
}

/// Values that an argument accepts: each of its words, or else some that are easy to misread.
fn samples(arg: &Arg) -> Vec<String> {
    if !arg.get_action().takes_values() {
        return vec!["true".into()];
    } else if !arg.get_possible_values().is_empty() {
        return arg.get_possible_values().iter().map(|word| word.get_name().to_uppercase()).collect();
    }
    let mut parser = Command::new("value").arg(Arg::new("value").value_parser(arg.get_value_parser().clone()));
    let texts = ["10", "0x1f", "20ms", "2%", "lid=10", "fe80::"].into_iter();
    texts.filter(|text| parser.try_get_matches_from_mut(["value", text]).is_ok()).map(Into::into).collect()
}

/// It covers each new fault and option too, whose names in clap and in serde must agree.
#[test]
fn every_argument_means_the_same_as_a_key_in_do_and_on_the_command_line() {
    let mut root = ctl().disable_help_flag(true).disable_help_subcommand(true);
    root.build();
    let only_looks =
        |words: &str| ["status", "read", "incidents", "scenario"].iter().any(|it| words[1..].starts_with(it));
    for (words, command) in commands(&root, "").into_iter().filter(|(words, _)| !only_looks(words)) {
        let arguments = command.get_arguments().map(|arg| (arg, samples(arg))).collect::<Vec<_>>();
        for round in 0..arguments.iter().map(|(_, samples)| samples.len()).max().unwrap_or(1) {
            let (mut line, mut keys) = (words.clone(), format!("do = '{words}'"));
            for (arg, samples) in &arguments {
                assert!(!samples.is_empty(), "{words}: give `samples` a value for {arg}");
                let value = if arg.get_id() == "name" { "loss" } else { &samples[round % samples.len()] };
                keys += &format!("\n{} = '{value}'", arg.get_long().unwrap_or(arg.get_id().as_str()));
                line += &match arg.get_long() {
                    Some(option) if arg.get_action().takes_values() => format!(" --{option} {value}"),
                    Some(flag) => format!(" --{flag}"),
                    None => format!(" {value}"),
                };
            }
            let expected = by_command_line(&line).unwrap_or_else(|| panic!("ctl refuses {line}"));
            assert_eq!(by_scenario(&[keys, format!("do = '{line}'")]), Ok(vec![expected.clone(); 2]), "{line}");
            assert_eq!(json!(serde_json::from_value::<Request>(expected.clone()).unwrap()), expected);
        }
    }
}

#[test]
fn words_and_keys_add_up() {
    for (step, line) in [
        ("do = 'qibemu ctl SM Set-Lid node1'\nLID = 0x10", "sm set-lid node1 16"),
        ("do = 'sm set-pkeys node1 ffff'\nkeys = [0x8001, 1, '8002,8003']", "sm set-pkeys node1 ffff 8001 1 8002 8003"),
        ("do = 'sm set-guids node1'\nguids = []\nNo_Reregister = 'TRUE'", "sm set-guids node1 --no-reregister"),
        ("do = 'fault add drop --replies'\nreplies = false\nqp = [9]", "fault add drop --replies --qp 9"),
        ("do = 'fault add drop'\nname = 'loss'", "fault add drop --name loss"),
        ("do = 'fault add drop --name own'\nname = 'step'", "fault add drop --name own"),
        ("do = 'fault list --json'", "fault list"),
        ("do = 'capture start x --node a'\nport = 'b'", "capture start x --port a,b"),
        (
            "do = 'send mad --field lid=1 --json'\nattribute = 0x15\nfield = { lmc = 2, sm_sl = true }",
            "send mad --attribute 21 --field lid=1 --field lmc=2 --field sm_sl=1",
        ),
    ] {
        assert_eq!(by_scenario(&[step]), Ok(vec![by_command_line(line).unwrap()]), "{step}");
    }
}

#[test]
fn an_error_has_the_line_of_its_cause() {
    for (step, complaint) in [
        ("do = 'status'", "file:3: unknown word \"status\"; the choices are fault, link, sm, send, capture, trace"),
        ("do = 'link'", "file:3: do needs another word; the choices are down, up"),
        ("do = 'link down a b'", "file:3: unexpected \"b\"; down takes <NODE[:PORT]>"),
        ("do = 'fault add drop --rat 1'", "file:3: unexpected \"--rat\"; drop takes --node <NODE[:PORT]>,"),
        ("do = 'fault add drop --rate'", "file:3: --rate <RATE> needs a value"),
        ("do = 'fault add drop --qp 1 --qp 2'", "file:3: --qp <NUMBER> is given twice"),
        ("do = 'fault add drop --replies=no'", "file:3: --replies takes no value"),
        ("do = 'fault add drop --vl 256'", "file:3: invalid value \"256\" for vl: give a whole number of up to 8 bits"),
        ("do = 'fault add delay'", "file:3: the command needs time"),
        ("do = 'fault add drop --qp 1'\nqp = 2", "file:4: qp takes one value, but the step gives it 2"),
        ("do = 'fault add reorder'\nby = 5\ntime = 5", "file:5: invalid value \"5\" for time: a time has a unit"),
        ("do = 'fault add corrupt'\ncrc = 'x'", "file:4: invalid value \"x\" for crc: the choices are icrc, vcrc"),
        ("do = 'sm set-pkeys a'\nkeys = [\n0xffff,\n'g']", "file:6: invalid value \"g\" for keys: a P_Key has"),
        ("do = 'capture start'\npath = ''", "file:4: invalid value \"\" for path: name a file"),
        ("do = 'capture start'\npath = '-'", "file:4: path cannot start with a dash"),
    ] {
        let said = by_scenario(&[step]).unwrap_err();
        assert!(said.starts_with(complaint), "{step}: {said}");
    }
}
