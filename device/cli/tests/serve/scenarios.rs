//! `serve --scenario` and `ctl scenario`.

use std::fs;

use qibemu_control::ScenarioStatus;
use qibemu_kit::samples::SCENARIO_FORMAT_1;
use serde_json::{Value, json};

use crate::faults::subnet;
use crate::{assert_refused, new_folder, start_pair};
use qibemu_kit::server::Folder;
use qibemu_kit::server::client::Client;
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

fn write(folder: &Folder, steps: &str) {
    fs::write(folder.path("s.toml"), format!("version = 1\n{steps}")).unwrap();
}

fn states(folder: &Folder) -> Vec<String> {
    let status: ScenarioStatus = folder.json("ctl scenario status --json");
    status.steps.into_iter().map(|step| step.state).collect()
}

#[test]
fn format_1_keeps_its_meaning_however_it_is_saved() {
    let (folder, _server) = subnet("");
    let meaning = [
        "STEP NAME STATE WHEN COMMAND",
        "1 loss waiting at 1.5s fault add drop --node=node1 --direction=out --qp=16 --rate=0.02",
        "2 - waiting after step 1, when loss makes hit 3, 20ms later fault clear loss",
        "3 - waiting after step 1, when node2:1 is Active sm set-pkeys node2 0xffff 0x8001",
        "4 - waiting at 0ns, when node1 writes SendCtrl_0.SDmaEnable = 0x1 2 times link down node1",
        "5 - waiting after step 4 send mad --attribute=PortInfo --field=subnet_timeout=18 --modify --to=node2",
        "Its seed is 7.",
    ];
    let windows = format!(
        "\u{feff}{}",
        SCENARIO_FORMAT_1.replace('\n', "\r\n").replace("rate =", "Rate\t=").replace("drop", "Drop")
    );
    for text in [SCENARIO_FORMAT_1, &windows] {
        fs::write(folder.path("s.toml"), text).unwrap();
        let shown = folder.output("ctl scenario check s.toml").replace('\'', "");
        assert_eq!(shown.split_whitespace().collect::<Vec<_>>().join(" "), meaning.join(" "));
    }
    assert_eq!(states(&folder), [""; 0]);
}

#[test]
fn a_bad_scenario_is_refused_whole_with_its_line() {
    let (folder, _server) = subnet("");
    for (step, complaint) in [
        ("do = 'fault add drop'\nnode = 'nod1'", ":7: there is no node \"nod1\"; the nearest names are node1,"),
        ("do = 'fault add drop'\nrate = 1.5", ":7: invalid value \"1.5\" for rate: a rate is from 0 to 1"),
        (
            "do = 'fault add drop'\nrat = 0.5",
            ":7: unknown key \"rat\"; the choices are do, name, at, after, on, delay, node,",
        ),
        ("do = 'fault add dorp'", ":6: unknown word \"dorp\"; the choices are drop, duplicate,"),
        ("do = 'sm set-lid far'\nlid = 0", "a port's LID is 1 to 49151"),
        ("do = 'sm set-mkey'\nkey = 255", ":7: key is in hex, so 255 is ambiguous"),
        ("do = 'link down hub:9'", ":6: hub:9 has no cable"),
        ("do = 'capture start x --port nod1'", ":6: there is no node \"nod1\""),
        ("do = 'fault clear lost'", ":6: unknown fault \"lost\"; the choices are loss"),
        ("after = 'lost'", ":6: invalid value \"lost\" for after: the earlier steps are loss"),
        ("delay = 2", ":6: invalid value \"2\" for delay: a time has a unit"),
        ("on = { port = 'far', state = 'up' }", "the choices are down, init, armed, active"),
        ("on = { node = 'node1', register = 'Scrach' }", "the nearest registers are Scratch,"),
        ("on = { node = 'far', register = 'Scratch' }", ":6: far has no socket"),
        ("do = link down", ":6: \"do = link down\" is not TOML"),
    ] {
        write(&folder, &format!("[[step]]\nname = 'loss'\ndo = 'fault add drop'\n[[step]]\n{step}"));
        let said = folder.complaint("ctl scenario load s.toml");
        assert!(said.contains(complaint), "{step}: {said}");
    }
    assert!(folder.faults().is_empty());

    fs::write(folder.path("s.toml"), "version = 2\nnew = 1").unwrap();
    assert_refused(&folder, "serve --scenario s.toml --socket x", "s.toml:1: this file has format version 2");
    assert!(!folder.path("x").exists());
}

#[test]
fn the_servers_timers_and_files_serve_a_scenario() {
    let (folder, _server) = subnet("");
    write(
        &folder,
        "steps = [
          { at = '10ms', do = 'trace start events' },
          { name = 'flap', do = 'fault add flap --node far --period 10ms --first 3' },
          { on = { fault = 'flap', hits = 3 } },
          { on = { port = 'far', state = 'active' }, do = 'trace stop' },
        ]",
    );
    folder.output("ctl scenario load s.toml --wait");
    let trace = fs::read_to_string(folder.path("events")).unwrap();
    assert!(trace.lines().any(|line| line.contains(r#""node":"far""#) && line.contains("Down")), "{trace}");
}

#[test]
fn a_failed_step_ends_its_followers_and_stop_ends_the_rest() {
    let (folder, _server) = subnet("");
    write(&folder, "[[step]]\ndo = 'sm set-lid far 3'\n[[step]]\ndo = 'link down far'");
    assert!(folder.complaint("ctl scenario load s.toml --wait").contains("s.toml:2: LID 3 belongs to"));
    assert_eq!(states(&folder), ["failed", "skipped"]);
    write(&folder, "[[step]]\nat = '1h'\ndo = 'link down far'");
    folder.output("ctl scenario load s.toml");
    folder.output("ctl scenario stop");
    assert_eq!(states(&folder), ["skipped"]);
}

#[test]
fn a_step_that_a_write_sets_off_is_done_before_the_next_access() {
    let (folder, _server, [mut a, mut b]) = start_pair();
    let on = "on = { node = 'node1', register = 'scratch', value = 0x77, count = 2 }";
    write(&folder, &format!("[[step]]\n{on}\ndo = 'fault add drop --first 1'"));
    folder.output("ctl scenario load s.toml");
    for (number, value) in (1..).zip([0x77, 0x78, 0x77, 0x77]) {
        a.bus.write(SCRATCH, value);
        a.send_by_pio(&[number; 8]);
    }
    assert_eq!([(); 3].map(|()| b.receive()[0]), [1, 2, 4]);
}

#[test]
fn a_servers_own_scenario_is_in_force_before_its_first_client() {
    for (option, seed) in [("", 7), ("--seed 3 ", 3)] {
        let folder = new_folder();
        write(&folder, "seed = 7\nsteps = [{ do = 'fault add drop' }, { do = 'sm set-lid switch1 9' }]");
        let _server = folder.serve(&format!("--scenario s.toml {option}--socket a"));
        let _client = Client::attach(&folder.path("a"));
        let list: Value = folder.json("ctl fault list --json");
        assert_eq!(json!([list["seed"], list["faults"][0]["fault"]]), json!([seed, {"kind": "drop"}]));
        wait_until("the manager has obeyed", || states(&folder) == ["done", "done"]);
    }
}
