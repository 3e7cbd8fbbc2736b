//! Guests in clones of real fabrics.

use std::fs;

use qibemu_kit::samples::CLONES;
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};

use crate::command::{call, finish, qibemu, run, write_script};
use crate::labs::user::User;

pub fn group() -> Group {
    let tests = tests![
        a_guest_that_cannot_come_up_gives_200_before_it_boots,
        both_names_reach_a_guest_whose_cable_is_in_port_2,
        guests_keep_what_the_card_can_and_warnings_fail_nothing,
        #[Long]
        a_header_chooses_an_adapter_and_a_warm_start_follows,
        #[Long]
        ibdiagnet_finds_partition_enforcement_sound,
    ];
    Group::Separate { name: "clones", tests }
}

fn write_clones(env: &TestEnv) -> Outcome {
    Ok(CLONES.iter().try_for_each(|(name, text)| fs::write(env.log_dir.join(name), text))?)
}

fn a_guest_that_cannot_come_up_gives_200_before_it_boots(env: &mut TestEnv) -> Outcome {
    write_clones(env)?;
    fs::write(env.log_dir.join("pair.net"), "Hca 1 \"a\"\n[1] \"b\"[1]\n\nHca 1 \"b\"\n")?;
    for (words, cause) in [
        ("--topology one-lane.txt", "no port of node1 can become Active: ash01:1 has a 1X cable"),
        ("--topology port2.txt --board qle7340", "Active: a QLE7340 has no port for the cable of ash01:2"),
        ("--topology pair.net --nodes 2", "Active: no built-in subnet manager reaches a:1"),
        ("--topology aggregation.txt --nodes 2", "no adapter left for node2"),
        ("--topology port2.txt --adapter ash03", "there is no node \"ash03\""),
        ("--topology port2.txt --adapter ash01,ash02 --nodes 1", "only 1 --nodes"),
        ("--adapter ash01", "give --topology too"),
    ] {
        run(env, words)?.assert(200, &[cause]);
        assert!(!env.log_dir.join("logs/node1.console.log").exists(), "{words}");
    }
    fs::create_dir(env.log_dir.join("t"))?;
    write_script(
        &env.log_dir.join("t/a"),
        "#!/bin/sh\n# qibemu: topology = ../port2.txt\n# qibemu: adapter = ash03\n",
    )?;
    call(env, "test --tests t")?.assert(200, &["t/a:3: there is no node \"ash03\""]);
    Ok(())
}

fn both_names_reach_a_guest_whose_cable_is_in_port_2(env: &mut TestEnv) -> Outcome {
    write_clones(env)?;
    let user = User::new(env)?;
    user.call("lab up --topology port2.txt --nodes 2")?.assert(0, &["node1 is ash01, node2 is ash02"]);
    let script = "set -e; . qibemu.sh
        for name in node1 ash01; do ping -q -c 1 -w 30 $name >/dev/null; on $name hostname; done
        hostname
        start_server ash01 rping -s -C 1; rping -c -C 1 -a ash01; wait_server
        qibemu ctl link down node1:2; wait_port ash01 down
        qibemu ctl link up ash01; wait_port node1 active
        counter ash01 link_downed; counter node1:1 link_downed
        on node1 ibstat qib0 2 | grep -oE '(Base lid|Port GUID).*'";
    let wanted = "node1\nnode1\nnode2\n1\n0\nBase lid: 21\nPort GUID: 0x00aa000000000112\n";
    assert_eq!(user.exec("--node ash02", script)?.assert(0, &[]).stdout, wanted);
    user.call("lab exec -- ping -c 1 -w 30 node2")?.assert(0, &[]);
    user.call("lab down")?.assert(0, &[]);
    Ok(())
}

/// The file's first adapter is an aggregation node, ash02 has two FDR cables, and `a` has one of 2X.
fn guests_keep_what_the_card_can_and_warnings_fail_nothing(env: &mut TestEnv) -> Outcome {
    write_clones(env)?;
    let script =
        "for node in ash02 a; do on $node ibstat; done | grep -oE '(Rate|Base lid|Port GUID).*'; ping -c 1 -w 30 a >&2";
    let ended = finish(qibemu(env, "run --strict --topology modern.txt --adapter ash02,a -- sh -ec").arg(script))?;
    let warnings =
        ["port 2 is 0x00aa000000000121, not 0x00aa000000000128", "a:1 runs at 4X QDR, since the card has no 2X HDR"];
    let ports = [(8, 0x120), (9, 0x121), (11, 0x140)];
    let wanted = ports.map(|(lid, guid)| format!("Rate: 40\nBase lid: {lid}\nPort GUID: 0x00aa000000000{guid:x}\n"));
    assert_eq!(ended.assert(0, &warnings).stdout, wanted.concat());
    Ok(())
}

fn a_header_chooses_an_adapter_and_a_warm_start_follows(env: &mut TestEnv) -> Outcome {
    write_clones(env)?;
    fs::create_dir(env.log_dir.join("t"))?;
    for (name, header, lid) in [("a", "", 7), ("b", "# qibemu: adapter = ash02", 8), ("c", "", 7)] {
        let script = format!(
            "#!/bin/sh\n# qibemu: topology = ../modern.txt\n{header}\nibstat qib0 1 | grep 'Base lid: {lid}$'\n"
        );
        write_script(&env.log_dir.join("t").join(name), &script)?;
    }
    call(env, "test --tests t --logs logs")?.assert(0, &[]);
    Ok(())
}

fn ibdiagnet_finds_partition_enforcement_sound(env: &mut TestEnv) -> Outcome {
    write_clones(env)?;
    let script = "ibdiagnet; echo ONE WAY; qibemu ctl sm set-enforcement in; ibdiagnet; true";
    let ended = finish(qibemu(env, "run --package ibutils --topology aggregation.txt -- sh -c").arg(script))?;
    let (default, one_way) = ended.assert(0, &[]).stdout.split_once("ONE WAY").ok_or("it ended early")?;
    assert_contains(default, "PKey:0x7fff Hosts:2 full:2");
    assert_eq!([default, one_way].map(|text| text.matches("PKey enforcement").count()), [0, 2], "{}", ended.stdout);
    Ok(())
}
