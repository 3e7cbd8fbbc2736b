//! Another server, which sends anything at all on its cable. docs/reference/cables.md has the format.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use qibemu_kit::server::cable::*;
use qibemu_kit::server::client::is_hangup;

use super::TestServer;
use crate::Target;
use crate::input::Input;
use crate::subnet::packets;

/// The server pauses on a socket after each connection, so the inputs use many in turn.
const SOCKETS: usize = 64;

/// Frames for a cable. The server greets, sends only whole frames, and hangs up once the far end has.
pub struct Cable {
    server: TestServer,
    turn: usize,
}

impl Default for Cable {
    fn default() -> Self {
        Self { server: TestServer::start(SOCKETS), turn: 0 }
    }
}

impl Target for Cable {
    fn run(&mut self, bytes: &[u8]) {
        self.turn = (self.turn + 1) % SOCKETS;
        let stream = self.server.connect(&format!("cable{}", self.turn));
        if let Err(error) = converse(&mut Input::new(bytes), &stream) {
            assert!(is_hangup(&error), "{error}");
        }
    }
}

fn converse(input: &mut Input, mut stream: &UnixStream) -> io::Result<()> {
    let mut preamble = [0; PREAMBLE.len()];
    stream.read_exact(&mut preamble).expect("the server speaks first");
    assert_eq!(preamble, PREAMBLE);

    let guids: Vec<_> = (0..input.below(3)).flat_map(|_| input.number().to_be_bytes()).collect();
    let hello = [&input.number().to_be_bytes()[..], &(guids.len() as u32 / 8).to_be_bytes(), input.bytes(8)].concat();
    let guids = if guids.is_empty() { guids } else { frame(GUIDS, &guids) };
    let guids = if input.one_in(2) { [frame(GUIDS, &[]), guids].concat() } else { guids };
    let mut greeting = [PREAMBLE, &frame(HELLO, &hello), &guids, &frame(ACCEPT, &[])].concat();
    if input.one_in(8) {
        input.damage(&mut greeting, 3);
        stream.write_all(&greeting)?;
    } else {
        stream.write_all(&greeting)?;
        while next_kind(stream)? != OFFER {}
        stream.write_all(&full_offer())?;
        // No frame says that the link has trained. The server must take packets before that too.
        thread::sleep(Duration::from_micros(input.pick(&[500, 0])));
    }

    while !input.is_empty() {
        let guest = input.below(3);
        stream.write_all(&match input.below(32) {
            0..20 => frame(PACKET, packets::any(input, guest).bytes()),
            20..23 => frame(DAMAGED_PACKET, &packets::any(input, guest).to_wire()),
            23..25 => frame(CREDIT, &(input.mostly(0) as u32).to_be_bytes()),
            25..29 => [frame(DOWN, &[]), frame(OFFER, &[input.mostly(3) as u8, input.mostly(7) as u8])].concat(),
            29 => frame(HOPS, &[input.pick(&[1, 254, 255])]),
            30 => frame(input.below(12) as u8, input.bytes(16)),
            _ => input.bytes(16).to_vec(),
        })?;
    }
    stream.shutdown(Shutdown::Write)?;
    loop {
        next_kind(stream)?;
    }
}

/// Reads one of the server's frames.
fn next_kind(mut stream: &UnixStream) -> io::Result<u8> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let (kind, length) = (header[0], u32::from_be_bytes(header) as usize & 0xff_ffff);
    assert!((HELLO..=HOPS).contains(&kind) && length <= 8198, "a frame starts with {header:x?}");
    stream.read_exact(&mut vec![0; length]).map(|()| kind)
}
