//! Where Redis is, and how to log in to it.

use super::driver::Address;

/// How to find the primaries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Discovery {
    /// Asks the seeds whether they are a Cluster. A single seed that is not one is the server.
    #[default]
    Automatic,
    /// The first seed is the server.
    Direct,
    /// The first seed is a proxy, and is the only address, whatever it says of the servers behind it.
    Proxy,
    /// The seeds are nodes of a Cluster.
    Cluster,
    /// The seeds are Sentinels, which know the primary by this name.
    Sentinel(String),
}

impl Discovery {
    pub(super) fn primary_name(&self) -> &str {
        if let Self::Sentinel(name) = self { name } else { "" }
    }
}

/// A user and a password. With neither, no `AUTH` is sent.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    /// `None` is the default user.
    pub username: Option<String>,
    /// `None` is an empty one.
    pub password: Option<String>,
}

impl Login {
    /// A user without a password still has to log in, or it would act as the default user.
    pub(super) fn command(&self) -> Option<Vec<&str>> {
        let password = self.password.as_deref().or(self.username.as_ref().map(|_| ""))?;
        Some(["AUTH"].into_iter().chain(self.username.as_deref()).chain([password]).collect())
    }
}

/// The servers of one client.
#[derive(Clone, Default)]
pub struct Servers {
    /// The server, some nodes of a Cluster, or some Sentinels. Never empty.
    pub seeds: Vec<Address>,
    /// What the seeds are.
    pub discovery: Discovery,
    /// The database to select.
    pub database: u32,
    /// The login for the data servers. `None` is one that rotates, and comes through
    /// [`set_login`](super::Router::set_login).
    pub login: Option<Login>,
    /// The login for the Sentinels.
    pub sentinel_login: Login,
    /// The user's word that a Garnet server runs its scripts atomically, which it does not say itself.
    pub has_lua_transaction_mode: bool,
    /// The same as [`ClientOptions::allow_eviction`](crate::ClientOptions::allow_eviction), from the URL.
    pub allows_eviction: bool,
}
