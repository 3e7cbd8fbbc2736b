//! The formats that give each port a line, with the far end of its cable. Their readers only turn lines into `Row`s.

mod build;
mod linkinfo;
mod lst;
mod node_guids;
mod ports;

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use qibemu_mad::Guid;

use super::draft::{Draft, MAX_TOTAL_PORTS};
use super::noise::Noise;
use super::shown_rate::ShownRate;
use super::source::{Place, lines};
use crate::{Error, Kind};

pub(super) struct Format {
    /// What an error calls it.
    name: &'static str,
    /// Whether a line is in this format, or is a piece of such a line.
    resembles: fn(&str) -> bool,
    read: for<'a> fn(&'a str, &mut Survey<'a>) -> Result<(), Error>,
}

impl Format {
    /// The format of the first line that has one, unless a net file starts before it.
    pub fn of(text: &str) -> Option<&'static Self> {
        let mut head =
            lines(text).filter(|(_, line)| !is_blank(line)).take_while(|(_, line)| !super::net::is_node(line));
        head.find_map(|(_, line)| {
            [&ports::FORMAT, &linkinfo::FORMAT, &lst::FORMAT].into_iter().find(|it| (it.resembles)(line))
        })
    }

    pub fn read(&'static self, path: &Path, text: &str) -> Result<Draft, Error> {
        let (draft, file) = (Draft::default(), path.into());
        let mut survey = Survey { format: self, draft, file, rows: Vec::new(), announced: BTreeSet::new() };
        (self.read)(text, &mut survey)?;
        survey.build()
    }
}

/// A port, as one line shows it.
#[derive(Clone, Copy)]
struct End<'a> {
    kind: Kind,
    node_guid: Option<Guid>,
    /// Only a far end may lack it.
    port_guid: Option<Guid>,
    lid: u16,
    number: u8,
    description: &'a str,
    info: Option<NodeInfo>,
}

/// What only a `.lst` file tells of a node.
#[derive(Clone, Copy)]
struct NodeInfo {
    port_count: u8,
    system_guid: Guid,
    vendor_id: u32,
    device_id: u16,
}

struct Row<'a> {
    line: usize,
    near: End<'a>,
    far: Option<End<'a>>,
    rate: ShownRate,
    /// Whether the tool gives the far end a line too.
    is_mirrored: bool,
}

impl<'a> Row<'a> {
    fn ends(&self) -> impl Iterator<Item = &End<'a>> {
        [&self.near].into_iter().chain(&self.far)
    }

    fn ends_mut(&mut self) -> impl Iterator<Item = &mut End<'a>> {
        [&mut self.near].into_iter().chain(&mut self.far)
    }
}

struct Survey<'a> {
    format: &'static Format,
    draft: Draft,
    file: Rc<Path>,
    rows: Vec<Row<'a>>,
    /// The node GUIDs in lines of progress.
    announced: BTreeSet<Guid>,
}

impl<'a> Survey<'a> {
    fn place(&self, line: usize) -> Place {
        Place { file: self.file.clone(), line }
    }

    fn warn(&mut self, line: usize, text: &'static str) {
        self.draft.warn(&self.place(line), text);
    }

    /// Gives each line to `read`, which returns `None` for one that it cannot read to its end.
    fn each_line(
        &mut self,
        text: &'a str,
        mut read: impl FnMut(&mut Self, usize, &'a str) -> Option<()>,
    ) -> Result<(), Error> {
        for (number, line) in lines(text).filter(|(_, line)| !is_blank(line)) {
            if read(self, number, line).is_none() {
                self.pass_over(&self.place(number), line)?;
            }
            if self.rows.len() > MAX_TOTAL_PORTS {
                return Err(self.place(number).error(format!("a topology may have at most {MAX_TOTAL_PORTS} ports")));
            }
        }
        Ok(())
    }

    fn pass_over(&mut self, place: &Place, line: &str) -> Result<(), Error> {
        // A line that has lost its last digits may still be whole.
        let is_digits = line.trim().bytes().all(|byte| byte.is_ascii_digit());
        if (self.format.resembles)(line) || super::net::is_node(line) || is_digits {
            let (line, format) = (line.trim(), self.format.name);
            return Err(place.error(format!("{line:?} is not a whole line of {format}; is it wrapped or cut short?")));
        }
        match Noise::of(line).unwrap_or(Noise::Other) {
            Noise::Progress(guid) => self.announced.extend(guid),
            noise => noise.report(&mut self.draft, place),
        }
        Ok(())
    }
}

/// Whether a line holds at most a comment.
fn is_blank(line: &str) -> bool {
    super::cursor::Cursor(line).at_end()
}
