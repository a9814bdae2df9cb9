//! The ports, on a real server. This is the only place that calls the module API or the network.

#[allow(unsafe_code)]
mod api;
mod entry;
mod network;
mod replicas;
mod server;
mod settings;
mod shortcut;
mod sign_in;
mod threads;
mod view;
