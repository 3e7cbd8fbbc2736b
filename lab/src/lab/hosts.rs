//! Where each guest sits in the topology: its names, its ports, and how it reaches the others over IPoIB.

use qibemu_control::{NodeStatus, Status};
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::error::{Error, Result};
use crate::judge::Judge;
use crate::server::Server;

/// The rest would crowd out a verdict's other notes.
const MAX_WARNINGS: usize = 10;

/// The IPoIB address of a node's port. Both count from 1.
pub fn address(node: usize, port: usize) -> String {
    format!("10.73.{}.{node}", 21 + port)
}

/// What each guest is called: `nodeN`, and the name of its adapter in the topology.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GuestNames(Vec<Vec<String>>);

impl GuestNames {
    /// For each guest, the name of its adapter if it has one.
    pub fn new<'a>(adapters: impl IntoIterator<Item = Option<&'a str>>) -> Self {
        // An adapter that nobody has described is often called localhost, which must stay the asker itself.
        let is_own =
            |name: &&str, numbered: &str| !["localhost", numbered].iter().any(|it| name.eq_ignore_ascii_case(it));
        let names = |(adapter, number): (Option<&str>, usize)| {
            let numbered = format!("node{number}");
            let own = adapter.filter(|name| is_own(name, &numbered)).map(String::from);
            [numbered].into_iter().chain(own).collect()
        };
        Self(adapters.into_iter().zip(1..).map(names).collect())
    }

    /// The index of the guest with this name. Letter case counts only where it tells two apart.
    pub fn find(&self, text: &str) -> Result<usize, String> {
        let position = |is_it: &dyn Fn(&String) -> bool| self.0.iter().position(|names| names.iter().any(is_it));
        position(&|name| name == text).or_else(|| position(&|name| name.eq_ignore_ascii_case(text))).ok_or_else(|| {
            let all = Vec::from_iter(self.0.iter().map(|names| names.join(" or ")));
            format!("there is no node {text:?}, only {}", all.join(", "))
        })
    }
}

/// The first adapter of each guest.
pub(super) struct Hosts {
    pub names: GuestNames,
    /// By guest.
    ports: Vec<Vec<Port>>,
}

#[derive(Clone, Copy)]
struct Port {
    number: usize,
    has_cable: bool,
    /// Its server and its subnet there, if it can become Active.
    subnet: Option<(usize, usize)>,
}

impl Hosts {
    /// Asks the servers, and gives `judge` their warnings of the topology as notes. It fails if the plan would wait for
    /// a guest whose cables can bring up no port.
    pub fn ask(plan: &Plan, servers: &[Server], judge: &Judge) -> Result<Self> {
        let statuses = servers.iter().map(Server::status).collect::<Result<Vec<_>>>()?;
        let adapter_of =
            |guest| plan.adapters_of(guest).next().and_then(|(at, nth)| Some((at, statuses[at].nodes.get(nth)?)));
        let adapters = Vec::from_iter((0..plan.guests.len()).map(adapter_of));
        // Each further server has a node1 of its own.
        let own_name = |adapter: &Option<_>| {
            adapter.filter(|_| servers.len() == 1).map(|(_, it): (_, &NodeStatus)| it.name.clone())
        };
        let own_names = Vec::from_iter(adapters.iter().map(own_name));
        let hosts = Self {
            names: GuestNames::new(own_names.iter().map(Option::as_deref)),
            ports: adapters.iter().map(|adapter| adapter.map(ports_of).unwrap_or_default()).collect(),
        };
        hosts.note(&statuses, judge);
        for (guest, adapter) in adapters.iter().enumerate().filter(|_| plan.load_driver && plan.await_ports) {
            let causes = Vec::from_iter(adapter.iter().flat_map(|(_, it)| it.obstacles.values().map(String::as_str)));
            if !causes.is_empty() && hosts.usable(guest).next().is_none() {
                return Err(Error::NoUsablePort { node: guest + 1, causes: causes.join("; ") });
            }
        }
        Ok(hosts)
    }

    fn note(&self, statuses: &[Status], judge: &Judge) {
        let renamed = Vec::from_iter(self.names.0.iter().filter(|names| names.len() > 1).map(|it| it.join(" is ")));
        if !renamed.is_empty() {
            judge.note(renamed.join(", "));
        }
        let mut warnings = statuses.iter().flat_map(|status| &status.warnings);
        warnings.by_ref().take(MAX_WARNINGS).for_each(|warning| judge.note(format!("the server warned: {warning}")));
        if let more @ 1.. = warnings.count() {
            judge.note(format!("the server's log has {more} more warnings of the topology; --logs keeps it"));
        }
    }

    /// The numbers of all the ports of the guest with this index.
    pub fn ports(&self, guest: usize) -> Vec<usize> {
        self.ports[guest].iter().map(|port| port.number).collect()
    }

    /// For each guest, the numbers of the ports that can become Active.
    pub fn usable_ports(&self) -> Vec<Vec<usize>> {
        (0..self.ports.len()).map(|guest| self.usable(guest).map(|port| port.number).collect()).collect()
    }

    fn usable(&self, guest: usize) -> impl Iterator<Item = &Port> {
        self.ports[guest].iter().filter(|port| port.subnet.is_some())
    }

    /// The port that a guest's name means where no port is given, as it does to the server.
    pub fn first_cabled_port(&self, guest: usize) -> usize {
        self.ports[guest].iter().find(|port| port.has_cable).map_or(1, |port| port.number)
    }

    /// The port by which a guest reaches a port of another: that of the same number, if it will do.
    fn way_to(&self, guest: usize, far: &Port) -> Option<usize> {
        let joined = self.usable(guest).filter(|port| port.subnet == far.subnet);
        joined.map(|port| port.number).min_by_key(|&number| number != far.number)
    }

    /// A guest's `/etc/hosts`. Each name leads to the first port that this guest can reach.
    pub fn hosts_file(&self, guest: usize) -> String {
        // The resolver ignores letter case, and would take the first of two such names.
        let is_unique =
            |name: &&str| self.names.0.iter().flatten().filter(|it| it.eq_ignore_ascii_case(name)).count() == 1;
        let line = |(other, names): (usize, &Vec<String>)| {
            let reached = self.usable(other).find(|far| self.way_to(guest, far).is_some());
            let port = reached.or(self.usable(other).next()).map_or(self.first_cabled_port(other), |port| port.number);
            let names = Vec::from_iter(names.iter().map(String::as_str).filter(is_unique));
            format!("\n{} {}", address(other + 1, port), names.join(" "))
        };
        format!("127.0.0.1 localhost\n::1 localhost{}", self.names.0.iter().enumerate().map(line).collect::<String>())
    }

    /// An address lies in the network of its port's number. So a guest needs a route to each port that it reaches by a
    /// port of another number. Gives each such address, with the guest's own port.
    pub fn routes(&self, guest: usize) -> Vec<(String, usize)> {
        let others = (0..self.ports.len()).filter(|&other| other != guest);
        let far_ports = others.flat_map(|other| self.usable(other).map(move |far| (other, far)));
        let route = |(other, far): (usize, &Port)| {
            let near = self.way_to(guest, far).filter(|&near| near != far.number)?;
            Some((address(other + 1, far.number), near))
        };
        far_ports.filter_map(route).collect()
    }
}

fn ports_of((server, adapter): (usize, &NodeStatus)) -> Vec<Port> {
    let port = |status: &qibemu_control::PortStatus| {
        let has_cable = status.peer.is_some();
        // The older build that a benchmark runs numbers no subnets.
        let subnet = (server, status.subnet.unwrap_or_default());
        let is_usable = has_cable && !adapter.obstacles.contains_key(&status.port);
        Port { number: status.port.0.into(), has_cable, subnet: is_usable.then_some(subnet) }
    };
    adapter.ports.iter().map(port).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each guest, the subnet of each port, with 0 for no cable.
    fn hosts(subnets: &[&[usize]]) -> Hosts {
        let port = |(number, &subnet): (usize, &usize)| Port {
            number,
            has_cable: subnet > 0,
            subnet: (subnet > 0).then_some((0, subnet)),
        };
        let ports = subnets.iter().map(|subnets| (1..).zip(*subnets).map(port).collect()).collect();
        Hosts { names: GuestNames::new(subnets.iter().map(|_| None)), ports }
    }

    #[test]
    fn on_two_rails_a_name_leads_to_the_rail_that_the_asker_is_on() {
        let hosts = hosts(&[&[1, 2], &[0, 2], &[2], &[1, 2]]);
        assert!(
            hosts.hosts_file(0).ends_with("10.73.22.1 node1\n10.73.23.2 node2\n10.73.22.3 node3\n10.73.22.4 node4")
        );
        assert!(
            hosts.hosts_file(1).ends_with("10.73.23.1 node1\n10.73.23.2 node2\n10.73.22.3 node3\n10.73.23.4 node4")
        );
        assert_eq!(hosts.routes(0), [("10.73.22.3".into(), 2)]);
        assert_eq!(hosts.routes(2), [1, 2, 4].map(|node| (address(node, 2), 1)));
    }

    #[test]
    fn a_guest_has_two_names_and_localhost_is_neither() {
        let names = GuestNames::new(["ash", "ASH", "localhost", "node4"].map(Some));
        assert_eq!(["ash", "ASH", "Ash", "NODE3"].map(|name| names.find(name)), [Ok(0), Ok(1), Ok(0), Ok(2)]);
        let refusal = "there is no node \"localhost\", only node1 or ash, node2 or ASH, node3, node4";
        assert_eq!(names.find("localhost"), Err(refusal.into()));
    }
}
