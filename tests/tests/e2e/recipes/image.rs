//! The last stage of the `Dockerfile`, laid out in a folder over a stand-in for the base image.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use hotsplit_tests::server::{self, free_port};
use hotsplit_tests::{Server, Spec, eventually};

use super::{OPERATIONS, Process, blocks, output_of, read, root};

/// Like the official entrypoints, it supplies the server's name, and gives up root only for that very name.
/// Giving up root is a file here, since the tests need not have it.
const BASE_ENTRYPOINT: &str = r#"case $1 in -* | *.conf) set -- SERVER "$@" ;; esac
echo "$@" >arguments
if [ "$1" = SERVER ]; then touch gave-up-root; fi
exec "$@" $VALKEY_EXTRA_FLAGS"#;

struct Image {
    /// Never started: it lends its folder and ports to the container.
    server: Server,
    entrypoint: Vec<String>,
    default_arguments: Vec<String>,
}

impl Image {
    /// On a base whose own server has this name. Either base has a `redis-server`.
    fn build(server_name: &str) -> Self {
        let mut image = Self {
            server: Server::prepare(Spec::default(), free_port()),
            entrypoint: vec!["docker-entrypoint.sh".into()],
            default_arguments: vec![server_name.into()],
        };
        let real = output_of(Command::new("sh").args(["-c", "command -v \"$0\"", &server::program()]));
        let (real, Server { port, bus_port, .. }) = (real.trim(), &image.server);
        let on_loopback = format!(
            "exec '{real}' \"$@\" --bind 127.0.0.1 --port {port} --cluster-port {bus_port} --logfile log"
        );
        let base_entrypoint = BASE_ENTRYPOINT.replace("SERVER", server_name);
        for (name, script) in [
            ("redis-server", &on_loopback),
            (server_name, &on_loopback),
            ("docker-entrypoint.sh", &base_entrypoint),
        ] {
            image.write("script", &format!("#!/bin/sh\n{script}\n"));
            std::fs::set_permissions(image.path("script"), PermissionsExt::from_mode(0o755)).unwrap();
            image.copy(image.path("script"), &format!("/usr/local/bin/{name}"));
        }

        let dockerfile = read("Dockerfile");
        for (instruction, rest) in dockerfile
            .rsplit("\nFROM ")
            .next()
            .unwrap()
            .lines()
            .skip(1)
            .filter_map(|line| line.split_once(' '))
        {
            match (instruction, &rest.split(' ').collect::<Vec<_>>()[..]) {
                ("COPY", ["--from=build", source, folder]) => {
                    image.copy(server::module(), &format!("{folder}{}", source.rsplit('/').next().unwrap()));
                }
                ("COPY", [source, target]) => {
                    assert!(!read(".dockerignore").lines().any(|ignored| source.starts_with(ignored)));
                    image.copy(root().join(source), target);
                }
                ("ENTRYPOINT", _) => {
                    (image.entrypoint, image.default_arguments) =
                        (serde_json::from_str(rest).unwrap(), Vec::new());
                }
                ("CMD", _) => image.default_arguments = serde_json::from_str(rest).unwrap(),
                ("#", _) => {}
                _ => panic!("this test does not know `{instruction} {rest}`"),
            }
        }
        image
    }

    fn path(&self, name: &str) -> PathBuf {
        self.server.folder().join(name)
    }

    /// Points the image's paths into the folder.
    fn rooted(&self, text: &str) -> String {
        text.replace("/usr/local/", self.path("local/").to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), self.rooted(text)).unwrap();
    }

    /// In another process: a program cannot run while one that another test forks holds it open for writing.
    fn copy(&self, source: PathBuf, target: &str) {
        let target = PathBuf::from(self.rooted(target));
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        output_of(Command::new("cp").args([source, target]));
    }

    /// As `docker run image <arguments>`.
    fn run(&self, arguments: &str) -> Command {
        let given: Vec<_> = arguments.split_whitespace().map(String::from).collect();
        let arguments = if given.is_empty() { &self.default_arguments } else { &given };
        let mut words = self.entrypoint.iter().chain(arguments).map(|word| self.rooted(word));
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.server.folder()).stdin(Stdio::null());
        command.env("PATH", self.rooted("/usr/local/bin:/usr/bin:/bin")).env_remove("VALKEY_EXTRA_FLAGS");
        command
    }

    /// A server that loaded the module twice would not have started.
    fn start(&self, command: &mut Command) -> Process {
        let _ = std::fs::remove_file(self.path("gave-up-root"));
        let mut process = Process::start(command.stdout(Stdio::null()));
        eventually("the server answers or exits", || {
            process.has_ended() || self.server.say("PING") == "PONG"
        });
        assert!(
            self.server.say("MODULE LIST").contains("name hotsplit"),
            "{command:?}:\n{}",
            self.server.log()
        );
        assert!(self.path("gave-up-root").exists(), "{command:?} runs as root");
        // Docker's signals go to the first process alone.
        assert_eq!(self.server.info("server", "process_id"), process.0.id().to_string());
        process
    }
}

const BASES: [&str; 2] = ["redis-server", "valkey-server"];
const MODULE: &str = "/usr/local/lib/libhotsplit_module.so";

#[test]
fn the_manuals_command_starts_a_cluster_node() {
    let recipe = blocks(OPERATIONS, "Docker").remove(0).text;
    let arguments = recipe.lines().find_map(|line| line.strip_prefix("docker run hotsplit")).unwrap();
    for image in BASES.map(Image::build) {
        let _running = image.start(&mut image.run(arguments));
        assert_eq!(image.server.info("cluster", "cluster_enabled"), "1");
    }
}

#[test]
fn any_way_to_start_the_server_loads_the_module_once() {
    for (base, image) in BASES.map(|base| (base, Image::build(base))) {
        image.write("plain.conf", &format!("maxclients 77\n# loadmodule {MODULE}\n"));
        image.write("loads.conf", &format!("maxclients 77\r\n  LoadModule \"{MODULE}\""));
        image.write("includes.conf", "include \"with space/inner.conf\"\n");
        image.write("with space/inner.conf", "include load*.conf\n");
        drop(image.start(&mut image.run("")));
        for arguments in [
            "--maxclients 77",
            "--hotsplit.lease-ms 400 --maxclients 77 --save",
            "plain.conf",
            "redis-server plain.conf --appendonly no",
            &format!("/usr/local/bin/{base} --maxclients 77"),
            &format!("{base} - --maxclients 77"),
            &format!("--maxclients 77 --loadmodule {MODULE}"),
            "redis-server loads.conf",
            "includes.conf",
            "--include loads.conf",
        ] {
            let _running = image.start(&mut image.run(arguments));
            assert_eq!(image.server.say("CONFIG GET maxclients"), "[maxclients 77]", "{arguments}");
        }
        let flags = image.rooted(&format!("--loadmodule {MODULE}"));
        drop(image.start(image.run("").env("VALKEY_EXTRA_FLAGS", flags)));

        // This writes the module into the file, which the next start must notice.
        for _ in 0..2 {
            let _running = image.start(&mut image.run("plain.conf"));
            image.server.ok("CONFIG REWRITE");
        }
    }
}

#[test]
fn other_programs_get_no_module() {
    let image = Image::build("redis-server");
    assert_eq!(output_of(&mut image.run("echo --port 1")), "--port 1\n");
    assert!(output_of(&mut image.run("--version")).contains(" v="));
    image.write("sentinel.conf", "");
    let _running = Process::start(&mut image.run("redis-server sentinel.conf --sentinel"));
    eventually("the sentinel answers", || image.server.say("SENTINEL MASTERS") == "[]");
    assert!(!std::fs::read_to_string(image.path("arguments")).unwrap().contains("loadmodule"));
}
