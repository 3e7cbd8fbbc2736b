//! `ibnetdiscover` output and ibsim net files: records of nodes, each followed by its cabled ports.

mod comment;
mod ends;
mod gaps;
mod line;
mod settings;
mod wrapped;

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use qibemu_mad::Guid;

use self::comment::Facts;
use self::ends::{End, qualify};
use self::gaps::Gaps;
use self::line::{Command, Line, NodeLine, PortLine};
pub(super) use self::line::{is_node, starts_node};
use self::settings::NodeSettings;
use super::draft::{Draft, Index, MAX_TOTAL_PORTS};
use super::names;
use super::noise::Noise;
use super::shown_rate::ShownRate;
use super::source::{Place, lines, read_text, with_plain_spaces};
use crate::rate::Limit;
use crate::{Error, Kind, NodeId, PortId, USUAL_RATE};

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 10_000;

/// Reads a file's `text`. What it includes may have `budget` bytes.
pub(super) fn read(path: &Path, text: &str, budget: usize) -> Result<Draft, Error> {
    let mut reader = Reader { budget, ..Reader::default() };
    reader.file(path.into(), text, 0)?;
    reader.finish()
}

/// A port line, kept until every node is known.
struct Link {
    place: Place,
    near: PortId,
    far: End,
    far_guid: Option<Guid>,
    far_lid: Option<u64>,
    limit: Limit,
    shown_rate: Option<ShownRate>,
    /// Whether a tool has printed it, and nobody has given it a rate since.
    is_from_tool: bool,
}

#[derive(Default)]
struct Reader {
    draft: Draft,
    budget: usize,
    includes: usize,
    settings: NodeSettings,
    /// The node that port lines belong to.
    current: Option<NodeId>,
    /// Whether nodes are grouped by chassis, under which one may be listed twice.
    grouped: bool,
    /// The dumps that have begun. Those of several rails each list the hosts that they share.
    dumps: usize,
    ids: Index,
    aliases: HashMap<String, PortId>,
    /// What its peers call a node. That is where a node-name map shows for adapters.
    labels: HashMap<String, String>,
    /// What follows a node's opening quote, where more than one quote could close its description.
    unclear_descriptions: Vec<(NodeId, String)>,
    gaps: Gaps,
    links: Vec<Link>,
    commands: Vec<(Place, Command)>,
}

impl Reader {
    fn file(&mut self, file: Rc<Path>, text: &str, depth: usize) -> Result<(), Error> {
        let (mut lines, is_terminated) = (lines(text).peekable(), text.ends_with('\n'));
        while let Some((number, text)) = lines.next() {
            let place = Place { file: file.clone(), line: number };
            let joined =
                wrapped::rejoin(text, lines.clone().map(|(_, text)| text)).map_err(|cause| place.error(cause))?;
            let text = joined.as_ref().map_or(text, |(joined, pieces)| {
                lines.nth(pieces - 1);
                joined
            });
            let (line, has_stray_words) = line::parse(text, &mut self.settings).map_err(|cause| place.error(cause))?;
            if has_stray_words {
                self.draft.warn(&place, gaps::STRAY_WORDS);
            }
            self.gaps.check_line(&mut self.draft, &place, &line, !is_terminated && lines.peek().is_none())?;
            match line {
                Line::Noise(Noise::Other) if self.current.is_some() && wrapped::is_stray_piece(text) => {
                    return Err(place.error(format!("{:?} looks wrapped off the line before; join them", text.trim())));
                }
                line => self.line(&place, line, depth)?,
            }
            if self.links.len() + self.commands.len() + self.aliases.len() > MAX_TOTAL_PORTS {
                return Err(place.error(format!("a topology may have at most {MAX_TOTAL_PORTS} port and `do` lines")));
            }
        }
        self.current = None;
        Ok(())
    }

    fn line(&mut self, place: &Place, line: Line, depth: usize) -> Result<(), Error> {
        match line {
            Line::Nothing => {}
            Line::Origin(_) => self.dumps += 1,
            Line::Noise(noise) => noise.report(&mut self.draft, place),
            Line::Chassis => self.grouped = true,
            Line::Node(node) => self.current = Some(self.node(place, &node)?),
            Line::Port(port) => self.port(place.clone(), port)?,
            Line::Alias(number, name) => {
                let port = self.current_port(place, number)?;
                if self.aliases.insert(format!("{}@{name}", self.settings.module), port).is_some() {
                    return Err(place.error(format!("duplicate alias {name:?}")));
                }
            }
            Line::Include(name) => self.include(place, name, depth + 1)?,
            Line::Do(None) => self.draft.warn(place, "`do` lines but Link, Unlink and Baselid are ignored"),
            Line::Do(Some(command)) => self.commands.push((place.clone(), command)),
        }
        Ok(())
    }

    fn include(&mut self, place: &Place, name: &str, depth: usize) -> Result<(), Error> {
        self.includes += 1;
        if depth > MAX_INCLUDE_DEPTH {
            return Err(
                place.error(format!("includes nest more than {MAX_INCLUDE_DEPTH} deep; does a file include itself?"))
            );
        }
        if self.includes > MAX_INCLUDES {
            return Err(place.error(format!("a topology may include at most {MAX_INCLUDES} files")));
        }
        // ibsim looks in the working directory. Only plain files will do: a pipe or a terminal could block for good.
        let candidates = [place.file.with_file_name(name), name.into()];
        let path = candidates.into_iter().find(|path| path.is_file()).ok_or_else(|| {
            place.error(format!("there is no file {name:?} beside this one or in the working directory"))
        })?;
        let text = read_text(&path, &mut self.budget)
            .map_err(|error| place.error(format!("cannot include {}: {error}", path.display())))?;
        self.current = None;
        self.file(path.into(), &with_plain_spaces(text), depth)
    }

    fn node(&mut self, place: &Place, line: &NodeLine) -> Result<NodeId, Error> {
        let (key, guid_in_id) = (qualify(&self.settings.module, line.id), names::guid_in(line.id));
        let settings = &mut self.settings;
        let guid = settings.take_guid(line.kind, line.ports, guid_in_id);
        let (vendor_id, system_guid) = (settings.vendor_id.take(), settings.system_guid.take());
        let (device_id, port_guid) = (settings.device_id, settings.port_guid.take());
        if let Some(other) = self.ids.exact(&key) {
            let earlier = &self.draft.given[other.0];
            if (self.grouped || self.dumps > 1) && guid_in_id.is_some() && earlier.guid == guid {
                return Ok(other);
            }
            let what = if guid_in_id.is_some() { "GUID" } else { "name" };
            return Err(place.error(format!("duplicate {what} {key:?}: the node at {} has it too", earlier.place)));
        }
        let kind = line.kind;
        let id = self.draft.add_node(place, key.clone(), kind, line.ports)?;
        let comment = &line.comment;
        let bare = Some(comment.bare).filter(|bare| guid_in_id.is_some() && !bare.is_empty());
        self.draft.describe(place, id, comment.description.or(bare).unwrap_or(&key));
        let unclear = comment.quoted.filter(|quoted| guid_in_id.is_some() && quoted.matches('"').count() > 1);
        self.unclear_descriptions.extend(unclear.map(|quoted| (id, quoted.to_owned())));
        let node = self.draft.node_mut(id);
        node.has_enhanced_port0 = kind == Kind::Switch && comment.last().is_enhanced;
        (node.vendor_id, node.device_id) = (vendor_id.unwrap_or(node.vendor_id), device_id.unwrap_or(node.device_id));
        let given = &mut self.draft.given[id.0];
        (given.guid, given.system_guid, given.first_port_offset) = (guid, system_guid, 1);
        if kind == Kind::Switch {
            given.port_guids.extend(port_guid.map(|guid| (0, (guid, place.clone()))));
            self.own_lid(place, id.port(0), comment.last());
        }
        self.ids.insert(key, id);
        Ok(id)
    }

    fn current_port(&self, place: &Place, number: u64) -> Result<PortId, Error> {
        let orphan = || place.error("this port belongs to no node; put a line such as `Switch 36 \"name\"` before it");
        self.draft.port(place, self.current.ok_or_else(orphan)?, number)
    }

    fn port(&mut self, place: Place, line: PortLine) -> Result<(), Error> {
        let (near, far) = (self.current_port(&place, line.number)?, line.peer);
        if self.draft.topology.node(near.node).kind != Kind::Switch {
            let guids = &mut self.draft.given[near.node.0].port_guids;
            guids.extend(line.guid.map(|guid| (near.number.0, (guid, place.clone()))));
            self.own_lid(&place, near, line.comment.before);
        }
        let far_lid = line.comment.after.lid;
        if let (Some(label), Some(_)) = (line.comment.description, far_lid) {
            self.labels.entry(far.id.clone()).or_insert_with(|| label.to_owned());
        }
        let limit = line.limits.or(self.settings.limits).combined();
        let shown_rate = line.comment.last().rate;
        let has_comment = line.comment.quoted.is_some() || line.comment.before.has_any();
        let is_from_tool = names::guid_in(&far.id).is_some() && has_comment && limit.rate() == USUAL_RATE;
        self.links.push(Link { place, near, far, far_guid: line.peer_guid, far_lid, limit, shown_rate, is_from_tool });
        Ok(())
    }

    fn own_lid(&mut self, place: &Place, port: PortId, facts: Facts) {
        if let Some(lid) = facts.lid {
            self.draft.set_lid(place, port, lid);
        }
        if facts.lmc.is_some_and(|lmc| lmc != 0) {
            self.draft
                .warn(place, "each port starts with one LID, whatever its LMC; `qibemu ctl sm set-lmc` gives it more");
        }
    }

    fn find_node(&self, place: &Place, id: &str) -> Result<NodeId, Error> {
        self.ids.find(id).map_err(|cause| match names::guid_in(id) {
            Some(_) => place.error(format!("there is no node {id:?}; is the file cut short?")),
            None => place.error(cause),
        })
    }

    fn find_port(&self, place: &Place, end: &End) -> Result<PortId, Error> {
        match self.aliases.get(&end.id) {
            Some(&port) => Ok(port),
            None => self.draft.port(place, self.find_node(place, &end.id)?, end.number.unwrap_or(1)),
        }
    }

    fn finish(mut self) -> Result<Draft, Error> {
        self.name_nodes();
        let links = std::mem::take(&mut self.links);
        links.iter().try_for_each(|link| self.link(link))?;
        self.gaps.check_links(&mut self.draft, &links);
        for (place, command) in std::mem::take(&mut self.commands) {
            self.run(&place, &command)?;
        }
        Ok(self.draft)
    }

    fn name_nodes(&mut self) {
        // On a peer's line, the LID shows where the description ends.
        for (id, quoted) in &self.unclear_descriptions {
            let closes = |label: &&String| quoted.strip_prefix(*label).is_some_and(|rest| rest.starts_with('"'));
            if let Some(label) = self.labels.get(&self.draft.topology.node(*id).name).filter(closes) {
                self.draft.describe(&self.draft.given[id.0].place.clone(), *id, label);
            }
        }
        let called = self.draft.topology.nodes().iter().map(|node| {
            let description = self.labels.get(&node.name).unwrap_or(&node.description);
            (&*node.name, names::guid_in(&node.name).map(|_| description.as_str()))
        });
        self.draft.rename(names::choose(&called.collect::<Vec<_>>()));
    }

    fn link(&mut self, link: &Link) -> Result<(), Error> {
        let (place, far) = (&link.place, self.find_port(&link.place, &link.far)?);
        self.draft.cable(place, [link.near, far], Some(link.near), link.limit)?;
        // An adapter's own record takes precedence, but it need not list the port.
        if self.draft.topology.node(far.node).kind != Kind::Switch {
            let given = &mut self.draft.given[far.node.0];
            if let Some(guid) = link.far_guid {
                given.port_guids.entry(far.number.0).or_insert_with(|| (guid, place.clone()));
            }
            if let Some(lid) = link.far_lid.filter(|_| !given.lids.contains_key(&far.number.0)) {
                self.draft.set_lid(place, far, lid);
            }
        }
        Ok(())
    }

    fn run(&mut self, place: &Place, command: &Command) -> Result<(), Error> {
        match command {
            Command::Link(a, b) => {
                let ends = [self.find_port(place, a)?, self.find_port(place, b)?];
                self.draft.cable(place, ends, Some(ends[0]), Limit::NONE)?;
            }
            Command::Unlink(End { id, number: None }) if !self.aliases.contains_key(id) => {
                self.draft.topology.ports_of(self.find_node(place, id)?).for_each(|port| self.draft.unplug(port));
            }
            Command::Unlink(end) => self.draft.unplug(self.find_port(place, end)?),
            Command::BaseLid(end, lid) => {
                let node =
                    if self.aliases.contains_key(&end.id) { None } else { Some(self.find_node(place, &end.id)?) };
                let switch = node.filter(|&id| self.draft.topology.node(id).kind == Kind::Switch);
                let port = switch.map_or_else(|| self.find_port(place, end), |id| Ok(id.port(0)))?;
                self.draft.set_lid(place, port, *lid);
            }
        }
        Ok(())
    }
}
