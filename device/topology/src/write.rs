//! Writing a topology as text.

mod dot;
mod net;
mod toml;
