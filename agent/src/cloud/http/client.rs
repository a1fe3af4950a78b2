//! One attempt at one request, behind a blocking face. Nothing is built before the first one.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

pub use reqwest::Method;
use tokio::runtime::Runtime;
use url::Url;

use super::error::{Fault, TransportError};
use super::proxy::{self, Route};
use super::resolver::Resolver;
use super::trust::{self, Trust};
use crate::spec::{mask, text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// S3 closes a connection that has been idle for 20 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Far above the largest template, so that only a server gone wrong meets it.
const MAX_REPLY: usize = 16 << 20;
/// Enough of a refusal to explain it.
const LONGEST_EXPLANATION: usize = 64 << 10;

/// What can be reached.
pub enum Network {
    Open,
    /// Any other address is not coming up, for this reason.
    LoopbackOnly(&'static str),
    /// Every request fails with this reason.
    Closed(String),
    /// A request goes to the URL that this gives for it, if it gives one.
    Diverted(Box<Detour>),
}

type Detour = dyn Fn(&Url) -> Option<Url> + Send + Sync;

#[derive(Clone)]
pub struct Client(Arc<Connections>);

struct Connections {
    network: Network,
    runtime: OnceLock<Runtime>,
    pools: Mutex<BTreeMap<Route, reqwest::Client>>,
    resolver: Resolver,
    trust: Arc<Trust>,
}

impl Drop for Connections {
    fn drop(&mut self) {
        // Dropping it would wait for a look-up at a dead name server.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub struct Request {
    pub method: Method,
    pub url: Url,
    /// Names are in lower case.
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Whether the reply is noted in the wire log.
    pub logged: bool,
    route: Route,
    timeout: Duration,
}

impl Request {
    /// `timeout` limits the whole reply, unless its body is read in pieces.
    pub fn new(method: Method, url: Url, route: Route, timeout: Duration) -> Self {
        Self { method, url, headers: Vec::new(), body: Vec::new(), logged: true, route, timeout }
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

impl Client {
    pub fn new(network: Network) -> Self {
        let (runtime, pools, resolver, trust) = Default::default();
        Self(Arc::new(Connections { network, runtime, pools, resolver, trust }))
    }

    /// Trusts the certificates of one more file.
    pub fn trust_also(&self, bundle: &Path) {
        self.0.trust.add(bundle);
    }

    /// Makes later requests connect anew, for when a name may have come to mean another address.
    pub fn forget_connections(&self) {
        self.0.resolver.forget();
        self.close_idle_connections();
    }

    /// Those in use are closed when their reply has ended.
    pub fn close_idle_connections(&self) {
        self.0.pools.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    pub fn send(&self, request: Request) -> Result<Response, TransportError> {
        if let Network::Closed(why) = &self.0.network {
            return Err(TransportError::permanent(why));
        }
        let Request { method, url, headers, body, logged, route, timeout } = request;
        let peer = route.describe(&url);
        let runtime = self.runtime()?;
        let detour =
            if let Network::Diverted(detour) = &self.0.network { detour(&url) } else { None };
        let is_diverted = detour.is_some();
        let pool = self.pool(if is_diverted { &Route::Direct } else { &route })?;
        let mut builder = pool.request(method.clone(), detour.unwrap_or_else(|| url.clone()));
        for (name, value) in headers {
            builder = builder.header(name, value);
        }
        if method != Method::GET {
            builder = builder.header("content-length", body.len()).body(body);
        }
        let began = Instant::now();
        let inner = runtime
            .block_on(async { tokio::time::timeout(timeout, builder.send()).await })
            .map_err(|_| TransportError::silence(&peer, timeout))?
            .map_err(|error| {
                self.unless_offline(TransportError::from_client(&peer, error), &url)
            })?;
        if logged {
            log_head(&url, &inner);
        }
        Ok(Response {
            is_diverted,
            status: inner.status().as_u16(),
            headers: inner.headers().clone(),
            body: Body::Open(Box::new(inner)),
            began,
            timeout,
            peer,
            client: self.clone(),
        })
    }

    fn unless_offline(&self, error: TransportError, url: &Url) -> TransportError {
        match self.0.network {
            Network::LoopbackOnly(why)
                if error.fault == Fault::Unreachable && !proxy::is_loopback(url) =>
            {
                TransportError::permanent(format!("{error} ({why})"))
            }
            _ => error,
        }
    }

    fn runtime(&self) -> Result<&Runtime, TransportError> {
        if let Some(runtime) = self.0.runtime.get() {
            return Ok(runtime);
        }
        let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
        let built = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .max_blocking_threads(8)
            .thread_name("net")
            // A program that waits for signals must be able to block them after its first request.
            .on_thread_start(|| {
                #[cfg(target_os = "linux")]
                let _ = nix::sys::signal::SigSet::all().thread_block();
            })
            .enable_all()
            .build()
            .map_err(TransportError::setup)?;
        Ok(self.0.runtime.get_or_init(|| built))
    }

    fn pool(&self, route: &Route) -> Result<reqwest::Client, TransportError> {
        let mut pools = self.0.pools.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = pools.get(route) {
            return Ok(client.clone());
        }
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(
                trust::client_config(Arc::clone(&self.0.trust)).map_err(TransportError::setup)?,
            )
            .user_agent(concat!("cfn-agent/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_title_case_headers()
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .dns_resolver(self.0.resolver.clone())
            .no_proxy();
        if let Some(proxy) =
            route.proxy().map_err(|error| TransportError::setup(format!("{error:#}")))?
        {
            builder = builder.proxy(reqwest::Proxy::all(proxy).map_err(TransportError::setup)?);
        }
        let client = builder.build().map_err(TransportError::setup)?;
        pools.insert(route.clone(), client.clone());
        Ok(client)
    }
}

pub struct Response {
    /// Whether it came from the server of [`Network::Diverted`].
    pub is_diverted: bool,
    status: u16,
    headers: reqwest::header::HeaderMap,
    body: Body,
    began: Instant,
    timeout: Duration,
    peer: String,
    client: Client,
}

enum Body {
    Open(Box<reqwest::Response>),
    Broken(TransportError),
    Ended,
}

impl Response {
    pub fn status(&self) -> u16 {
        self.status
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    pub fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
    }

    /// The next bytes of the body, and `None` at its end. They are not copied, and the caller writes
    /// them on its own thread, so that a slow disk holds up no other request.
    pub fn next_piece(
        &mut self,
        silence: Duration,
    ) -> Result<Option<impl Deref<Target = [u8]> + use<>>, TransportError> {
        while let Body::Open(inner) = &mut self.body {
            let next = async { tokio::time::timeout(silence, inner.chunk()).await };
            self.body = match self.client.runtime()?.block_on(next) {
                Ok(Ok(Some(piece))) if piece.is_empty() => continue,
                Ok(Ok(Some(piece))) => return Ok(Some(piece)),
                Ok(Ok(None)) => Body::Ended,
                Ok(Err(error)) => Body::Broken(TransportError::from_client(&self.peer, error)),
                Err(_) => Body::Broken(TransportError::silence(&self.peer, silence)),
            };
        }
        match &self.body {
            Body::Broken(error) => Err(error.clone()),
            _ => Ok(None),
        }
    }

    /// The whole body of a reply that is expected to be small.
    pub fn text(&mut self) -> Result<String, TransportError> {
        let mut body = Vec::new();
        self.read_up_to(MAX_REPLY, &mut body)?;
        if body.len() > MAX_REPLY {
            let text = format!("the reply from {} is over {} MiB", self.peer, MAX_REPLY >> 20);
            return Err(TransportError::permanent(text));
        }
        Ok(text::decode(&body).text)
    }

    /// The start of a refusal's body, as far as it can be read.
    pub fn explanation(&mut self) -> String {
        let mut body = Vec::new();
        let _ = self.read_up_to(LONGEST_EXPLANATION, &mut body);
        text::decode(&body).text
    }

    /// Stops at the end, or once `body` is longer than `size`. The request's timeout covers all of
    /// it, so that a reply that drips cannot hold its caller.
    fn read_up_to(&mut self, size: usize, body: &mut Vec<u8>) -> Result<(), TransportError> {
        while body.len() <= size {
            let left = self.timeout.saturating_sub(self.began.elapsed());
            match self.next_piece(left) {
                Ok(None) => break,
                Ok(Some(piece)) if !left.is_zero() => body.extend_from_slice(&piece),
                Err(error) if error.fault != Fault::Silent => return Err(error),
                _ => return Err(TransportError::unfinished(&self.peer, self.timeout)),
            }
        }
        Ok(())
    }
}

fn log_head(url: &Url, response: &reqwest::Response) {
    // The wire log can be read by everyone, so it shows only what is known to be harmless.
    const SHOWN: [&str; 13] = [
        "accept-ranges",
        "content-encoding",
        "content-length",
        "content-range",
        "content-type",
        "date",
        "etag",
        "last-modified",
        "server",
        "x-amz-bucket-region",
        "x-amz-id-2",
        "x-amz-request-id",
        "x-amzn-requestid",
    ];
    let headers = response.headers().iter().map(|(name, value)| {
        let shown = value.to_str().ok().filter(|_| SHOWN.contains(&name.as_str()));
        format!("'{name}': '{}'", shown.unwrap_or("..."))
    });
    log::debug!(
        target: "wire",
        "Response: {} {} [headers: {{{}}}]",
        response.status().as_u16(),
        mask::url(url.as_str()),
        headers.collect::<Vec<_>>().join(", ")
    );
}
