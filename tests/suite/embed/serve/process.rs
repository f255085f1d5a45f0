//! A `warpline serve` process on loopback, and a client of it. The benchmarks use this file too.

use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::NamedTempFile;
use ureq::http::{HeaderMap, Request};

pub struct Server {
    pub child: Child,
    pub address: SocketAddr,
    log: NamedTempFile,
    agent: ureq::Agent,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

/// Panics if `find` gives nothing for two minutes.
#[track_caller]
pub fn eventually<T>(mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Server {
    /// `command` holds `serve` and its flags. This returns once the server is ready.
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = log.reopen().unwrap();
        command.args(["--hostname", "127.0.0.1", "--port", "0", "--json-output"]).stdin(Stdio::null());
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let settings = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let settings = settings.max_idle_connections(256).max_idle_connections_per_host(256);
        let agent = settings.timeout_global(Some(Duration::from_secs(120))).build().into();
        let mut server = Self { child, address: ([127, 0, 0, 1], 0).into(), log, agent };
        server.address = eventually(|| {
            assert!(server.child.try_wait().unwrap().is_none(), "{}", server.log());
            server.events().iter().find_map(|event| event["address"].as_str()?.parse().ok())
        });
        server
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// A driver can print other lines, and parts of lines.
    pub fn events(&self) -> Vec<Value> {
        self.log().lines().filter_map(|line| serde_json::from_str(&line[line.find('{')?..]).ok()).collect()
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (head, mut body) = match method {
            "POST" => self.agent.run(request.body(body).unwrap()),
            _ => self.agent.run(request.body(()).unwrap()),
        }
        .unwrap()
        .into_parts();
        let text = body.with_config().limit(u64::MAX).read_to_string().unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.send("POST", path, &[("content-type", "application/json")], &body.to_string())
    }

    /// Zero if it is not listed.
    pub fn metric(&self, name: &str) -> f64 {
        let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
        self.get("/metrics").text.lines().find_map(value).unwrap_or(0.0)
    }
}

impl Reply {
    /// The body of a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, words: &str) {
        let is_json = serde_json::from_str::<Value>(&self.text).is_ok();
        assert!(self.status == status && self.text.contains(words) && is_json, "{self:?}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Also gives the most bytes that the process was seen to have resident, which is 0 where there is no `/proc`.
pub fn wait_with_peak(child: &mut Child) -> (ExitStatus, u64) {
    let mut peak = 0;
    loop {
        let about = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let sizes = about.lines().filter(|line| line.starts_with("VmHWM:") || line.starts_with("VmRSS:"));
        peak = sizes.filter_map(|line| line.split_whitespace().nth(1)?.parse().ok()).fold(peak, u64::max);
        match child.try_wait().unwrap() {
            Some(status) => return (status, peak << 10),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}
