//! What the operator sees: the counters of `INFO hotsplit`, and warnings in the server's log.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hotsplit_core::Error;
use hotsplit_core::wire::OTHER_PROTOCOL;
use parking_lot::Mutex;

use crate::ports::Micros;

/// Each sort of trouble gets at most one line in this time.
const LOG_INTERVAL: Micros = 60_000_000;
const MAX_LOGGED_KEY_BYTES: usize = 128;

#[derive(Default)]
pub struct Stat(AtomicU64);

impl Stat {
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Cheaper, for a counter that the relay's threads never add to.
    #[inline]
    pub fn add_locked(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Relaxed);
    }
}

macro_rules! monitor {
    ($($name:ident)*) => {
        /// The relay's threads share it with the engine.
        #[derive(Default)]
        pub struct Monitor {
            $(pub $name: Stat,)*
            troubles: Mutex<Vec<Trouble>>,
        }

        impl Monitor {
            pub fn counters(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name.0.load(Relaxed))),*]
            }
        }
    };
}

monitor! {
    hits misses fetches leases_granted rounds round_timeouts relayed_calls relay_errors panics
    limit_copy_memory limit_leases limit_waiting limit_loads limit_chores
}

struct Trouble {
    what: &'static str,
    /// How often it has happened since its last line, and the key and cause of the first of those times.
    count: u64,
    key: Vec<u8>,
    cause: String,
    quiet_until: Micros,
}

impl Monitor {
    /// Notes a trouble for the log. `key` is empty if it concerns none.
    #[cold]
    pub fn warn(&self, what: &'static str, key: &[u8], cause: impl std::fmt::Display) {
        let mut troubles = self.troubles.lock();
        let index = troubles.iter().position(|trouble| trouble.what == what).unwrap_or_else(|| {
            troubles.push(Trouble { what, count: 0, key: Vec::new(), cause: String::new(), quiet_until: 0 });
            troubles.len() - 1
        });
        let trouble = &mut troubles[index];
        if trouble.count == 0 {
            (trouble.key, trouble.cause) =
                (key[..key.len().min(MAX_LOGGED_KEY_BYTES)].into(), cause.to_string());
        }
        trouble.count += 1;
    }

    /// Counts and logs that a bound was reached, and returns the error for whoever is turned away.
    #[cold]
    pub fn limit(&self, stat: &Stat, what: &'static str, cause: impl ToString) -> Error {
        stat.add();
        self.warn(what, b"", cause.to_string());
        Error::TryAgain(cause.to_string())
    }

    /// Logs the errors of a call that only an operator can mend.
    pub fn note(&self, key: &[u8], error: &Error) {
        match error {
            Error::PartLost(_) => self.warn("a split key has lost a part", key, error),
            Error::NoPerm(_) | Error::ModuleMissing(_) => {
                self.warn("another node refuses the relay", b"", error)
            }
            Error::TryAgain(cause) if cause.contains(OTHER_PROTOCOL) => {
                self.warn("nodes run different versions", b"", cause)
            }
            _ => {}
        }
    }

    /// The lines that are due. `shows_keys` is asked only if one of them has a key.
    pub fn lines(&self, now: Micros, shows_keys: impl Fn() -> bool) -> Vec<String> {
        let take = |trouble: &mut Trouble| {
            trouble.quiet_until = now + LOG_INTERVAL;
            let (count, key, cause) =
                (std::mem::take(&mut trouble.count), trouble.key.clone(), trouble.cause.clone());
            (trouble.what, count, key, cause)
        };
        let is_due = |trouble: &&mut Trouble| trouble.count > 0 && trouble.quiet_until <= now;
        let due: Vec<_> = self.troubles.lock().iter_mut().filter(is_due).map(take).collect();
        let line = |(what, count, key, cause): (&str, u64, Vec<u8>, String)| {
            let key = (!key.is_empty() && shows_keys()).then(|| format!(" (key \"{}\")", key.escape_ascii()));
            let repeats = (count > 1).then(|| format!(" [{count} times]"));
            let cause = cause.replace(char::is_control, " ");
            format!("{what}{}: {cause}{}", key.unwrap_or_default(), repeats.unwrap_or_default())
        };
        due.into_iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_trouble_gets_one_line_a_minute_and_keys_stay_data() {
        let monitor = Monitor::default();
        monitor.warn("lost", b"a\n\"\x1b", "first\r\n");
        assert_eq!(monitor.lines(1, || true), [r#"lost (key "a\n\"\x1b"): first  "#]);
        (0..3).for_each(|number| monitor.warn("lost", b"secret", number));
        monitor.warn("other", b"", "cause");
        assert_eq!(monitor.lines(LOG_INTERVAL, || true), ["other: cause"]);
        assert_eq!(monitor.lines(LOG_INTERVAL + 1, || false), ["lost: 0 [3 times]"]);
        assert!(monitor.lines(9 * LOG_INTERVAL, || true).is_empty());
    }
}
