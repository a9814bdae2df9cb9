//! One server process.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use redis::IntoConnectionInfo;
use tempfile::TempDir;

use crate::proxy::Proxy;
use crate::{Cli, Spec, eventually};

/// The process ids and folders of the servers that are running.
static RUNNING: Mutex<BTreeSet<(u32, PathBuf)>> = Mutex::new(BTreeSet::new());

/// The server to test: `HOTSPLIT_SERVER`, or else `redis-server`.
pub fn program() -> String {
    std::env::var("HOTSPLIT_SERVER").unwrap_or("redis-server".into())
}

/// The module to load: `HOTSPLIT_MODULE`, or else this checkout's release build.
pub fn module() -> PathBuf {
    let built = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/release/libhotsplit_module.so");
    let path = std::env::var_os("HOTSPLIT_MODULE").map_or_else(built, PathBuf::from);
    path.canonicalize()
        .unwrap_or_else(|_| panic!("{} is missing: run `cargo build --release`", path.display()))
}

/// The module of the release to upgrade from: `HOTSPLIT_RELEASED_MODULE`, or else where the scripts build it.
pub fn released_module() -> PathBuf {
    let built =
        || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/released-db3ae59/libhotsplit_module.so");
    let path = std::env::var_os("HOTSPLIT_RELEASED_MODULE").map_or_else(built, PathBuf::from);
    path.canonicalize().unwrap_or_else(|_| {
        panic!(
            "{} is missing: run `bash -c 'source scripts/setup.sh; build_released_module'`",
            path.display()
        )
    })
}

/// A free port below the range that the kernel picks outgoing ports from.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(rand::random_range(0..20_000)));
    let mut ports = std::iter::repeat_with(|| 10_000 + NEXT.fetch_add(1, Relaxed) % 20_000);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// A process that another thread has just forked may hold a closed socket for a moment longer.
fn eventually_free(port: u16) {
    let is_free =
        |attempt| (std::thread::sleep(crate::ms(attempt)), TcpListener::bind(("127.0.0.1", port)).is_ok()).1;
    assert!((0..50).any(is_free), "port {port} is in use");
}

fn signal(pid: u32, signal: i32) {
    // SAFETY: `kill` touches no memory, and the id is that of a child which has not been waited for.
    unsafe { libc::kill(pid as i32, signal) };
}

/// On Linux, has the process end with the thread that starts it, even if that is killed.
pub(crate) fn tie_to_this_thread(command: &mut Command) -> &mut Command {
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    command
}

/// For programs: on Ctrl-C or SIGTERM, ends the servers, removes their folders and exits.
pub fn clean_up_on_signal() {
    use tokio::signal::unix::{SignalKind, signal as listen};
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let [mut interrupt, mut terminate] = runtime.block_on(async {
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| listen(kind).unwrap())
    });
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () }
        });
        // Whatever was using the servers is about to fail, which is no news.
        std::panic::set_hook(Box::new(|_| ()));
        let running = RUNNING.lock();
        for (pid, folder) in running.iter() {
            signal(*pid, libc::SIGKILL);
            let _ = std::fs::remove_dir_all(folder);
        }
        std::process::exit(130);
    });
}

pub struct Server {
    /// A loopback address. A restart takes up a new one.
    pub host: String,
    pub port: u16,
    pub bus_port: u16,
    /// What other nodes and redirected clients connect through, if the spec asks for one.
    pub proxy: Option<Proxy>,
    pub bus_proxy: Option<Proxy>,
    pub spec: Spec,
    folder: TempDir,
    child: Option<Child>,
}

impl Server {
    /// A server that is not in cluster mode.
    pub fn standalone(config: &str) -> Self {
        Self::start(Spec { shards: 0, config: config.into(), ..Spec::default() }, free_port())
    }

    pub fn start(spec: Spec, port: u16) -> Self {
        let mut server = Self::prepare(spec, port);
        server.restart();
        server
    }

    pub fn prepare(spec: Spec, port: u16) -> Self {
        let proxy = spec.tap.clone().map(|tap| Proxy::start(port, tap));
        let folder = tempfile::Builder::new().prefix("hotsplit-").tempdir().unwrap();
        let bus_port = free_port();
        let bus_proxy = spec.has_bus_proxies.then(|| Proxy::start(bus_port, Default::default()));
        Self { host: "127.0.0.1".into(), port, bus_port, proxy, bus_proxy, spec, folder, child: None }
    }

    fn config(&self) -> String {
        let Self { host, port, bus_port, spec, .. } = self;
        let mut lines = vec!["save \"\"\nlogfile log\nenable-debug-command yes\nenable-module-command yes\nrepl-diskless-sync-delay 0".to_string()];
        lines.push(match &**host {
            "127.0.0.1" => format!("bind {host}"),
            // Protected mode takes no other loopback address for one.
            _ => format!("bind {host}\nbind-source-addr {host}\nprotected-mode no"),
        });
        lines.push(match &spec.tls {
            None => format!("port {port}"),
            Some(folder) => {
                let folder = folder.display();
                format!(
                    "port 0\ntls-port {port}\ntls-cluster yes\ntls-replication yes\ntls-auth-clients yes\n\
                     tls-cert-file {folder}/node.crt\ntls-key-file {folder}/node.key\ntls-ca-cert-file {folder}/ca.crt"
                )
            }
        });
        if spec.has_module {
            lines.push(format!("loadmodule \"{}\"", spec.module.clone().unwrap_or_else(module).display()));
        }
        lines.extend(
            spec.password.iter().map(|password| format!("requirepass {password}\nmasterauth {password}")),
        );
        if spec.shards > 0 {
            lines.push(format!(
                "cluster-enabled yes\ncluster-port {bus_port}\ncluster-node-timeout {}",
                spec.node_timeout_ms
            ));
            lines.push("cluster-replica-validity-factor 0\ncluster-allow-replica-migration no\nrepl-ping-replica-period 1".into());
            lines.extend(self.proxy.iter().map(|proxy| format!("cluster-announce-port {}", proxy.port)));
            if self.proxy.is_some() || self.bus_proxy.is_some() {
                lines.push(format!("cluster-announce-bus-port {}", self.announced_bus_port()));
            }
        }
        lines.push(spec.config.clone());
        lines.join("\n") + "\n"
    }

    /// Starts the process, and returns whether it came to answer.
    pub fn try_start(&mut self) -> bool {
        self.kill();
        // Whatever listens there would be taken for this server, and be reconfigured.
        eventually_free(self.port);
        std::fs::write(self.folder().join("server.conf"), self.config()).unwrap();
        let mut command = Command::new(program());
        command.arg("./server.conf").current_dir(self.folder()).stdout(Stdio::null()).process_group(0);
        tie_to_this_thread(&mut command);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {}: {error}", program()));
        RUNNING.lock().insert((child.id(), self.folder().into()));
        self.child = Some(child);
        eventually("the server answers or exits", || !self.is_running() || self.say("PING") == "PONG");
        self.is_running()
    }

    pub fn restart(&mut self) {
        assert!(self.try_start(), "the server did not start:\n{}", self.log());
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    pub fn is_killed(&self) -> bool {
        self.child.is_none()
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            RUNNING.lock().remove(&(child.id(), self.folder().into()));
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the server is running").id()
    }

    pub fn freeze(&self) {
        signal(self.pid(), libc::SIGSTOP);
    }

    pub fn thaw(&self) {
        signal(self.pid(), libc::SIGCONT);
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder().join("log")).unwrap_or_default()).into()
    }

    /// The port that the cluster knows it by.
    pub fn announced_port(&self) -> u16 {
        self.proxy.as_ref().map_or(self.port, |proxy| proxy.port)
    }

    pub fn announced_bus_port(&self) -> u16 {
        self.bus_proxy.as_ref().map_or(self.bus_port, |proxy| proxy.port)
    }

    pub fn url(&self) -> String {
        let scheme = if self.spec.tls.is_some() { "rediss" } else { "redis" };
        let password =
            self.spec.password.as_ref().map(|password| format!(":{password}@")).unwrap_or_default();
        format!("{scheme}://{password}{}:{}", self.host, self.port)
    }

    /// A connection to this server alone, which follows no redirect.
    pub fn cli(&self) -> Cli {
        Cli::new(vec![self.port], self.url().into_connection_info().unwrap(), self.spec.certificates(), false)
    }

    pub fn client(&self) -> hotsplit::blocking::Client {
        hotsplit::blocking::Client::connect_with([self.url()], self.spec.client_options()).unwrap()
    }

    pub fn say(&self, line: &str) -> String {
        self.cli().say(line)
    }

    #[track_caller]
    pub fn ok(&self, line: &str) {
        assert_eq!(self.say(line), "OK", "{line}");
    }

    pub fn id(&self) -> String {
        self.say("CLUSTER MYID")
    }

    /// A field of `INFO`; empty if there is none.
    pub fn info(&self, section: &str, field: &str) -> String {
        let info = self.cli().text(&format!("INFO {section}"));
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().into()
    }

    /// A counter of `INFO hotsplit`.
    pub fn stat(&self, name: &str) -> u64 {
        self.info("hotsplit", &format!("hotsplit_{name}"))
            .parse()
            .unwrap_or_else(|_| panic!("no figure for {name}"))
    }

    /// How often a command has run, as `INFO commandstats` counts it.
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.info("commandstats", &format!("cmdstat_{command}"));
        stats.split([',', '=']).nth(1).map_or(0, |calls| calls.parse().unwrap())
    }

    pub fn used_memory(&self) -> u64 {
        self.info("memory", "used_memory").parse().unwrap()
    }

    pub fn is_primary(&self) -> bool {
        self.info("replication", "role") == "master"
    }

    pub fn is_valkey(&self) -> bool {
        !self.info("server", "valkey_version").is_empty()
    }

    /// Major and minor. Valkey reports the Redis version that it descends from.
    pub fn redis_version(&self) -> (u32, u32) {
        let version = self.info("server", "redis_version");
        let mut fields = version.split('.').map(|field| field.parse().unwrap());
        (fields.next().unwrap(), fields.next().unwrap())
    }
}

impl Drop for Server {
    /// Every test also checks that its servers neither crashed nor contained a panic.
    fn drop(&mut self) {
        let has_crashed = !self.is_killed() && !self.is_running() && self.log().contains("BUG REPORT");
        self.kill();
        let log = self.log();
        if has_crashed || log.contains("a bug in hotsplit") {
            let report: String = log
                .lines()
                .skip_while(|line| !line.to_lowercase().contains("bug"))
                .take(60)
                .flat_map(|line| [line, "\n"])
                .collect();
            eprintln!("{report}");
            assert!(std::thread::panicking(), "a server crashed, or the module panicked");
        }
    }
}
