//! What `top` draws. It is a function of two replies from the server, so tests need no terminal.

use qibemu_control::{Activity, AdapterActivity, PortStatus};
use qibemu_server::Ring;
use qibemu_trace::format::printable;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Min};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table, TableState, Wrap};

const KEYS: &str = "↑↓ choose a port   space pause   q quit";

pub struct Screen {
    now: Activity,
    /// The reply before `now`, for rates.
    before: Option<Activity>,
    /// A row of the table of ports.
    selected: usize,
    pub paused: bool,
    is_gone: bool,
}

impl Screen {
    pub fn new(now: Activity) -> Self {
        Self { now, before: None, selected: 0, paused: false, is_gone: false }
    }

    /// Takes the server's next reply, if it gave one.
    pub fn update(&mut self, next: Option<Activity>) {
        self.is_gone = next.is_none();
        if let Some(next) = next {
            self.before = Some(std::mem::replace(&mut self.now, next));
            self.select(0);
        }
    }

    pub fn select(&mut self, step: isize) {
        self.selected = self.selected.saturating_add_signed(step).min(ports(&self.now).count().saturating_sub(1));
    }

    pub fn draw(&self, frame: &mut Frame) {
        let rows = |count: usize, most: u16| u16::try_from(count).unwrap_or(most).min(most);
        let chosen = ports(&self.now).nth(self.selected);
        let third = frame.area().height / 3;
        let port_rows = rows(ports(&self.now).count(), third.saturating_sub(1)) + 1;
        let ring_rows = rows(chosen.map_or(0, |(adapter, _)| adapter.rings.len()).max(2), third) + 1;
        let [title, table, why, rings, rest] =
            Layout::vertical([Length(1), Length(port_rows), Length(1), Length(ring_rows), Min(0)]).areas(frame.area());
        let [events, drops] = Layout::horizontal([Fill(1), Length(31)]).spacing(1).areas(rest);

        let state = if self.is_gone {
            "the server is gone"
        } else if self.paused {
            "paused"
        } else {
            ""
        };
        frame.render_widget(Line::from(format!("{KEYS} ")).right_aligned().reversed(), title);
        let name = Line::from(format!(" qibemu top  {:.0} s  {state}", self.now.seconds));
        frame.render_widget(name.bold(), title);
        self.draw_ports(frame, table);
        if let Some((adapter, port)) = chosen {
            let reason = port.why.as_ref().map(|why| format!("{} is {}: {why}", label(adapter, port), port.state));
            frame.render_widget(printable(&reason.unwrap_or_default()).yellow(), why);
            draw_rings(frame, rings, adapter);
        }
        self.draw_events(frame, events);
        self.draw_drops(frame, drops);
    }

    /// How fast one of an adapter's counts rises. A count that a reset has cleared has no rate.
    fn rate(&self, adapter: &AdapterActivity, count: impl Fn(&AdapterActivity) -> Option<u64>) -> Cell<'static> {
        let per_second = self.before.as_ref().and_then(|before| {
            let earlier = before.adapters.iter().find(|it| it.name == adapter.name)?;
            let seconds = Some(self.now.seconds - before.seconds).filter(|&seconds| seconds > 0.0)?;
            Some(count(adapter)?.checked_sub(count(earlier)?)? as f64 / seconds)
        });
        right(per_second.map_or("-".into(), short))
    }

    fn draw_ports(&self, frame: &mut Frame, area: Rect) {
        let row = |(adapter, port): (&AdapterActivity, &PortStatus)| {
            let traffic = |it: &AdapterActivity| it.ports.iter().find(|other| other.port == port.port)?.traffic;
            let (state, colour) = match port.state.as_str() {
                "Active" => (&port.state, Color::Green),
                "Down" => (&port.physical, Color::Red),
                _ => (&port.state, Color::Yellow),
            };
            Row::new([
                printable(&label(adapter, port)).into(),
                Cell::new(printable(state)).fg(colour),
                printable(port.rate.as_deref().unwrap_or("-")).into(),
                right(port.lid.to_string()),
                self.rate(adapter, |it| traffic(it).map(|it| it.pio_bytes + it.sdma_bytes)),
                self.rate(adapter, |it| traffic(it).map(|it| it.received_bytes)),
                self.rate(adapter, |it| traffic(it).map(|it| it.pio_packets + it.sdma_packets)),
                self.rate(adapter, |it| traffic(it).map(|it| it.received_packets)),
                self.rate(adapter, |it| Some(it.interrupts)),
                right(short(port.packets()[2] as f64)),
            ])
        };
        let numbers = ["LID", "TX-B/s", "RX-B/s", "TX-P/s", "RX-P/s", "IRQ/s", "DROPS"].map(|it| right(it.into()));
        let header = Row::new(["PORT", "STATE", "LINK"].map(Cell::from).into_iter().chain(numbers)).bold();
        let widths = [Fill(1)].into_iter().chain([8, 7, 5, 6, 6, 6, 6, 6, 6].map(Length));
        let table = Table::new(ports(&self.now).map(row), widths).header(header).highlight_symbol("> ");
        frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(self.selected));
    }

    fn draw_events(&self, frame: &mut Frame, area: Rect) {
        let lines = self.now.events.iter().rev().map(|it| {
            let text = Span::from(printable(&format!("{}: {}", it.node, it.text)));
            let text = if it.text.starts_with("guest mistake") { text.red() } else { text };
            Line::from(vec![format!("{:.1} ", it.seconds).dim(), text])
        });
        let list = Paragraph::new(lines.collect::<Vec<_>>()).wrap(Wrap { trim: true });
        frame.render_widget(list.block(panel("Events, newest first".into())), area);
    }

    fn draw_drops(&self, frame: &mut Frame, area: Rect) {
        let mut drops: Vec<_> = self.now.drops.iter().collect();
        drops.sort_by_key(|it| std::cmp::Reverse(it.packets));
        let rows = drops.iter().map(|it| {
            Row::new([right(short(it.packets as f64)), printable(&format!("{} {}", it.node, it.reason)).into()])
        });
        frame.render_widget(Table::new(rows, [Length(5), Fill(1)]).block(panel("Drops by reason".into())), area);
    }
}

fn ports(activity: &Activity) -> impl Iterator<Item = (&AdapterActivity, &PortStatus)> {
    activity.adapters.iter().flat_map(|adapter| adapter.ports.iter().map(move |port| (adapter, port)))
}

fn label(adapter: &AdapterActivity, port: &PortStatus) -> String {
    format!("{}:{}", adapter.name, port.port)
}

fn panel(title: String) -> Block<'static> {
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(format!("{title} ").bold().not_dim())
}

fn right(text: String) -> Cell<'static> {
    Line::from(text).right_aligned().into()
}

/// At most five characters, such as `999`, `12.3k` or `250M`.
fn short(number: f64) -> String {
    let mut scaled =
        ["", "k", "M", "G", "T", "P"].into_iter().zip(0..).map(|(unit, power)| (unit, number / 1e3_f64.powi(power)));
    match scaled.find(|&(_, number)| number < 999.5) {
        Some((unit, number)) if unit.is_empty() || number >= 99.95 => format!("{number:.0}{unit}"),
        Some((unit, number)) => format!("{number:.1}{unit}"),
        None => "many".into(),
    }
}

fn draw_rings(frame: &mut Frame, area: Rect, adapter: &AdapterActivity) {
    const NAME: u16 = 11;
    const INDICES: u16 = 30;
    let block = panel(printable(&format!("Rings of {}, from head (H) to tail (T)", adapter.name)));
    if adapter.rings.is_empty() {
        return frame.render_widget(Paragraph::new("No driver has set one up.".dim()).block(block), area);
    }
    let cells = area.width.saturating_sub(NAME + INDICES + 2).into();
    let row = |ring: &Ring| {
        let indices = format!("H {:<5} T {:<5} {}/{}", ring.head, ring.tail, ring.used(), ring.size);
        Row::new([printable(&ring.name).into(), gauge(ring, cells), Line::from(indices)])
    };
    let table = Table::new(adapter.rings.iter().map(row), [Length(NAME), Fill(1), Length(INDICES)]);
    frame.render_widget(table.block(block), area);
}

/// The whole ring as a bar, with entry 0 at the left.
fn gauge(ring: &Ring, cells: u64) -> Line<'static> {
    let cell_of = |entry: u64| entry.saturating_mul(cells).checked_div(ring.size).unwrap_or(0);
    let (head, tail) = (cell_of(ring.head), cell_of(ring.tail));
    let is_used = |cell| if ring.head <= ring.tail { head < cell && cell < tail } else { cell < tail || head < cell };
    let colour = if ring.used().saturating_add(1) >= ring.size { Color::Red } else { Color::Cyan };
    let draw = |cell| match (cell == head, cell == tail) {
        (true, true) if ring.used() == 0 => "|".bold(),
        (true, true) => "#".fg(colour).bold(),
        (true, _) => "H".fg(colour).bold(),
        (_, true) => "T".fg(colour).bold(),
        _ if is_used(cell) => "█".fg(colour),
        _ => "·".dim(),
    };
    (0..cells).map(draw).collect()
}

#[cfg(test)]
mod tests;
