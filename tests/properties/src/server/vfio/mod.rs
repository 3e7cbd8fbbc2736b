//! A vfio-user client that sends anything at all, with any descriptors.

mod ram;

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{fs, thread};

use qibemu_kit::driver::registers::*;
use qibemu_kit::server::client::*;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EventFd};

use self::ram::Ram;
use super::{TIMEOUT, TestServer};
use crate::Target;
use crate::input::Input;

/// The most descriptors that the server takes with one message.
const MAX_FDS: usize = 16;
/// Most maps, and most DMA, lie in so many bytes from here.
const BASE: u64 = 0x1_0000_0000;
const SPAN: u64 = 2 * Ram::SIZE;

/// One client's session. Each request that asks for a reply gets its own, DMA stays inside the writable maps, and the
/// client leaves behind a new chip, no mapping and no descriptor.
pub struct Vfio(TestServer);

impl Default for Vfio {
    fn default() -> Self {
        Self(TestServer::start(0))
    }
}

impl Target for Vfio {
    fn run(&mut self, bytes: &[u8]) {
        let client = Client::over(self.0.connect("node1"));
        let mut session = Session { client, ram: Ram::new(), has_version: false, sent_too_many_fds: false };
        let input = &mut Input::new(bytes);
        let last_bytes = if session.run(input).is_ok() { input.bytes(64) } else { &[] };
        let Session { client, mut ram, .. } = session;
        client.hang_up(last_bytes);
        ram.check();
        ram.assert_unmapped();

        // The timer thread closes an eventfd only once it has woken.
        let deadline = Instant::now() + TIMEOUT;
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

struct Request {
    command: u16,
    flags: u32,
    body: Vec<u8>,
    fds: Vec<Box<dyn AsRawFd>>,
}

impl Request {
    fn new(command: u16, parts: &[&[u8]]) -> Self {
        Self { command, flags: 0, body: parts.concat(), fds: Vec::new() }
    }

    fn wants_reply(&self) -> bool {
        self.flags & 0x1f == 0
    }
}

/// The server has dropped the client, for a reason that allows it to.
#[derive(Debug)]
struct Dropped;

struct Session {
    client: Client,
    ram: Ram,
    /// Only a client with no version, or with too many descriptors in a message, may be dropped.
    has_version: bool,
    sent_too_many_fds: bool,
}

impl Session {
    fn run(&mut self, input: &mut Input) -> Result<(), Dropped> {
        if input.one_in(32) {
            let first = Request::new(input.mostly(VERSION.into()) as u16, &[input.bytes(12)]);
            self.exchange(first, 0)?;
        } else {
            self.exchange(Request::new(VERSION, &[&[0, 0, 1, 0]]), 0).expect("it is served");
            let scratch = self.exchange(access(REGION_READ, BAR0, SCRATCH, 8, &[]), 0)?.expect("it is a sound read");
            assert_eq!(scratch[16..], [0; 8], "the last client's chip is still there");
            self.write(BAR0, SCRATCH, 0x7322)?;
            self.write(CONFIG, 0x04, 6)?;
        }
        while !input.is_empty() && !input.one_in(128) {
            self.act(input)?;
        }
        Ok(())
    }

    fn act(&mut self, input: &mut Input) -> Result<(), Dropped> {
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
                let (command, data) = if input.any() { (REGION_WRITE, data) } else { (REGION_READ, &[][..]) };
                access(command, region, offset, count.unwrap_or(8), data)
            }
            13 if input.one_in(4) => {
                self.ram.shrink(input.below(4) * 0x1000);
                return Ok(());
            }
            13 => Request::new(
                input.pick(&[GET_INFO, GET_REGION_INFO, GET_IRQ_INFO, DEVICE_RESET]),
                &[&words([32, 0, input.within(0..10), 0])],
            ),
            14 => {
                // A free send buffer interrupts, by INTx or by MSI-X.
                self.write(CONFIG, 0xb0, input.within(0..2) << 31)?;
                self.write(BAR0, INT_MASK, !0)?;
                return self.write(BAR0, SEND_CTRL, input.within(0..2) << 1);
            }
            _ => Request::new(input.below(20) as u16, &[input.bytes(40)]),
        };
        if input.one_in(8) {
            request.flags = input.pick(&[NO_REPLY, NO_REPLY, REPLY, ERROR, !NO_REPLY]);
        }
        if input.one_in(16) {
            request.body.truncate(input.below(40));
        }
        if input.one_in(16) {
            request.fds.extend((0..input.pick(&[1, 1, 2, 16, 17, 40])).map(|_| descriptor(input)));
        }
        let split = if input.one_in(8) { input.below(48) } else { 0 };
        self.send(request, split)
    }

    /// Sends a request, in two writes if `split` lies inside it. Returns the body of its reply, unless that is an error.
    fn exchange(&mut self, request: Request, split: usize) -> Result<Option<Vec<u8>>, Dropped> {
        let fds: Vec<_> = request.fds.iter().map(|fd| fd.as_raw_fd()).collect();
        self.sent_too_many_fds |= fds.len() > MAX_FDS;
        let sent = self.client.try_send(request.command, request.flags, &request.body, &fds, split);
        let read = |()| request.wants_reply().then(|| self.client.try_read_reply(request.command)).transpose();
        let reply = sent.and_then(read).map_err(|error| {
            let may_be_dropped = self.sent_too_many_fds || !self.has_version;
            assert!(is_hangup(&error) && may_be_dropped, "the connection failed: {error}");
            Dropped
        })?;
        self.has_version = true;
        Ok(reply.and_then(Result::ok))
    }

    /// Tells the RAM of each map that the server may have made, and of each unmap that it has acknowledged.
    fn send(&mut self, request: Request, split: usize) -> Result<(), Dropped> {
        let field = |at: usize| request.body.get(at..)?.first_chunk().copied().map(u64::from_le_bytes);
        let (command, fields, wants_reply) = (request.command, [0, 8, 16, 24].map(field), request.wants_reply());
        let reply = self.exchange(request, split);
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
            0..9 => request.fds.push(Box::new(self.ram.share())),
            9 => request.fds.push(Box::new(self.ram.share_read_only())),
            10 => request.fds.push(descriptor(input)),
            _ => {}
        }
        request
    }

    /// Has the chip store the states of its send buffers, or fetch descriptors and store its head.
    fn provoke_dma(&mut self, input: &mut Input) -> Result<(), Dropped> {
        let target = address(input).wrapping_add(input.within(0..8) * 24);
        if input.one_in(3) {
            let ring = address(input);
            for (register, value) in [
                (SDMA_BASE, ring),
                (SDMA_HEAD_ADDR, target),
                (PORT_SEND_CTRL, 0),
                (SDMA_LEN_GEN, 8),
                (PORT_SEND_CTRL, SDMA_ENABLE | SEND_ENABLE),
            ] {
                self.write(BAR0, register, value)?;
            }
            return self.write(BAR0, SDMA_TAIL, input.within(1..8));
        }
        self.write(BAR0, SEND_BUF_AVAIL_ADDR, target)?;
        self.write(BAR0, SEND_CTRL, 0)?;
        self.write(BAR0, SEND_CTRL, SHADOW_UPDATES)
    }

    /// A posted write, as QEMU sends them.
    fn write(&mut self, region: u32, offset: u64, value: u64) -> Result<(), Dropped> {
        let request = Request { flags: NO_REPLY, ..access(REGION_WRITE, region, offset, 8, &value.to_le_bytes()) };
        self.exchange(request, 0).map(drop)
    }
}

fn access(command: u16, region: u32, offset: u64, count: u32, data: &[u8]) -> Request {
    Request::new(command, &[&offset.to_le_bytes(), &words([region.into(), count.into()]), data])
}

fn set_irqs(input: &mut Input) -> Request {
    let (index, flags) =
        (input.pick(&[0, 0, 2, 2, 1, 3]), input.pick(&[0x24, 0x24, 0x21, 0x14, 0x11, 0x09, 0x22, 0x12]));
    let count = input.pick(&[1, 1, 1, 0, 2, 16]);
    let fields = [20, input.mostly(flags), input.mostly(index), input.mostly(0), input.mostly(count)];
    let mut request = Request::new(SET_IRQS, &[&words(fields), if flags & 2 != 0 { input.bytes(16) } else { &[] }]);
    if flags & 4 != 0 {
        request.fds.extend((0..count).map(|_| descriptor(input)));
    }
    request
}

/// Mostly an eventfd, which may be signalled already.
fn descriptor(input: &mut Input) -> Box<dyn AsRawFd> {
    match input.below(24) {
        21 => Box::new(std::io::pipe().unwrap().1),
        22 => Box::new(std::os::unix::net::UnixStream::pair().unwrap().0),
        23 => Box::new(tempfile::tempfile().unwrap()),
        choice => {
            let fd = EventFd::new(EFD_CLOEXEC).unwrap();
            fd.write(choice as u64 / 16).unwrap();
            Box::new(fd)
        }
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
