//! `qibemu top`: a live view of a server.

mod screen;

use std::io::{self, BufWriter, IsTerminal};
use std::time::{Duration, Instant};

use qibemu_control::Client;
use qibemu_lab::StdWriter;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};

use self::screen::Screen;
use crate::server_args::ServerArgs;

/// Watch a running server: ports, rates, rings, interrupts, drops and the latest events
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    /// The time between updates
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 500, value_parser = clap::value_parser!(u64).range(50..=60_000))]
    interval: u64,
}

pub fn run(Args { server, interval }: Args) -> anyhow::Result<()> {
    let client = server.client()?;
    let mut screen = Screen::new(client.activity()?);
    anyhow::ensure!(io::stdout().is_terminal(), "top needs a terminal; `qibemu ctl status` prints plain text");
    ratatui::try_init()?;
    let outcome = watch(&client, Duration::from_millis(interval), &mut screen);
    ratatui::restore();
    outcome
}

fn watch(client: &Client, interval: Duration, screen: &mut Screen) -> anyhow::Result<()> {
    let mut terminal = Terminal::new(CrosstermBackend::new(BufWriter::new(StdWriter::Stdout)))?;
    let mut updated = Instant::now();
    loop {
        terminal.draw(|frame| screen.draw(frame))?;
        if event::poll(interval.saturating_sub(updated.elapsed()))?
            && let Some(key) = event::read()?.as_key_press_event()
        {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                KeyCode::Up | KeyCode::Char('k') => screen.select(-1),
                KeyCode::Down | KeyCode::Char('j') => screen.select(1),
                KeyCode::Char(' ') => screen.paused ^= true,
                _ => {}
            }
        }
        if updated.elapsed() >= interval {
            updated = Instant::now();
            // If the server has ended, the screen keeps its last state.
            if !screen.paused {
                screen.update(client.activity().ok());
            }
        }
    }
}
