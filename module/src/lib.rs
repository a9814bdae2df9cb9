//! The hotsplit Redis module. Each module imports only from those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `ports` | All that the engine needs from outside, as traits: the server, one key, the network |
//! | `monitor` | Counters and log lines for the operator |
//! | `stored` | The stored format, and what parts of every kind have in common |
//! | `state` | The tables that a node keeps in memory |
//! | `relay` | Requests that a node's callers share |
//! | `engine` | One node's rules: leases, rounds, takeovers, and serving peer messages |
//! | `commands` | Parsing, access checks, and the route that a command takes |
//! | `kinds` | One folder for each kind of split key |
//! | `host` | The ports, on a real server. Only this has statics, I/O or `unsafe` code. |
//! | `simulation` | The ports, in memory, for several nodes at once |

#![deny(unsafe_code)]

mod commands;
mod engine;
mod host;
mod kinds;
mod monitor;
mod ports;
mod relay;
#[cfg(test)]
mod simulation;
mod state;
mod stored;
