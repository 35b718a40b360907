//! Which interfaces `NEARWIRE_INTERFACES` allows.

use std::net::IpAddr;

use glob::Pattern;
use ipnet::IpNet;

use crate::{Error, Result, log::printable};

pub(super) const FORMS: &str = "a list of interface names, patterns such as eth*, IP addresses and subnets such as 10.1.0.0/16, with ^ before those to leave out";

enum Rule {
    Subnet(IpNet),
    /// A name, a pattern, or the start of names.
    Name {
        pattern: Pattern,
        prefix: Option<String>,
    },
}

impl Rule {
    fn parse(text: &str, is_exact: bool) -> Option<Self> {
        if let Ok(subnet) = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Some(Self::Subnet(subnet));
        }
        // `eth1` must not bring in `eth10`.
        let may_be_prefix = !is_exact && text != "lo" && !text.ends_with(|c: char| c.is_ascii_digit());
        let pattern = Pattern::new(text).ok().filter(|_| !text.contains(['/', '^', '=']))?;
        Some(Self::Name { pattern, prefix: may_be_prefix.then(|| text.into()) })
    }

    fn matches(&self, (name, ip): (&str, IpAddr), all: &[(&str, IpAddr)]) -> bool {
        match self {
            Self::Subnet(subnet) => subnet.contains(&ip),
            Self::Name { pattern, prefix } => {
                let is_unused = |prefix: &&str| all.iter().all(|(other, _)| other != prefix);
                pattern.matches(name)
                    || prefix.as_deref().filter(is_unused).is_some_and(|prefix| name.starts_with(prefix))
            }
        }
    }

    /// A router or a load balancer may have put an address on `lo` that other nodes reach, which its name does not mean.
    fn admits(&self, interface @ (name, ip): (&str, IpAddr), all: &[(&str, IpAddr)]) -> bool {
        self.matches(interface, all) && (matches!(self, Self::Subnet(_)) || name != "lo" || ip.is_loopback())
    }
}

#[derive(Default)]
pub(crate) struct InterfaceFilter {
    included: Vec<Rule>,
    excluded: Vec<Rule>,
}

impl InterfaceFilter {
    /// As in NCCL, `^` and `=` hold for their item and all after it.
    pub fn parse(items: &[String]) -> Result<Self> {
        let (mut filter, mut excludes, mut is_exact) = (Self::default(), false, false);
        for (place, item) in items.iter().enumerate() {
            let (text, bad) = (item.trim(), || bad_item(item));
            let text = text.strip_prefix('^').inspect(|_| excludes = true).unwrap_or(text);
            let text = text.strip_prefix('=').inspect(|_| is_exact = true).unwrap_or(text);
            if text.is_empty() {
                // A sign may stand apart from its item.
                (!item.trim().is_empty() && place + 1 < items.len()).then_some(()).ok_or_else(bad)?;
                continue;
            }
            let rule = Rule::parse(text, is_exact).ok_or_else(bad)?;
            if excludes { &mut filter.excluded } else { &mut filter.included }.push(rule);
        }
        Ok(filter)
    }

    /// The indices of the names and addresses that it allows, in the order in which they were asked for.
    pub fn choose(&self, all: &[(&str, IpAddr)]) -> Vec<usize> {
        let rank = |at: usize| match self.included.is_empty() {
            true => Some(0),
            false => self.included.iter().position(|rule| rule.admits(all[at], all)),
        };
        let is_allowed = |&at: &usize| !self.excluded.iter().any(|rule| rule.matches(all[at], all));
        let mut chosen: Vec<_> = (0..all.len()).filter(is_allowed).filter(|&at| rank(at).is_some()).collect();
        chosen.sort_by_key(|&at| rank(at));
        chosen
    }
}

fn bad_item(item: &str) -> Error {
    Error::invalid(format!("NEARWIRE_INTERFACES cannot have \"{}\": it takes {FORMS}", printable(item)))
}

#[cfg(test)]
mod tests {
    use super::{super::text, *};

    fn chosen(setting: &str) -> Result<String> {
        let node = "eth1 10.1.0.1,eth10 10.10.0.1,ib0 10.2.0.1,ib0 fd00::1,ib1 10.2.1.1,docker0 172.17.0.1,local 10.3.0.1,\
                    local2 10.3.1.1,lo 10.9.9.9,lo 127.0.0.1";
        let node: Vec<_> = node.split(',').map(|interface| interface.split_once(' ').unwrap()).collect();
        let node: Vec<_> = node.iter().map(|&(name, ip)| (name, ip.parse().unwrap())).collect();
        let filter = InterfaceFilter::parse(&text::list(setting).map(String::from).collect::<Vec<_>>())?;
        Ok(filter.choose(&node).iter().map(|&at| node[at].1.to_string()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_forms_of_nccl_and_open_mpi_choose_what_they_do_there() {
        for (setting, expected) in [
            ("eth1", "10.1.0.1"),
            ("ib1,eno1,eth1,ib1", "10.2.1.1 10.1.0.1"),
            ("eth", "10.1.0.1 10.10.0.1"),
            ("=eth,ib", ""),
            ("local", "10.3.0.1"),
            ("e*0 ib[1-3]", "10.10.0.1 10.2.1.1"),
            ("10.2.0.77/16", "10.2.0.1 10.2.1.1"),
            ("fd00::/8, 10.1.0.1", "fd00::1 10.1.0.1"),
            ("^docker,lo,eth*,l*", "10.2.0.1 fd00::1 10.2.1.1"),
            ("^ 10.0.0.0/8 ^=lo", "fd00::1 172.17.0.1"),
            ("ib*,^fd00::/8,ib1", "10.2.0.1"),
            ("lo", "127.0.0.1"),
            ("10.9.9.9", "10.9.9.9"),
        ] {
            assert_eq!(chosen(setting).unwrap(), expected, "{setting}");
        }
    }

    #[test]
    fn a_slip_is_an_error_that_quotes_it() {
        for slip in ["10.1.0.0/33", "10.1/16", "eth[0", "^", "eth0^eth1"] {
            assert!(chosen(slip).unwrap_err().to_string().contains(&format!("\"{slip}\"")));
        }
    }
}
