//! The test's side: nodes, members, and the faults.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nearwire_testbed::authority::{Authority, LOCALHOST};
use nearwire_testbed::{Bed, Node, Process, Shm, eventually};

use crate::{dice::Dice, member};

const NODES: usize = 3;
const MEMBERS: usize = 6;
/// Less than the members' bulk rings could take, and quick to fill.
const SHM: Shm = Shm::Size(4 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// The member is killed, and another starts in its place.
    Kill,
    /// The member closes in order, and another starts in its place.
    Close,
    /// The others disconnect the member. Then it closes, and another starts in its place.
    Evict,
    /// The member is killed, and a second one while the others shrink their group. Then both are replaced.
    Shrink,
    Stop,
    Cut,
    /// The node's TCP links are reset, and so is each new one once it has been accepted.
    Reset,
    FillShm,
    WipeShm,
}

pub enum Encryption {
    Off,
    On,
    Certificates(Authority),
}

struct Member {
    number: u64,
    /// Its address, the key of its region, and the address of its service.
    address: String,
    process: Process,
}

impl Member {
    fn kill(mut self) {
        assert_eq!(self.process.status(), None, "member {} ended by itself", self.number);
        self.process.kill();
    }
}

/// What is to be undone, and after how many more faults.
struct Lasting {
    fault: Fault,
    place: usize,
    left: usize,
}

pub struct Mesh {
    /// A member's node is its place here, modulo the number of nodes.
    members: Vec<Member>,
    closing: Vec<Process>,
    nodes: [Node; NODES],
    lasting: Vec<Lasting>,
    dice: Dice,
    encryption: Encryption,
    started: u64,
    audits: usize,
    struck: BTreeMap<Fault, usize>,
    routes: BTreeSet<String>,
    /// What the members have reported, in the order in which they do.
    totals: [u64; 8],
}

impl Mesh {
    pub fn start(bed: &Bed, seed: u64, encryption: Encryption) -> Self {
        let [a, b] = ["a", "b"].map(|name| bed.node(name).shm(SHM).start());
        // Its segments with `a` have names, as no descriptor can pass between two networks.
        let c = bed.node("c").shm_of(&a).start();
        let (members, closing, lasting, struck, routes) = Default::default();
        let (nodes, dice) = ([a, b, c], Dice(seed));
        let mut mesh = Self {
            members,
            closing,
            nodes,
            lasting,
            dice,
            encryption,
            started: 0,
            audits: 0,
            struck,
            routes,
            totals: [0; 8],
        };
        (0..MEMBERS).for_each(|place| mesh.join(place));
        mesh.make_group();
        mesh.audit();
        assert_eq!(Vec::from_iter(&mesh.routes), ["Memfd", "ShmFile", "Tcp"]);
        mesh
    }

    /// Puts one fault on the mesh, while some earlier ones last.
    pub fn strike(&mut self) {
        use Fault::*;
        self.pause();
        self.lasting.iter_mut().for_each(|lasting| lasting.left -= 1);
        self.undo(|lasting| lasting.left == 0);
        let faults = [Kill, Kill, Close, Evict, Shrink, Stop, Stop, Cut, Reset, Reset, FillShm, WipeShm];
        let (fault, place) = (faults[self.dice.below(faults.len())], self.dice.below(MEMBERS));
        let (number, node) = (self.members[place].number, &self.nodes[place % NODES]);
        println!("{fault:?}: member {number}, node {}", place % NODES);
        *self.struck.entry(fault).or_default() += 1;
        match fault {
            Kill | Close | Evict => return self.replace(place, fault),
            Shrink => return self.shrink(place),
            WipeShm => {
                node.wipe_shm();
                return;
            }
            Stop => self.members[place].process.stop(),
            Cut => node.cut(),
            Reset => reset(node, &self.nodes[1]),
            FillShm => node.fill_shm(),
        }
        self.lasting.push(Lasting { fault, place, left: 1 + self.dice.below(5) });
    }

    /// With every fault undone, each member must hear afresh from every other, and be done with those that have gone.
    pub fn audit(&mut self) {
        self.undo(|_| true);
        self.audits += 1;
        self.tell_all(&format!("audit {}", self.audits));
        for member in &mut self.members {
            let report = member.process.hear();
            let mut words = report.split(' ');
            for total in &mut self.totals {
                *total += words.next().unwrap().parse::<u64>().unwrap();
            }
            self.routes.extend(words.map(String::from));
        }
        self.closing.drain(..).for_each(|process| drop(process.finish()));
        for node in &self.nodes {
            eventually("no name is left in /dev/shm", || node.shm_names().is_empty());
        }
    }

    /// Kills every member, and says what the run has covered.
    pub fn finish(mut self) -> String {
        self.audit();
        self.members.iter().for_each(|member| member.process.stop());
        self.members.clear();
        for node in &self.nodes {
            assert_eq!((node.shm_names(), node.shm_used()), (Vec::new(), 0), "left in /dev/shm");
        }
        let Self {
            struck,
            routes,
            totals: [messages, bytes, in_place, replies, atomics, sums, awaited, resumptions],
            audits,
            ..
        } = self;
        assert!(replies > 0 && atomics > 0 && sums > 0, "{replies} replies, {atomics} atomics and {sums} sums");
        assert!(awaited > 0, "no task has received anything");
        assert!(in_place > 0, "no shared buffer was read in place");
        assert!(resumptions > 0 || !struck.contains_key(&Fault::Reset), "no link was resumed");
        format!(
            "{struck:?}; {audits} audits; at least {messages} messages of {} MiB checked, {in_place} in place, over {routes:?}; \
             at least {replies} replies, {atomics} atomics and {sums} sums checked; \
             at least {awaited} messages and replies checked by tasks; at least {resumptions} ends of links resumed",
            bytes >> 20
        )
    }

    fn undo(&mut self, is_due: impl Fn(&Lasting) -> bool) {
        for Lasting { fault, place, .. } in self.lasting.extract_if(.., |lasting| is_due(lasting)) {
            let node = &self.nodes[place % NODES];
            match fault {
                Fault::Stop => self.members[place].process.resume(),
                Fault::Cut => node.heal(),
                Fault::Reset => drop(node.nft("add table inet resets; delete table inet resets")),
                // Only the filler: a wipe would hide what members have left.
                _ => drop(node.inside(|| std::fs::remove_file("/dev/shm/filler"))),
            }
        }
    }

    fn replace(&mut self, place: usize, fault: Fault) {
        let mut member = self.members.remove(place);
        // Members hear of it first, so they can tell a true ending from a false one.
        self.tell_all(&format!("{} {}", if fault == Fault::Kill { "dies" } else { "closes" }, member.number));
        if fault == Fault::Evict {
            let line = format!("evict {}", member.number);
            member.process.say(&line);
            self.tell_all(&line);
            self.pause();
        }
        if fault == Fault::Kill {
            member.kill();
        } else {
            member.process.say("close 0");
            member.process.resume();
            member.process.expect("closing");
            self.closing.push(member.process);
        }
        self.join(place);
        self.make_group();
    }

    fn shrink(&mut self, place: usize) {
        // Shrinking waits for every rank that lives.
        self.undo(|lasting| matches!(lasting.fault, Fault::Stop | Fault::Cut | Fault::Reset));
        let other = (place + 1 + self.dice.below(MEMBERS - 1)) % MEMBERS;
        let (low, high) = (place.min(other), place.max(other));
        self.tell_all(&format!("dies {}", self.members[high].number));
        self.members.remove(high).kill();
        self.tell_all(&format!("dies {}", self.members[low].number));
        self.tell_all("shrink 0");
        self.pause();
        self.members.remove(low).kill();
        self.members.iter_mut().for_each(|member| member.process.expect("shrunk"));
        self.join(low);
        self.join(high);
        self.make_group();
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_millis(self.dice.below(60) as u64));
    }

    fn make_group(&mut self) {
        let numbers = Vec::from_iter(self.members.iter().map(|member| member.number.to_string()));
        self.tell_all(&format!("group {}", numbers.join(" ")));
    }

    fn join(&mut self, place: usize) {
        let number = self.started;
        self.started += 1;
        let mut spawn = self.nodes[place % NODES]
            .spawn(format!("member {number}"))
            .env("NEARWIRE_LOG", "info")
            .env("NEARWIRE_RESUME", "5min");
        for (name, value) in [("NEARWIRE_CHECKSUM", "1"), ("NEARWIRE_CROSS_MEMORY", "0"), ("NEARWIRE_BUDGET", "64K")] {
            if self.dice.below(6) == 0 {
                spawn = spawn.env(name, value);
            }
        }
        let spawn = match &self.encryption {
            Encryption::Off => spawn,
            Encryption::On => spawn.env("NEARWIRE_ENCRYPT", "on"),
            Encryption::Certificates(authority) => authority.issue(&member::name(number), LOCALHOST).give_to(spawn),
        };
        let mut process = spawn.run(member::run);
        let address = process.ask(number);
        self.members.iter().for_each(|other| process.say(format_args!("joins {} {}", other.number, other.address)));
        self.tell_all(&format!("joins {number} {address}"));
        self.members.insert(place, Member { number, address, process });
    }

    fn tell_all(&mut self, line: &str) {
        self.members.iter_mut().for_each(|member| member.process.say(line));
    }
}

/// Only the links of the node that shares no memory are TCP. The others' control connections cannot be resumed.
fn reset(node: &Node, apart: &Node) {
    let rule = |end| {
        let packets = format!("iifname eth0 ip {end} {} tcp flags & (syn | rst) == 0", apart.address());
        format!("add rule inet resets input {packets} reject with tcp reset\n")
    };
    let chain = "add table inet resets\nadd chain inet resets input { type filter hook input priority 0; }\n";
    node.nft(&[chain.into(), rule("saddr"), rule("daddr")].concat());
}
