//! Settings by name, and from `NEARWIRE_*` variables.

use std::env;

use tracing::{Level, level_filters::LevelFilter};

use super::{Config, InterfaceFilter, interfaces::FORMS, text};
use crate::{
    Error, Result,
    log::{self, first_time, log, printable},
};

const PREFIX: &str = "NEARWIRE_";
const SWITCH: &str = "1, true or on, or 0, false or off";

struct Setting {
    name: &'static str,
    takes: &'static str,
    apply: fn(Config, &str) -> Option<Config>,
}

const SETTINGS: &[Setting] = &[
    Setting { name: "NAME", takes: "any text", apply: |config, value| Some(config.name(value)) },
    Setting {
        name: "ROUTES",
        takes: "a list out of shm, rdma and tcp",
        apply: |config, value| Some(config.routes(text::transports(value)?)),
    },
    Setting { name: "LISTEN", takes: SWITCH, apply: |config, value| Some(config.listen(text::switch(value)?)) },
    Setting {
        name: "INTERFACES",
        takes: FORMS,
        // An empty list would mean every interface.
        apply: |config, value| {
            let config = text::list(value).next().map(|_| config.interfaces(text::list(value)))?;
            InterfaceFilter::parse(&config.interfaces).ok().map(|_| config)
        },
    },
    Setting {
        name: "ADVERTISE",
        takes: "a list of hosts, each with or without a port",
        apply: |config, value| text::list(value).next().map(|_| config.advertise(text::list(value))),
    },
    Setting {
        name: "PORT",
        takes: "a port such as 7000, or a range such as 7000-7100",
        apply: |config, value| Some(config.ports(text::ports(value)?)),
    },
    Setting {
        name: "RDMA_DEVICE",
        takes: "a list of RDMA devices",
        apply: |config, value| text::list(value).next().map(|_| config.rdma_device(value)),
    },
    Setting {
        name: "RDMA_TRAFFIC_CLASS",
        takes: "a number from 0 to 255, such as 106 or 0x6a",
        apply: |config, value| Some(config.rdma_traffic_class(text::byte(value)?)),
    },
    Setting {
        name: "RDMA_SERVICE_LEVEL",
        takes: "a number from 0 to 15",
        apply: |config, value| Some(config.rdma_service_level(text::byte(value).filter(|&level| level < 16)?)),
    },
    Setting { name: "KEY", takes: "any text", apply: |config, value| Some(config.key(value)) },
    Setting {
        name: "SHM_DIR",
        takes: "a directory, or none",
        apply: |config, value| Some(config.shm_dir((!value.eq_ignore_ascii_case("none")).then(|| value.into()))),
    },
    Setting {
        name: "BUDGET",
        takes: "a size such as 64M or 1GiB",
        apply: |config, value| Some(config.budget(text::size(value)?)),
    },
    Setting {
        name: "ENVELOPES",
        takes: "a count of at least 1, such as 50000 or 2M",
        apply: |config, value| Some(config.envelopes(text::count(value)?)),
    },
    Setting {
        name: "RECV_LIMIT",
        takes: "a size such as 64M or 1GiB",
        apply: |config, value| Some(config.recv_limit(text::size(value)?)),
    },
    Setting {
        name: "POOL_LIMIT",
        takes: "a size such as 64M or 1GiB",
        apply: |config, value| Some(config.pool_limit(text::size(value)?)),
    },
    Setting {
        name: "TIMEOUT",
        takes: "a time above 0, such as 30s, 500ms or 5min",
        apply: |config, value| Some(config.timeout(text::duration(value)?)),
    },
    Setting {
        name: "RESUME",
        takes: "a time such as 30s, 500ms or 5min, or off",
        apply: |config, value| Some(config.resume(text::duration_or_off(value)?)),
    },
    Setting { name: "CHECKSUM", takes: SWITCH, apply: |config, value| Some(config.checksum(text::switch(value)?)) },
    Setting {
        name: "CROSS_MEMORY",
        takes: SWITCH,
        apply: |config, value| Some(config.cross_memory(text::switch(value)?)),
    },
    Setting { name: "ENCRYPT", takes: SWITCH, apply: |config, value| Some(config.encrypt(text::switch(value)?)) },
    Setting { name: "TLS_CERT", takes: "a file", apply: |config, value| Some(config.tls_cert(value)) },
    Setting { name: "TLS_KEY", takes: "a file", apply: |config, value| Some(config.tls_key(value)) },
    Setting { name: "TLS_CA", takes: "a file", apply: |config, value| Some(config.tls_ca(value)) },
    Setting { name: "TLS_CRL", takes: "a file", apply: |config, value| Some(config.tls_crl(value)) },
];

/// Variables that are nearwire's, and not settings of an endpoint.
const OTHER_VARIABLES: &[&str] = &["LOG", "RANK", "LOCAL_RANK", "SIZE", "ROOT", "PEERS"];

fn bad_value(name: &str, value: &str, takes: &str) -> Error {
    Error::invalid(format!("{PREFIX}{name} cannot be \"{}\": it takes {takes}", printable(value)))
}

fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    let name = name.to_ascii_uppercase();
    known.max_by(|a, b| strsim::jaro_winkler(&name, a).total_cmp(&strsim::jaro_winkler(&name, b))).unwrap_or_default()
}

fn variable(name: &str) -> Result<String> {
    match env::var(format!("{PREFIX}{name}")) {
        Err(env::VarError::NotUnicode(_)) => Err(Error::invalid(format!("{PREFIX}{name} is not UTF-8 text"))),
        value => Ok(value.unwrap_or_default()),
    }
}

impl Config {
    /// The defaults, with the `NEARWIRE_*` variables applied. A variable that nearwire does not know gets a warning.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad value, with the variable and what it takes.
    pub fn from_env() -> Result<Self> {
        start_logging()?;
        warn_of_unknown_variables();
        SETTINGS.iter().try_fold(Self::new(), |config, setting| config.set(setting.name, &variable(setting.name)?))
    }

    /// Applies a setting by its name, with or without `NEARWIRE_` and in any case. An empty value changes nothing.
    ///
    /// ```
    /// let config = nearwire::Config::new().set("budget", "256 MiB")?.set("NEARWIRE_ROUTES", "shm, tcp")?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for an unknown name or a bad value.
    pub fn set(self, name: &str, value: &str) -> Result<Self> {
        let upper = name.trim().to_ascii_uppercase();
        let short = upper.strip_prefix(PREFIX).unwrap_or(&upper);
        let Some(setting) = SETTINGS.iter().find(|setting| setting.name == short) else {
            let nearest = nearest(short, SETTINGS.iter().map(|setting| setting.name));
            return Err(Error::invalid(format!(
                "there is no setting \"{}\"; the nearest is {PREFIX}{nearest}",
                printable(name)
            )));
        };
        match text::trimmed(value) {
            "" => Ok(self),
            value => (setting.apply)(self, value).ok_or_else(|| bad_value(setting.name, value, setting.takes)),
        }
    }
}

/// Applies `NEARWIRE_LOG`, which belongs to the process and not to an endpoint.
pub(crate) fn start_logging() -> Result<()> {
    let value = variable("LOG")?;
    let level = match (text::trimmed(&value), text::switch(text::trimmed(&value))) {
        ("", _) => return Ok(()),
        (_, Some(on)) => Some(if on { LevelFilter::DEBUG } else { LevelFilter::OFF }),
        (word, _) if word.eq_ignore_ascii_case("warning") => Some(LevelFilter::WARN),
        (word, _) => word.parse().ok(),
    };
    log::set_stderr_level(level.ok_or_else(|| bad_value("LOG", &value, "off, error, warn, info or debug"))?);
    Ok(())
}

fn warn_of_unknown_variables() {
    let known = || SETTINGS.iter().map(|setting| setting.name).chain(OTHER_VARIABLES.iter().copied());
    for (name, _) in env::vars_os() {
        let name = printable(&name.to_string_lossy());
        if let Some(short) = name.strip_prefix(PREFIX)
            && !short.starts_with("TEST_")
            && !known().any(|known| known == short)
            && first_time(&name)
        {
            let warning =
                format!("{name} is not a setting, and is ignored. Did you mean {PREFIX}{}?", nearest(short, known()));
            log!(WARN, "{warning}");
            // Whoever set it wants it to count, and may have misspelt NEARWIRE_LOG itself.
            log::print_by_default(Level::WARN, format_args!("{warning}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_row_for_each_setting() {
        let page = include_str!("../../docs/settings.md");
        for Setting { name, .. } in SETTINGS {
            assert!(page.contains(&format!("\n| `{PREFIX}{name}` |")), "docs/settings.md lacks {PREFIX}{name}");
        }
    }
}
