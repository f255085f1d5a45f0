//! The three requests that a download makes of the hub. Each is one attempt.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Body, RequestBuilder};

use super::environment;
use super::retry::Failure;
use crate::error::Result;

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub struct Client {
    agent: ureq::Agent,
    endpoint: String,
    token: Option<String>,
    id: String,
}

/// A revision's commit, and the names of its files.
pub struct Listing {
    pub commit: String,
    pub names: BTreeSet<String>,
}

/// What the hub says of a file before it is fetched. A mirror may leave either out.
pub struct Metadata {
    pub size: Option<u64>,
    /// A SHA-256 or a SHA-1, in hexadecimal.
    pub hash: Option<String>,
}

/// A file's bytes from `start` on.
pub struct Part<R> {
    pub start: u64,
    /// The size of the whole file.
    pub size: Option<u64>,
    pub body: R,
}

impl Client {
    pub fn new(id: &str) -> Result<Self> {
        let endpoint = environment::endpoint();
        let config = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .proxy(environment::proxy(&endpoint)?)
            .user_agent(concat!("warpline/", env!("CARGO_PKG_VERSION")))
            // Sizes, hashes and ranges all refer to the plain bytes.
            .accept_encoding("identity")
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .http_status_as_error(false);
        Ok(Self { agent: config.build().into(), endpoint, token: environment::token(), id: id.into() })
    }

    /// `deadline` bounds the whole request.
    pub fn list(&self, revision: &str, deadline: Option<Duration>) -> Result<Listing, Failure> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let url = format!("{}/api/models/{}/revision/{}", self.endpoint, self.id, revision.replace('/', "%2F"));
        let request = self.prepare(self.agent.get(url), environment::metadata_timeout());
        let mut response = successful(request.config().timeout_global(deadline).build().call()?)?;
        let info: Info = serde_json::from_slice(&response.body_mut().read_to_vec()?)
            .map_err(|error| Failure::Body(format!("the hub's answer is not a listing: {error}")))?;
        Ok(Listing { commit: info.sha, names: info.siblings.into_iter().map(|file| file.rfilename).collect() })
    }

    pub fn metadata(&self, commit: &str, name: &str) -> Result<Metadata, Failure> {
        let head = || self.prepare(self.agent.head(self.file_url(commit, name)), environment::metadata_timeout());
        // The hub describes a file in the headers of its redirect to the file's storage.
        let first = head().config().max_redirects(0).build().call()?;
        let (size, hash) = (number(&first, "x-linked-size"), hash_in(&first, "x-linked-etag"));
        let is_redirect = first.status().is_redirection();
        if is_redirect && size.is_some() {
            return Ok(Metadata { size, hash });
        }
        let last = if is_redirect { head().call()? } else { first };
        if !last.status().is_success() {
            // Some mirrors serve GET alone. If the refusal is meant, GET meets it too.
            let failure = Failure::of_response(&last);
            return if failure.may_pass() { Err(failure) } else { Ok(Metadata { size, hash }) };
        }
        // Another server's ETag may look like a hash and be none.
        let is_from_hub = !is_redirect || last.headers().contains_key("x-repo-commit");
        Ok(Metadata {
            size: size.or_else(|| number(&last, "content-length").filter(|&size| size > 0)),
            hash: hash.or_else(|| hash_in(&last, "etag").filter(|_| is_from_hub)),
        })
    }

    /// Asks for the bytes from `offset` on. A server that serves no ranges starts at zero.
    pub fn open(&self, commit: &str, name: &str, offset: u64) -> Result<Part<impl Read + use<>>, Failure> {
        let mut request = self.prepare(self.agent.get(self.file_url(commit, name)), environment::download_timeout());
        if offset > 0 {
            request = request.header("Range", format!("bytes={offset}-"));
        }
        let response = request.call()?;
        if offset > 0 && response.status() == 416 {
            return self.open(commit, name, 0);
        }
        let response = successful(response)?;
        let (start, size) = match response.status().as_u16() {
            206 => header(&response, "content-range")
                .and_then(start_and_size)
                .filter(|&(start, _)| start <= offset)
                .ok_or_else(|| Failure::Body("the hub sent another range than was asked for".into()))?,
            _ => (0, response.body().content_length()),
        };
        Ok(Part { start, size, body: response.into_body().into_reader() })
    }

    fn file_url(&self, commit: &str, name: &str) -> String {
        format!("{}/{}/resolve/{commit}/{}", self.endpoint, self.id, utf8_percent_encode(name, ESCAPED_IN_PATH))
    }

    /// `silence` bounds each wait and not their sum, so a slow line can take as long as it needs.
    fn prepare(&self, mut request: RequestBuilder<WithoutBody>, silence: Duration) -> RequestBuilder<WithoutBody> {
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let limit = Some(silence);
        request
            .config()
            .timeout_resolve(limit)
            .timeout_connect(limit)
            .timeout_per_write(limit)
            .timeout_per_read(limit)
            .build()
    }
}

fn successful(response: Response<Body>) -> Result<Response<Body>, Failure> {
    if response.status().is_success() { Ok(response) } else { Err(Failure::of_response(&response)) }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn number(response: &Response<Body>, name: &str) -> Option<u64> {
    header(response, name)?.parse().ok()
}

fn hash_in(response: &Response<Body>, name: &str) -> Option<String> {
    let tag = header(response, name)?.trim_start_matches("W/").trim_matches('"');
    (matches!(tag.len(), 40 | 64) && tag.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| tag.to_lowercase())
}

/// Reads `bytes 100-199/200`, whose last number may be `*`.
fn start_and_size(range: &str) -> Option<(u64, Option<u64>)> {
    let (span, size) = range.strip_prefix("bytes ")?.split_once('/')?;
    Some((span.split_once('-')?.0.parse().ok()?, size.parse().ok()))
}
