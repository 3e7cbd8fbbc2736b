//! The user's terminal, while a guest has it.

use std::io;

use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// Passes every key on as it is typed. Dropping it puts the terminal back.
pub(crate) struct RawTerminal(Termios);

impl RawTerminal {
    /// `None` if standard input is no terminal.
    pub fn enter() -> Option<Self> {
        let cooked = tcgetattr(io::stdin()).ok()?;
        let mut raw = cooked.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw).ok().map(|()| Self(cooked))
    }

    /// The rows, then the columns, each as 16 bits in little-endian order.
    pub fn size(&self) -> [u8; 4] {
        let (rows, columns) = console::Term::stdout().size();
        (u32::from(rows) | u32::from(columns) << 16).to_le_bytes()
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0).ok();
    }
}
