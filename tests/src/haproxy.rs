//! A TCP balancer that deals connections out to all nodes of a cluster.

use std::process::{Child, Command};

use redis::IntoConnectionInfo;

use crate::server::free_port;
use crate::{Cli, Cluster, eventually};

pub struct Haproxy {
    pub port: u16,
    child: Child,
}

impl Haproxy {
    pub fn start(cluster: &Cluster) -> Self {
        let (port, config) = (free_port(), cluster[0].folder().join("haproxy.cfg"));
        let timeouts = "  timeout connect 9s\n  timeout client 1m\n  timeout server 1m\n";
        let servers: String =
            cluster.running().map(|node| format!("  server n{0} 127.0.0.1:{0}\n", node.port)).collect();
        let head = format!(
            "global\n  maxconn 400\n  nbthread 1\nlisten redis\n  bind 127.0.0.1:{port}\n  balance roundrobin\n"
        );
        std::fs::write(&config, head + timeouts + &servers).unwrap();
        // Debian puts it where only root's PATH looks.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new("haproxy");
        let child =
            crate::server::tie_to_this_thread(command.env("PATH", path).arg("-db").arg("-f").arg(config))
                .spawn();
        let haproxy = Self { port, child: child.expect("haproxy is installed") };
        eventually("haproxy answers", || haproxy.cli().say("PING") == "PONG");
        haproxy
    }

    /// A new connection, which follows no redirect.
    pub fn cli(&self) -> Cli {
        Cli::new(vec![self.port], "redis://127.0.0.1".into_connection_info().unwrap(), None, false)
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
