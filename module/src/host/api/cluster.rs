//! What the server knows of its cluster, beyond `CLUSTER NODES`.

use std::ffi::CStr;
use std::ptr::null_mut;

use hotsplit_core::topology::Address;
use redis_module::raw;

use super::{Context, OK, c_string};

/// The API writes at most `NET_IP_STR_LEN` bytes, which is 46.
const MAX_IP_BYTES: usize = 256;

impl Context {
    /// `None` outside cluster mode.
    pub fn node_id(&self) -> Option<String> {
        // SAFETY: the result is null, or the server's own id, which has this length and no NUL at its end.
        let id = unsafe {
            let id = api!(RedisModule_GetMyClusterID()).cast::<[u8; raw::REDISMODULE_NODE_ID_LEN as usize]>();
            id.as_ref()?
        };
        Some(String::from_utf8_lossy(id).into())
    }

    /// A node's address as the cluster itself uses it, whatever is announced to clients. The host is
    /// empty if this node does not know its own.
    pub fn peer_address(&self, id: &str) -> Option<Address> {
        let (id, mut ip, mut port) = (c_string(id.as_bytes()), [0_u8; MAX_IP_BYTES], 0);
        // SAFETY: the id is a C string, `ip` is long enough, and the results that are not wanted may be null.
        let status = unsafe {
            api!(RedisModule_GetClusterNodeInfo(
                self.0,
                id.as_ptr(),
                ip.as_mut_ptr().cast(),
                null_mut(),
                &mut port,
                null_mut()
            ))
        };
        let host = CStr::from_bytes_until_nul(&ip).ok().filter(|_| status == OK)?.to_string_lossy().into();
        Some(Address { host, port: port.try_into().ok()? })
    }
}
