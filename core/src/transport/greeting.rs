//! Opens a connection, and makes sure that the right server is at its other end. Addresses change hands,
//! so a connection is never trusted for its address alone.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::{Cmd, Value};

use super::connection::Connection;
use super::failure::{failure, refusal};
use super::{Dialer, Failure, Lane, peer_command, peer_message};
use crate::Error;
use crate::topology::{Address, Topology};
use crate::wire::{CONNECTION_NAME, HangUp, OTHER_PROTOCOL, Revoke};

/// How long an address may take, where there is another to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_millis(250);
/// Replicas of replicas, up to their primary.
const MAX_CHAIN: usize = 16;

/// What a server must show before it is sent anything.
#[derive(Clone)]
pub enum Proof {
    /// Nothing: the user has named this address.
    Seed,
    /// For a client: that it belongs to this cluster. `CLUSTER SLOTS` shows that, with no further permission.
    MemberOf(Arc<ArcSwap<Topology>>),
    /// For a relay: that it has this node id. The empty id stands for a standalone primary.
    Id(String),
}

pub struct Target {
    pub dialer: Arc<Dialer>,
    /// In the order to try.
    pub addresses: Vec<Address>,
    pub proof: Proof,
}

impl Target {
    pub async fn dial(self: Arc<Self>, lane: Lane) -> Result<Connection, Failure> {
        let Some((last, others)) = self.addresses.split_last() else {
            return Err(Failure::NotSent("the node has no known address".into()));
        };
        for address in others {
            match tokio::time::timeout(ADDRESS_TIMEOUT, self.dial_at(address.clone(), lane)).await {
                Ok(outcome @ (Ok(_) | Err(Failure::Fatal(_)))) => return outcome,
                _ => continue,
            }
        }
        self.dial_at(last.clone(), lane).await.map_err(|failure| match failure {
            // It may still listen at one of the others.
            Failure::NobodyListens(cause) if !others.is_empty() => Failure::NotSent(cause),
            failure => failure,
        })
    }

    async fn dial_at(&self, mut address: Address, lane: Lane) -> Result<Connection, Failure> {
        for _ in 0..MAX_CHAIN {
            let mut greeting = Greeting { connection: self.dialer.connect(&address).await?, address };
            if let Some(primary) = greeting.check(&self.proof).await? {
                address = primary;
                continue;
            }
            if self.dialer.db != 0 {
                greeting.require(redis::cmd("SELECT").arg(self.dialer.db)).await?;
            }
            if lane == Lane::Replica {
                greeting.require(&redis::cmd("READONLY")).await?;
            }
            if matches!(lane, Lane::Write | Lane::Life | Lane::Wait(_)) {
                greeting.connection.name = greeting.take_a_name().await?;
            }
            return Ok(greeting.connection);
        }
        Err(Failure::NotSent(format!("no primary is within {MAX_CHAIN} replicas of this one")))
    }
}

struct Greeting {
    connection: Connection,
    address: Address,
}

impl Greeting {
    async fn ask(&self, command: &Cmd) -> Result<Result<Value, Error>, Failure> {
        Ok(match self.connection.ask(command).await.map_err(|error| failure(&self.address, &error))? {
            Value::ServerError(error) => Err(refusal(&self.address, &error)),
            reply => Ok(reply),
        })
    }

    async fn require(&self, command: &Cmd) -> Result<Value, Failure> {
        self.ask(command).await?.map_err(|error| self.refused(error))
    }

    async fn take_a_name(&self) -> Result<Option<HangUp>, Failure> {
        let name = format!("{CONNECTION_NAME}{:016x}", rand::random::<u64>());
        let hello = self.require(redis::cmd("HELLO").arg(3).arg("SETNAME").arg(&name)).await?;
        let hello: foldhash::HashMap<String, Value> = redis::from_redis_value(hello).unwrap_or_default();
        let client_id = hello.get("id").and_then(|id| redis::from_redis_value_ref(id).ok());
        Ok(client_id.map(|client_id| HangUp { client_id, name }))
    }

    fn refused(&self, error: Error) -> Failure {
        match error {
            Error::Invalid(cause) => Failure::Fatal(Error::Invalid(format!("{}: {cause}", self.address))),
            Error::NoPerm(_) | Error::ModuleMissing(_) => Failure::Fatal(error),
            error => Failure::NotSent(format!("{} says {error}", self.address)),
        }
    }

    /// `Some` if the server is a standalone replica where a primary is wanted: the address of its own.
    async fn check(&self, proof: &Proof) -> Result<Option<Address>, Failure> {
        match proof {
            Proof::Seed => Ok(None),
            Proof::MemberOf(cluster) => self.check_member(cluster).await.map(|()| None),
            Proof::Id(id) => self.check_id(id).await,
        }
    }

    async fn check_member(&self, cluster: &ArcSwap<Topology>) -> Result<(), Failure> {
        let theirs = match self.ask(redis::cmd("CLUSTER").arg("SLOTS")).await? {
            Ok(reply) => Topology::from_slots(&reply, ""),
            Err(Error::Invalid(_)) => None,
            Err(error) => return Err(self.refused(error)),
        };
        if theirs.is_some_and(|theirs| cluster.load().is_same_cluster(&theirs)) {
            return Ok(());
        }
        Err(Failure::NotSent(format!(
            "the server at {} is not a node of this client's cluster",
            self.address
        )))
    }

    async fn check_id(&self, id: &str) -> Result<Option<Address>, Failure> {
        // Only the node that a revocation names confirms it, and this one has no keys.
        let challenge =
            peer_message(peer_command("REVOKE"), &Revoke { holder: id.into(), ..Revoke::default() });
        let cause = match self.ask(&challenge).await? {
            Ok(_) => return Ok(None),
            Err(Error::Refused(line)) if id.is_empty() && line.starts_with("MOVED 0 ") => {
                return Ok(Address::parse(&line["MOVED 0 ".len()..], &self.address.host));
            }
            Err(Error::ModuleMissing(_)) if !id.is_empty() => {
                match self.ask(redis::cmd("CLUSTER").arg("MYID")).await? {
                    Ok(Value::BulkString(theirs)) if theirs == id.as_bytes() => return Ok(None),
                    _ => "it has no hotsplit module, and does not give that id".into(),
                }
            }
            Err(Error::TryAgain(cause)) if !cause.starts_with(OTHER_PROTOCOL) => cause,
            Err(error) => return Err(self.refused(error)),
        };
        let address = &self.address;
        Err(Failure::NotSent(match id {
            "" => format!("the server at {address} is not a standalone server: {cause}"),
            _ => format!(
                "the server at {address} is not node {id}: {cause}. If that node has moved, set its \
                 cluster-announce-ip and cluster-announce-port; if it is gone, run CLUSTER FORGET"
            ),
        }))
    }
}
