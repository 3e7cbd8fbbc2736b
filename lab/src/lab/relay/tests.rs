//! The test plays both agents, frame by frame.

use std::io::Write;
use std::os::unix::net::UnixStream;

use super::*;
use crate::guest::channel::tests::{LONG, connect};
use crate::guest::channel::{ABANDON, EXIT, FED, FEED, HOLD, KILL, RELEASE, STDOUT, TAKEN, frame, read_frame};

struct Agent(UnixStream);

impl Agent {
    fn send(&mut self, kind: u32, job: JobId, payload: &[u8]) {
        self.0.write_all(&frame(kind, job, payload)).unwrap();
    }

    /// The next frame but for TAKEN, which must be of this kind.
    fn expect(&mut self, kind: u32) -> (JobId, Vec<u8>) {
        let mut frames = std::iter::repeat_with(|| read_frame(&mut self.0).unwrap());
        let (got, job, payload) = frames.find(|frame| frame.0 != TAKEN).unwrap();
        assert_eq!(got, kind, "{payload:?}");
        (job, payload)
    }

    /// Has `on` connect to the listener, and ask for `words`. Returns the next listener.
    fn call(&mut self, listener: JobId, words: &str) -> JobId {
        self.send(STDOUT, listener, &inner(OPEN, format!("p/\0{}\0", words.replace(' ', "\0")).as_bytes()));
        self.expect(OPEN).0
    }
}

/// A frame between `on` and the relay.
fn inner(kind: u32, payload: &[u8]) -> Vec<u8> {
    frame(kind, JobId::default(), payload)
}

type Saved = (Vec<SavedChannel>, SavedRelay);

/// Two nodes, on which `ctl` prints its arguments.
fn start(saved: Option<&Saved>) -> (RunningRelay, [Agent; 2]) {
    let [(first, a), (second, b)] = [0, 1].map(|node| connect(saved.map(|saved| &saved.0[node])));
    let nodes = vec![("node1".to_owned(), Arc::new(first)), ("node2".to_owned(), Arc::new(second))];
    let relay = Relay {
        nodes: nodes.clone(),
        names: GuestNames::new([None; 2]),
        variables: Vec::new(),
        qibemu: "echo".into(),
        control: "socket".into(),
        results: None,
    };
    let running = relay.start(saved.map(|saved| &saved.1));
    nodes.iter().for_each(|(_, channel)| channel.release().unwrap());
    (running, [Agent(a), Agent(b)])
}

/// Saves by way of JSON. The agents may do `last` after the hold has been asked for.
fn save(relay: &RunningRelay, agents: &mut [Agent; 2], last: impl FnOnce(&mut [Agent; 2])) -> Saved {
    thread::scope(|scope| {
        let saving = scope.spawn(|| relay.save(LONG).unwrap());
        let holds = agents.each_mut().map(|agent| agent.expect(HOLD).0);
        last(agents);
        agents.iter_mut().zip(holds).for_each(|(agent, hold)| agent.send(EXIT, hold, &[0; 4]));
        serde_json::from_str(&serde_json::to_string(&saving.join().unwrap()).unwrap()).unwrap()
    })
}

#[test]
fn a_call_that_is_blocked_both_ways_is_completed_after_each_restore() {
    let (relay, mut agents) = start(None);
    let [caller, _] = agents.each_mut().map(|agent| agent.expect(OPEN).0);
    agents[0].call(caller, "node2 cat");
    let (command, request) = agents[1].expect(OPEN);
    assert_eq!(request, b"p/\0\0cat\0");
    let input = [inner(FEED, b"in1"), inner(FEED, b"in2"), inner(FEED, b"in3")].concat();
    let (early, late) = input.split_at(input.len() - 5);
    agents[0].send(STDOUT, caller, early);
    assert_eq!(agents[1].expect(FEED), (command, b"in1".into()));
    agents[1].send(STDOUT, command, b"out1");
    assert_eq!(agents[0].expect(FEED), (caller, inner(STDOUT, b"out1")));
    let saved = save(&relay, &mut agents, |agents| agents[1].send(STDOUT, command, b"out2"));

    for _ in 0..2 {
        let (_relay, mut agents) = start(Some(&saved));
        for (agent, jobs) in agents.iter_mut().zip([2, 2]) {
            agent.expect(RELEASE);
            assert_eq!(agent.expect(ABANDON).1.len(), jobs * size_of::<JobId>());
        }
        let [near, far] = &mut agents;
        near.send(STDOUT, caller, late);
        for piece in [b"in2", b"in3"] {
            far.send(FED, command, &[]);
            assert_eq!(far.expect(FEED), (command, piece.into()));
        }
        near.send(FED, caller, &[]);
        assert_eq!(near.expect(FEED), (caller, inner(STDOUT, b"out2")));
        far.send(EXIT, command, &[3, 0, 0, 0]);
        near.send(FED, caller, &[]);
        assert_eq!(near.expect(FEED), (caller, inner(EXIT, &[3, 0, 0, 0])));
    }
}

#[test]
fn a_request_that_arrives_during_a_save_is_run_after_the_restore() {
    let (relay, mut agents) = start(None);
    let [caller, _] = agents.each_mut().map(|agent| agent.expect(OPEN).0);
    let request = inner(OPEN, b"p/\0host\0ctl\0status\0");
    let saved = save(&relay, &mut agents, |agents| agents[0].send(STDOUT, caller, &request));
    let (_relay, [mut agent, _other]) = start(Some(&saved));
    for kind in [RELEASE, ABANDON, OPEN] {
        agent.expect(kind);
    }
    let reply = [inner(STDOUT, b"ctl --control socket status\n"), inner(EXIT, &[0; 4])].concat();
    assert_eq!(agent.expect(FEED), (caller, reply));
}

#[test]
fn a_caller_that_hangs_up_or_talks_nonsense_takes_its_command_with_it() {
    for (kind, payload) in [(EXIT, vec![0; 4]), (STDOUT, vec![0xff; 12]), (STDOUT, inner(KILL, &[9, 0, 0, 0]))] {
        let (_relay, [mut near, mut far]) = start(None);
        let (caller, _) = (near.expect(OPEN).0, far.expect(OPEN));
        near.call(caller, "node2 sleep 100");
        let command = far.expect(OPEN).0;
        near.send(kind, caller, &payload);
        assert_eq!(far.expect(KILL).0, command);
    }
}

#[test]
fn a_caller_learns_that_the_other_node_has_died() {
    let (_relay, [mut near, mut far]) = start(None);
    let (caller, _) = (near.expect(OPEN).0, far.expect(OPEN));
    near.call(caller, "node2 true");
    drop(far);
    let reply = String::from_utf8_lossy(&near.expect(FEED).1).into_owned();
    assert!(reply.contains("on: node2 has died"), "{reply}");
}

#[test]
fn calls_beyond_the_limit_are_hung_up_on() {
    let (_relay, [mut agent, _other]) = start(None);
    let first = agent.expect(OPEN).0;
    let listener = (0..MAX_CALLS).fold(first, |listener, _| agent.call(listener, "node2 true"));
    agent.send(STDOUT, listener, b"?");
    assert_eq!(agent.expect(KILL).0, listener);
}
