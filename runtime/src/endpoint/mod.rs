//! What a URL says about where Redis is. Errors never repeat the URL, which may hold a password.
//!
//! Besides watchlock's own spellings, those of redis-py, Celery and ioredis are read.

mod parameters;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;

use std::net::SocketAddr;

use url::{Host, Url};
use watchlock_core::Error;
use watchlock_core::router::{Address, Login};

use parameters::Parameters;
use syntax::invalid;
#[cfg(feature = "tls")]
pub(crate) use tls::Pem;
pub(crate) use tls::Tls;

const DEFAULT_PORT: u16 = 6379;
const DEFAULT_SENTINEL_PORT: u16 = 26379;

/// Which of a host's addresses may be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum IpFamily {
    #[default]
    Any,
    V4,
    V6,
}

impl IpFamily {
    pub fn allows(self, address: &SocketAddr) -> bool {
        match self {
            Self::Any => true,
            Self::V4 => address.is_ipv4(),
            Self::V6 => address.is_ipv6(),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Endpoint {
    /// The server, some nodes of a Cluster, or the Sentinels. Only `memory://` has none.
    pub seeds: Vec<Address>,
    /// The first seed is a Unix socket, with its path for a host.
    pub is_socket: bool,
    pub login: Login,
    pub database: u32,
    pub tls: Option<Tls>,
    /// Set for Sentinel.
    pub master_name: Option<String>,
    pub sentinel_login: Login,
    /// Only the one seed is ever dialled, whatever it says of a Cluster: it is a proxy.
    pub is_direct: bool,
    pub has_lua_transaction_mode: bool,
    /// Whether `once` may begin new keys on a server that is evicting.
    pub allows_eviction: bool,
    pub family: IpFamily,
    /// ioredis's `keyPrefix`.
    pub prefix: Option<String>,
    /// The name of a `memory://` server, which has none of the above.
    #[cfg(feature = "memory")]
    pub memory: Option<String>,
}

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self, Error> {
        // Any text names a server, such as the name of a test, so this is not read as a URL.
        if let Some((scheme, name)) = text.split_once("://")
            && scheme.trim_start().eq_ignore_ascii_case("memory")
        {
            return Self::memory(name);
        }
        let urls = syntax::split(text)?;
        let url = &urls[0];
        let parameters = Parameters::read(&urls)?;
        let mut endpoint = Self {
            login: login(&urls, &parameters)?,
            database: database(&urls, &parameters)?,
            master_name: parameters.get("master_name").map(Into::into),
            sentinel_login: Login {
                username: parameters.get("sentinel_username").map(Into::into),
                password: parameters.get("sentinel_password").map(Into::into),
            },
            is_socket: syntax::is_socket(url) || parameters.get("path").is_some(),
            is_direct: parameters.flag("direct")?.unwrap_or(false),
            has_lua_transaction_mode: parameters.flag("lua_transaction_mode")?.unwrap_or(false),
            allows_eviction: parameters.flag("allow_eviction")?.unwrap_or(false),
            family: match parameters.get("family") {
                None | Some("0") => IpFamily::Any,
                Some("4" | "IPv4") => IpFamily::V4,
                Some("6" | "IPv6") => IpFamily::V6,
                Some(_) => return Err(invalid("parameter family must be 0, 4 or 6")),
            },
            prefix: parameters.get("keyPrefix").map(Into::into),
            ..Self::default()
        };
        if url.scheme() == "sentinel" && endpoint.master_name.is_none() {
            return Err(invalid("names Sentinels but no primary; end it with ?master_name=NAME"));
        }
        let port = if endpoint.master_name.is_some() { DEFAULT_SENTINEL_PORT } else { DEFAULT_PORT };
        endpoint.seeds = seeds(&urls, &parameters, port)?;
        endpoint.tls = Tls::read(url, &parameters, &endpoint.seeds, endpoint.is_socket)?;
        if endpoint.is_direct && (endpoint.seeds.len() > 1 || endpoint.master_name.is_some()) {
            return Err(invalid(
                "parameter direct means one address only, so it rules out addr and master_name",
            ));
        }
        Ok(endpoint)
    }

    pub fn is_memory(&self) -> bool {
        self.seeds.is_empty()
    }

    /// The client's key prefix, given its `prefix` option.
    pub fn prefix_with(&self, option: String) -> Result<String, Error> {
        match &self.prefix {
            None => Ok(option),
            Some(prefix) if option.is_empty() || option == *prefix => Ok(prefix.clone()),
            Some(_) => Err(invalid("parameter keyPrefix and the option prefix contradict each other")),
        }
    }

    #[cfg(feature = "memory")]
    fn memory(name: &str) -> Result<Self, Error> {
        Ok(Self { memory: Some(name.into()), ..Self::default() })
    }

    #[cfg(not(feature = "memory"))]
    fn memory(_: &str) -> Result<Self, Error> {
        Err(invalid("memory:// needs the cargo feature \"memory\" of the watchlock crate"))
    }
}

/// As in redis-py and ioredis, what stands before the "@" wins over a parameter.
fn login(urls: &[Url], parameters: &Parameters) -> Result<Login, Error> {
    let part = |name, pick: fn(&Url) -> Option<&str>| {
        let mut given = urls.iter().filter_map(pick).filter(|part| !part.is_empty());
        match given.next() {
            Some(first) if given.any(|other| other != first) => {
                Err(invalid(format!("gives more than one {name}")))
            }
            Some(first) => syntax::decode(first).map(Some),
            None => Ok(parameters.get(name).map(Into::into)),
        }
    };
    Ok(Login {
        username: part("username", |url| Some(url.username()))?,
        password: part("password", Url::password)?,
    })
}

/// Where the path and a parameter disagree, redis-py and ioredis choose differently. A guess could give two holders.
fn database(urls: &[Url], parameters: &Parameters) -> Result<u32, Error> {
    let paths = urls.iter().filter(|url| !syntax::is_socket(url)).map(|url| url.path());
    let mut database = None;
    for text in
        paths.chain(parameters.get("db")).map(|text| text.trim_matches('/')).filter(|text| !text.is_empty())
    {
        let not_a_number = |_| invalid(format!("database ({}) must be a number", parameters.shown(text)));
        let number = text.parse().map_err(not_a_number)?;
        if database.replace(number).is_some_and(|earlier| earlier != number) {
            return Err(invalid("gives more than one database"));
        }
    }
    Ok(database.unwrap_or(0))
}

fn seeds(urls: &[Url], parameters: &Parameters, default_port: u16) -> Result<Vec<Address>, Error> {
    let port = parameters.get("port").map_or(Ok(default_port), str::parse);
    let port = port.map_err(|_| invalid("parameter port must be a number up to 65535"))?;
    let mut seeds = Vec::new();
    for url in urls {
        seeds.push(if syntax::is_socket(url) {
            if url.host_str().is_some_and(|host| host != "localhost") || url.path().len() < 2 {
                return Err(invalid("must give the socket's absolute path, as in unix:///run/redis.sock"));
            }
            // Errors show the path, so a parameter that has strayed into it must not get that far.
            if url.path().contains('&') && url.path().contains('=') {
                return Err(invalid("has \"&\" in the socket's path; begin the parameters with \"?\""));
            }
            Address { host: syntax::decode(url.path())?, port: 0 }
        } else if let Some(path) = parameters.get("path") {
            Address { host: path.into(), port: 0 }
        } else if url.has_host() {
            let several = || invalid("must name one host; give further ones as ?addr=host:port");
            tcp_address(url, port).ok_or_else(several)?
        } else {
            Address { host: parameters.get("host").unwrap_or("localhost").into(), port }
        });
    }
    for seed in parameters.addresses() {
        let url = Url::parse(&format!("redis://{seed}")).ok();
        let address = url.and_then(|url| tcp_address(&url, default_port));
        seeds.push(address.ok_or_else(|| invalid("parameter addr must be host:port"))?);
    }
    Ok(seeds)
}

fn tcp_address(url: &Url, default_port: u16) -> Option<Address> {
    let host = match url.host()? {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    (!host.is_empty() && !host.contains([',', ';']))
        .then(|| Address { host, port: url.port().unwrap_or(default_port) })
}
