use std::path::Path;
use std::process::Command;

use hotsplit::blocking::Client;
use hotsplit_tests::server::free_port;
use hotsplit_tests::{Cluster, Spec, eventually};

use crate::access::works_throughout;

const NODE: &str = "-subj /CN=node -keyout node.key -out node.crt -addext subjectAltName=IP:127.0.0.1";
const SIGNED: &str = "-CA ca.crt -CAkey ca.key";

fn request(folder: &Path, arguments: &str) {
    let arguments =
        format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 {arguments}");
    let output =
        Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// A new authority, and a certificate from it for all nodes.
fn issue(folder: &Path, extensions: &str) {
    request(folder, "-subj /CN=authority -keyout ca.key -out ca.crt");
    request(folder, &format!("{NODE} {SIGNED} {extensions}"));
}

fn start(folder: &Path, replicas: usize) -> Cluster {
    // The first client in a process chooses the TLS provider for the plain connections too.
    drop(Client::connect([format!("rediss://127.0.0.1:{}", free_port())]));
    Spec { replicas, tls: Some(folder.into()), ..Spec::default() }.start()
}

fn connect(cluster: &Cluster, host: &str, certificates: redis::TlsCertificates) -> hotsplit::Result<Client> {
    Client::connect_with(
        [cluster[0].url().replace("127.0.0.1", host)],
        hotsplit::Options::default().tls(certificates),
    )
}

#[test]
fn with_client_certificates() {
    let folder = tempfile::tempdir().unwrap();
    issue(folder.path(), "-addext basicConstraints=CA:FALSE");
    let cluster = start(folder.path(), 1);
    works_throughout(&cluster);
    let anonymous = redis::TlsCertificates { client_tls: None, ..cluster.spec.certificates().unwrap() };
    assert!(connect(&cluster, "127.0.0.1", anonymous).is_err());
}

#[test]
fn certificates_as_openssl_makes_them_serve_the_relay_and_the_client() {
    for is_self_signed in [true, false] {
        let (folder, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        issue(folder.path(), "");
        if is_self_signed {
            request(folder.path(), NODE);
            std::fs::copy(folder.path().join("node.crt"), folder.path().join("ca.crt")).unwrap();
        }
        let cluster = start(folder.path(), 0);
        cluster.cli().expect("HOTSPLIT.INCRBY n 5 => OK\n HOTSPLIT.COUNT n => 5");
        let ours = cluster.spec.certificates().unwrap();
        assert_eq!(connect(&cluster, "127.0.0.1", ours.clone()).unwrap().counter("n").total(), Ok(Some(5)));

        // The client still checks the name and the authority, also one of the same name.
        let refusal = |host, certificates| connect(&cluster, host, certificates).err().unwrap().to_string();
        assert!(refusal("localhost", ours.clone()).contains("not valid for name"));
        issue(other.path(), "");
        for stranger in ["ca.crt", "node.crt"] {
            let root_cert = std::fs::read(other.path().join(stranger)).ok();
            assert!(
                refusal("127.0.0.1", redis::TlsCertificates { root_cert, ..ours.clone() })
                    .contains("UnknownIssuer")
            );
        }
    }
}

#[test]
fn the_relay_takes_up_renewed_files_with_no_change_of_its_settings() {
    let folder = tempfile::tempdir().unwrap();
    issue(folder.path(), "-addext basicConstraints=CA:FALSE");
    let cluster = start(folder.path(), 0);
    let (home, holder) = (&cluster[cluster.owner("k")], &cluster[(cluster.owner("k") + 1) % 3]);
    let (mut at_home, mut at_holder) = (home.cli(), holder.cli());
    at_home.ok("SET k old");
    at_holder.expect("HOTSPLIT.ANY GET k => old");

    issue(folder.path(), "-addext basicConstraints=CA:FALSE");
    at_home.ok(&format!("CONFIG SET tls-cert-file {}/./node.crt", folder.path().display()));
    at_home.say("CLIENT KILL TYPE normal");
    at_home.ok("SET k new");
    eventually("the holder reaches home again", || at_holder.say("HOTSPLIT.ANY GET k") == "new");
}

#[test]
fn a_certificate_that_is_marked_as_an_authoritys_gets_no_more_trust_for_that() {
    let limits = [
        ("-addext nameConstraints=critical,permitted;IP:10.0.0.0/255.0.0.0", "", false),
        ("", "-addext extendedKeyUsage=clientAuth", false),
        ("", "-addext extendedKeyUsage=clientAuth,serverAuth", true),
    ];
    for (on_authority, on_node, is_trusted) in limits {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        request(folder.path(), &format!("-subj /CN=authority -keyout ca.key -out ca.crt {on_authority}"));
        request(folder.path(), &format!("{NODE} {SIGNED} {on_node}"));
        let node = folder.path().join("node").display().to_string();
        let _server = hotsplit_tests::Server::standalone(&format!(
            "tls-port {port}\ntls-auth-clients no\ntls-cert-file {node}.crt\ntls-key-file {node}.key"
        ));
        let root_cert = std::fs::read(folder.path().join("ca.crt")).ok();
        let options =
            hotsplit::Options::default().tls(redis::TlsCertificates { client_tls: None, root_cert });
        let refusal = Client::connect_with([format!("rediss://127.0.0.1:{port}")], options).err();
        assert_eq!(
            refusal.map(|error| error.to_string().contains("certificate")),
            (!is_trusted).then_some(true)
        );
    }
}
