//! A vfio-user client that sends anything at all, with any descriptors.

mod client;
mod ram;

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::event::{EventfdFlags, eventfd};

use self::client::{Client, Gone, Request};
use self::ram::Ram;
use super::{PATIENCE, Served};
use crate::Target;
use crate::input::Input;

const VERSION: u16 = 1;
const DMA_MAP: u16 = 2;
const DMA_UNMAP: u16 = 3;
const SET_IRQS: u16 = 8;
const READ: u16 = 9;
const WRITE: u16 = 10;
const RESET: u16 = 13;

const BAR0: u32 = 0;
const CONFIG: u32 = 7;
const SCRATCH: u64 = 0x20;
const SEND_CTRL: u64 = 0x1c0;
const SHADOW_ADDRESS: u64 = 0x1e0;
/// Most maps, and most DMA, lie in so many bytes from here.
const BASE: u64 = 0x1_0000_0000;
const SPAN: u64 = 2 * Ram::SIZE;

/// One client's stay. Each request that asks for a reply gets its own, DMA stays inside the writable maps, and the
/// client leaves behind a new chip, no mapping and no descriptor.
pub struct Vfio(Served);

impl Default for Vfio {
    fn default() -> Self {
        Self(Served::start(0))
    }
}

impl Target for Vfio {
    fn run(&mut self, bytes: &[u8]) {
        let mut stay = Stay { client: Client::new(self.0.connect("node1")), ram: Ram::new() };
        let input = &mut Input::new(bytes);
        let last_words = if stay.run(input).is_ok() { input.bytes(64) } else { &[] };
        let Stay { client, mut ram } = stay;
        client.leave(last_words);
        ram.check();
        ram.assert_unmapped();

        // The timer thread lets go of an eventfd only once it has woken.
        let deadline = Instant::now() + PATIENCE;
        while let Some(name) = leftover_descriptor() {
            assert!(Instant::now() < deadline, "{name} has leaked");
            thread::sleep(Duration::from_micros(100));
        }
    }
}

/// Nothing else in this process has descriptors of these kinds.
fn leftover_descriptor() -> Option<String> {
    let open = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    open.map(|name| name.display().to_string()).find(|name| name.contains("[eventfd]") || name.contains(Ram::NAME))
}

struct Stay {
    client: Client,
    ram: Ram,
}

impl Stay {
    fn run(&mut self, input: &mut Input) -> Result<(), Gone> {
        if input.one_in(32) {
            let first = Request::new(input.mostly(VERSION.into()) as u16, &[input.bytes(12)]);
            self.client.exchange(first, 0)?;
        } else {
            self.client.exchange(Request::new(VERSION, &[&[0, 0, 1, 0]]), 0).expect("it is served");
            let scratch = self.client.exchange(access(READ, BAR0, SCRATCH, 8, &[]), 0)?.expect("it is a sound read");
            assert_eq!(scratch[16..], [0; 8], "the last client's chip is still there");
            self.write(BAR0, SCRATCH, 0x7322)?;
            self.write(CONFIG, 0x04, 6)?;
        }
        while !input.is_empty() && !input.one_in(128) {
            self.act(input)?;
        }
        Ok(())
    }

    fn act(&mut self, input: &mut Input) -> Result<(), Gone> {
        let mut request = match input.below(16) {
            0..3 => self.map(input),
            3 | 4 => {
                let [address, size] = [address(input), size(input)].map(u64::to_le_bytes);
                Request::new(DMA_UNMAP, &[&words([24, input.mostly(0)]), &address, &size])
            }
            5..8 => return self.provoke_dma(input),
            8 | 9 => set_irqs(input),
            10..13 => {
                let region = input.pick(&[BAR0, BAR0, CONFIG]);
                let offset = input.pick(&[0, 0x68, 0x80, 0xb0, 0x1000, 0x11c0, 0x1560, 0x10_0000, 0x3f_ffc0]);
                let (region, offset) =
                    (input.mostly(region.into()) as u32, input.mostly(offset).wrapping_add(input.within(0..64)));
                let data = input.bytes(16);
                // Reading all of a BAR is allowed, and slow.
                let count = Some(input.mostly(data.len() as u64) as u32).filter(|it| !(0x1000..=1 << 20).contains(it));
                let (command, data) = if input.any() { (WRITE, data) } else { (READ, &[][..]) };
                access(command, region, offset, count.unwrap_or(8), data)
            }
            13 if input.one_in(4) => {
                self.ram.shrink(input.below(4) * 0x1000);
                return Ok(());
            }
            13 => Request::new(input.pick(&[4, 5, 7, RESET]), &[&words([32, 0, input.within(0..10), 0])]),
            14 => {
                // A free send buffer interrupts, by INTx or by MSI-X.
                self.write(CONFIG, 0xb0, input.within(0..2) << 31)?;
                self.write(BAR0, 0x68, !0)?;
                return self.write(BAR0, SEND_CTRL, input.within(0..2) << 1);
            }
            _ => Request::new(input.below(20) as u16, &[input.bytes(40)]),
        };
        if input.one_in(8) {
            request.flags = input.pick(&[1 << 4, 1 << 4, 1, 1 << 5, 0xffff_ffef]);
        }
        if input.one_in(16) {
            request.body.truncate(input.below(40));
        }
        if input.one_in(16) {
            request.fds.extend((0..input.pick(&[1, 1, 2, 16, 17, 40])).map(|_| descriptor(input)));
        }
        let cut = if input.one_in(8) { input.below(48) } else { 0 };
        self.send(request, cut)
    }

    /// Tells the RAM's watch of each map that the server may have made, and of each unmap that it has acknowledged.
    fn send(&mut self, request: Request, cut: usize) -> Result<(), Gone> {
        let field = |at: usize| request.body.get(at..)?.first_chunk().copied().map(u64::from_le_bytes);
        let (command, fields, wants_reply) = (request.command, [0, 8, 16, 24].map(field), request.wants_reply());
        let reply = self.client.exchange(request, cut);
        let is_refused = matches!(reply, Ok(None)) && wants_reply;
        match (command, fields) {
            (DMA_MAP, [Some(flags), Some(offset), Some(address), Some(size)])
                if !is_refused && flags >> 32 & 2 != 0 =>
            {
                self.ram.mapped(address, size, offset);
            }
            (DMA_UNMAP, [Some(flags), Some(address), Some(size), _]) if matches!(reply, Ok(Some(_))) => {
                let is_for_all = flags >> 32 & 2 != 0;
                self.ram.unmapped(if is_for_all { 0..u64::MAX } else { address..address.saturating_add(size) });
            }
            _ => {}
        }
        reply.map(drop)
    }

    fn map(&self, input: &mut Input) -> Request {
        let (flags, offset) = (input.pick(&[3, 3, 3, 1, 2]), input.within(0..4) * 0x1000);
        let fields = [input.mostly(offset), address(input), size(input)].map(u64::to_le_bytes);
        let mut request = Request::new(DMA_MAP, &[&words([32, input.mostly(flags)]), fields.as_flattened()]);
        match input.below(12) {
            0..9 => request.fds.push(self.ram.share()),
            9 => request.fds.push(self.ram.share_read_only()),
            10 => request.fds.push(descriptor(input)),
            _ => {}
        }
        request
    }

    /// Has the chip store the states of its send buffers, or fetch descriptors and store its head.
    fn provoke_dma(&mut self, input: &mut Input) -> Result<(), Gone> {
        let target = address(input).wrapping_add(input.within(0..8) * 24);
        if input.one_in(3) {
            let ring = address(input);
            for (register, value) in [(0x11f8, ring), (0x1218, target), (0x11c0, 0), (0x1200, 8), (0x11c0, 0x808)] {
                self.write(BAR0, register, value)?;
            }
            return self.write(BAR0, 0x1208, input.within(1..8));
        }
        self.write(BAR0, SHADOW_ADDRESS, target)?;
        self.write(BAR0, SEND_CTRL, 0)?;
        self.write(BAR0, SEND_CTRL, 4)
    }

    /// A posted write, as QEMU sends them.
    fn write(&mut self, region: u32, offset: u64, value: u64) -> Result<(), Gone> {
        let request = Request { flags: 1 << 4, ..access(WRITE, region, offset, 8, &value.to_le_bytes()) };
        self.client.exchange(request, 0).map(drop)
    }
}

fn access(command: u16, region: u32, offset: u64, count: u32, data: &[u8]) -> Request {
    Request::new(command, &[&offset.to_le_bytes(), &words([region.into(), count.into()]), data])
}

fn set_irqs(input: &mut Input) -> Request {
    let (index, flags) = (input.pick(&[0, 0, 2, 2, 1, 3]), input.pick(&[0x24, 0x24, 0x21, 0x14, 0x11, 0x09]));
    let count = input.pick(&[1, 1, 1, 0, 2, 16]);
    let fields = [20, input.mostly(flags), input.mostly(index), input.mostly(0), input.mostly(count)];
    let mut request = Request::new(SET_IRQS, &[&words(fields)]);
    if flags & 4 != 0 {
        request.fds.extend((0..count).map(|_| descriptor(input)));
    }
    request
}

/// Mostly an eventfd, which may be signalled already.
fn descriptor(input: &mut Input) -> OwnedFd {
    match input.below(24) {
        21 => std::io::pipe().unwrap().1.into(),
        22 => std::os::unix::net::UnixStream::pair().unwrap().0.into(),
        23 => tempfile::tempfile().unwrap().into(),
        signals => eventfd(signals as u32 / 16, EventfdFlags::CLOEXEC).unwrap(),
    }
}

fn address(input: &mut Input) -> u64 {
    let usual = BASE + input.within(0..SPAN / 0x1000) * 0x1000 - input.pick(&[0, 0, 0, 0x40, 0x1c]);
    input.mostly(usual)
}

fn size(input: &mut Input) -> u64 {
    let usual = input.pick(&[0x1000, 0x1000, 0x2000, Ram::SIZE, 0x20]);
    input.mostly(usual)
}

fn words<const N: usize>(words: [u64; N]) -> Vec<u8> {
    words.into_iter().flat_map(|word| (word as u32).to_le_bytes()).collect()
}
