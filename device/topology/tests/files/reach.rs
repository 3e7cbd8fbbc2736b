//! Warnings about parts that no manager reaches.

use crate::load;

fn unreached(text: &str) -> Vec<String> {
    let topology = load(text);
    topology.unreachable_from(&topology.manager_ports(&[]))
}

#[test]
fn an_adapter_does_not_join_its_rails() {
    assert_eq!(
        unreached("Switch 4 \"a\"\nSwitch 4 \"b\"\nHca 2 \"host\"\n[1] \"a\"[1]\n[2] \"b\"[1]\nHca 1 \"spare\""),
        [
            "no built-in subnet manager reaches b, host:2, so no port there becomes Active; cable that part to the \
             rest, set `manager = true` on b, or run OpenSM in a guest there",
            "no cable leads to spare; add one to bring a port up",
        ]
    );
}

#[test]
fn a_directed_route_has_at_most_63_hops() {
    let chain = |hops| {
        let links: String = (0..hops).map(|n| format!("Switch 2 \"s{n}\"\n[2] \"s{}\"[1]\n", n + 1)).collect();
        unreached(&format!("{links}Switch 2 \"s{hops}\""))
    };
    assert_eq!(chain(63), [""; 0]);
    let [warning] = &chain(65)[..] else { panic!() };
    assert!(warning.starts_with("no built-in subnet manager reaches s64, s65, for a directed route"), "{warning}");
}

#[test]
fn many_parts_share_a_warning() {
    let warnings = unreached(&(0..100).map(|n| format!("Switch 2 \"s{n}\"\n")).collect::<String>());
    assert_eq!(warnings[10..], ["no subnet manager reaches 89 more parts"]);
}

#[test]
fn a_guest_hosts_no_built_in_manager() {
    let topology = load("Hca 1 \"a\"\n[1] \"b\"[1]\nHca 1 \"b\"");
    let [a, b] = ["a", "b"].map(|name| topology.find_node(name).unwrap());
    assert_eq!(topology.manager_ports(&[a]), [b.port(1)]);
    assert_eq!(topology.manager_ports(&[a, b]), []);
    assert!(topology.unreachable_from(&[])[0].starts_with("no built-in subnet manager reaches a:1, b:1,"));
}
