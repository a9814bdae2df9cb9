//! A plain connection that knows nothing of hotsplit, like `redis-cli -c`. It never resends.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::time::Duration;

use redis::{Connection, ConnectionAddr, ConnectionInfo, ConnectionLike, TlsCertificates, Value};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 200;

pub struct Cli {
    ports: Vec<u16>,
    info: ConnectionInfo,
    certificates: Option<TlsCertificates>,
    follows_redirects: bool,
    connections: HashMap<u16, Connection>,
    /// The port that last answered for each second word, which is mostly the key.
    routes: HashMap<Vec<u8>, u16>,
}

/// A reply in one line: `OK`, `5`, `nil`, `[a b]`, `{k v}` or `-ERR ...`. Bytes are escaped.
pub fn show(value: &Value) -> String {
    let list = |items: &mut dyn Iterator<Item = &Value>| items.map(show).collect::<Vec<_>>().join(" ");
    match value {
        Value::Nil => "nil".into(),
        Value::Okay => "OK".into(),
        Value::Int(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        Value::BulkString(bytes) => bytes.escape_ascii().to_string(),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => text.clone(),
        Value::Array(items) | Value::Set(items) => format!("[{}]", list(&mut items.iter())),
        Value::Map(pairs) => format!("{{{}}}", list(&mut pairs.iter().flat_map(|(key, value)| [key, value]))),
        Value::ServerError(error) => format!("-{} {}", error.code(), error.details().unwrap_or_default()),
        other => format!("{other:?}"),
    }
}

fn error(line: &str) -> Value {
    redis::parse_redis_value(format!("-{}\r\n", line.replace(['\r', '\n'], " ")).as_bytes()).unwrap()
}

pub fn pack(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    redis::pack_command(&words.iter().map(|word| word.as_ref().to_vec()).collect::<Vec<_>>())
}

/// Splits at spaces; `""` is the empty word.
pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().map(|word| if word == "\"\"" { "" } else { word }).collect()
}

impl Cli {
    pub fn new(
        ports: Vec<u16>,
        info: ConnectionInfo,
        certificates: Option<TlsCertificates>,
        follows_redirects: bool,
    ) -> Self {
        Self {
            ports,
            info,
            certificates,
            follows_redirects,
            connections: HashMap::new(),
            routes: HashMap::new(),
        }
    }

    /// The same servers, on new connections.
    pub fn another(&self) -> Self {
        Self::new(self.ports.clone(), self.info.clone(), self.certificates.clone(), self.follows_redirects)
    }

    pub fn signed_in(mut self, user: &str, password: &str) -> Self {
        let settings = self.info.redis_settings().clone().set_username(user).set_password(password);
        self.info = self.info.set_redis_settings(settings);
        self.another()
    }

    fn connection(&mut self, port: u16) -> redis::RedisResult<&mut Connection> {
        if !self.connections.contains_key(&port) {
            let mut address = self.info.addr().clone();
            if let ConnectionAddr::Tcp(_, target) | ConnectionAddr::TcpTls { port: target, .. } = &mut address
            {
                *target = port;
            }
            if let ConnectionAddr::TcpTls { insecure, .. } = &mut address {
                // redis-rs refuses some certificates that the server takes.
                *insecure = true;
            }
            let settings = self.info.redis_settings().clone().set_skip_set_lib_name();
            let tcp = self.info.tcp_settings().clone().set_nodelay(true);
            let info = self.info.clone().set_addr(address).set_redis_settings(settings).set_tcp_settings(tcp);
            let client = match self.certificates.clone() {
                Some(certificates) => redis::Client::build_with_tls(info, certificates),
                None => redis::Client::open(info),
            };
            let connection = client?.get_connection_with_timeout(TIMEOUT)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            self.connections.insert(port, connection);
        }
        Ok(self.connections.get_mut(&port).unwrap())
    }

    /// A failure to connect is `-TRYAGAIN`, and a lost reply `-UNKNOWN`.
    fn exchange(&mut self, port: u16, packed: &[u8], replies: usize) -> Vec<Value> {
        let outcome = match self.connection(port) {
            Err(cause) => Err(error(&format!("TRYAGAIN cannot connect: {cause}"))),
            Ok(connection) => {
                let replies = connection
                    .send_packed_command(packed)
                    .and_then(|()| (0..replies).map(|_| connection.recv_response()).collect());
                replies.map_err(|cause| error(&format!("UNKNOWN connection lost: {cause}")))
            }
        };
        // The server closes a connection that it has unblocked by force.
        let is_closed = |replies: &Vec<Value>| {
            replies
                .iter()
                .any(|reply| matches!(reply, Value::ServerError(error) if error.code() == "UNBLOCKED"))
        };
        if outcome.as_ref().map_or(true, is_closed)
            || self.connections.get(&port).is_some_and(|connection| !connection.is_open())
        {
            self.connections.remove(&port);
            self.routes.clear();
            self.ports.rotate_left(1);
        }
        outcome.unwrap_or_else(|failure| vec![failure; replies])
    }

    pub fn run(&mut self, words: &[impl AsRef<[u8]>]) -> Value {
        let (packed, key) = (pack(words), words.get(1).map_or(&[][..], AsRef::as_ref));
        let mut port = self.routes.get(key).copied().unwrap_or(self.ports[0]);
        let mut reply = self.exchange(port, &packed, 1).remove(0);
        for redirects in 0..MAX_REDIRECTS {
            let Value::ServerError(error) = &reply else { break };
            if !self.follows_redirects || !matches!(error.code(), "MOVED" | "ASK") {
                break;
            }
            if redirects > 3 {
                std::thread::sleep(crate::ms(5));
            }
            port = error.details().unwrap().rsplit(':').next().unwrap().parse().unwrap();
            reply = if error.code() == "ASK" {
                self.exchange(port, &[pack(&["ASKING"]), packed.clone()].concat(), 2).remove(1)
            } else {
                self.routes.insert(key.to_vec(), port);
                self.exchange(port, &packed, 1).remove(0)
            };
        }
        reply
    }

    pub fn say(&mut self, line: &str) -> String {
        show(&self.run(&words(line)))
    }

    #[track_caller]
    pub fn ok(&mut self, line: &str) {
        assert_eq!(self.say(line), "OK", "{line}");
    }

    /// Asserts each `command => reply` line in turn. A reply that ends in `...` gives only the start.
    #[track_caller]
    pub fn expect(&mut self, script: &str) {
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (command, wanted) =
                line.split_once(" => ").unwrap_or_else(|| panic!("no reply is given for `{line}`"));
            let reply = self.say(command);
            let is_right =
                wanted.strip_suffix("...").map_or(reply == wanted, |start| reply.starts_with(start));
            assert!(is_right, "`{command}` gave `{reply}`, not `{wanted}`");
        }
    }

    #[track_caller]
    pub fn query<T: redis::FromRedisValue>(&mut self, line: &str) -> T {
        let reply = self.run(&words(line));
        assert!(!matches!(reply, Value::ServerError(_)), "`{line}` gave `{}`", show(&reply));
        redis::from_redis_value(reply).unwrap()
    }

    /// Empty if the reply is no text.
    pub fn text(&mut self, line: &str) -> String {
        redis::from_redis_value(self.run(&words(line))).unwrap_or_default()
    }

    /// Sends the lines to the first server in one write.
    pub fn pipeline(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
        let packed: Vec<_> = lines.into_iter().map(|line| pack(&words(line.as_ref()))).collect();
        self.exchange(self.ports[0], &packed.concat(), packed.len()).iter().map(show).collect()
    }

    /// The key's sub-keys, from `HOTSPLIT.PLAN`.
    #[track_caller]
    pub fn sub_keys(&mut self, key: &str) -> Vec<String> {
        let rows: Vec<(String, u16, String, String)> = self.query(&format!("HOTSPLIT.PLAN {key}"));
        rows.into_iter().map(|row| row.0).collect()
    }
}

/// A connection that shows replies as their very bytes.
pub struct Wire(std::net::TcpStream);

impl Wire {
    pub fn open(port: u16, resp3: bool) -> Self {
        let mut wire = Self(std::net::TcpStream::connect(("127.0.0.1", port)).unwrap());
        wire.0.set_read_timeout(Some(TIMEOUT)).unwrap();
        wire.0.set_nodelay(true).unwrap();
        wire.run(&["HELLO", if resp3 { "3" } else { "2" }]);
        wire
    }

    /// Sends a command, and hangs up without waiting for its reply.
    pub fn abandon(port: u16, words: &[impl AsRef<[u8]>]) {
        Self(std::net::TcpStream::connect(("127.0.0.1", port)).unwrap()).send(words);
    }

    pub fn send(&mut self, words: &[impl AsRef<[u8]>]) {
        self.0.write_all(&pack(words)).unwrap();
    }

    pub fn run(&mut self, words: &[impl AsRef<[u8]>]) -> String {
        self.send(words);
        self.receive()
    }

    /// The replies to all that was sent since the last call.
    pub fn receive(&mut self) -> String {
        const END: &[u8] = b"$16\r\nthe reply's end.\r\n";
        self.send(&["ECHO", "the reply's end."]);
        let (mut bytes, mut chunk) = (Vec::new(), [0; 16384]);
        while !bytes.ends_with(END) {
            let count = self.0.read(&mut chunk).unwrap();
            assert!(count > 0, "the server closed the connection");
            bytes.extend(&chunk[..count]);
        }
        bytes[..bytes.len() - END.len()].escape_ascii().to_string()
    }
}
