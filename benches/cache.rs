//! Load-tests the release binary's cache over loopback, with concurrent misses and with ten times
//! more data than fits in its memory.
//!
//! `cargo build --profile dist && cargo bench -p benches --bench cache`

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

const MEMORY: usize = 256 << 20;
const CROWD: usize = 1000;
const CLIENTS: usize = 16;
static ZEROS: [u8; 4 << 20] = [0; 4 << 20];

fn main() -> Result<()> {
    let fetches = Arc::new(AtomicUsize::new(0));
    let origin = start_origin(fetches.clone())?;

    let node = Node::start(origin)?;
    let ready = Barrier::new(CROWD);
    together(CROWD, |_| {
        let connection = node.connect();
        ready.wait();
        get(&mut connection?, 1 << 20, "slow")
    })?;
    let made = fetches.load(Ordering::Relaxed);
    println!("{CROWD} concurrent misses of a 1 MiB object made {made} fetch(es)");
    ensure!(made == 1, "the misses did not collapse");

    println!(
        "\nTen times cache.memory ({} MiB) passes through, from {CLIENTS} clients:",
        MEMORY >> 20
    );
    println!("{:<18} {:>14} {:>8}", "objects", "peak RSS, MiB", "ratio");
    let mut worst = 0.0_f64;
    for (name, sizes) in [
        ("16 KiB", &[16 << 10][..]),
        ("1 MiB", &[1 << 20]),
        ("1 KiB to 4 MiB", &[1 << 10, 9000, 70_000, 300_000, 4 << 20]),
    ] {
        let node = Node::start(origin)?;
        together(CLIENTS, |client| {
            let (mut connection, mut moved) = (node.connect()?, 0);
            for size in sizes.iter().cycle() {
                get(&mut connection, *size, &format!("{client}-{moved}"))?;
                moved += size;
                if moved >= 10 * MEMORY / CLIENTS {
                    break;
                }
            }
            Ok(())
        })?;
        let peak = node.peak_memory()?;
        let ratio = peak as f64 / MEMORY as f64;
        println!("{name:<18} {:>14} {ratio:>8.2}", peak >> 20);
        worst = worst.max(ratio);
    }
    ensure!(
        worst <= 1.2,
        "the whole process took over 1.2 times cache.memory"
    );
    Ok(())
}

fn together(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count)
            .map(|index| scope.spawn(move || work(index)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().ok().context("a client panicked")?)
    })
}

/// Reads an HTTP head and returns its first line, which is empty if the connection has closed.
fn read_head(connection: &mut BufReader<TcpStream>) -> io::Result<String> {
    let mut head = String::new();
    while connection.read_line(&mut head)? > 2 {}
    Ok(head.lines().next().unwrap_or_default().to_owned())
}

fn get(connection: &mut BufReader<TcpStream>, size: usize, name: &str) -> Result<()> {
    connection
        .get_mut()
        .write_all(format!("GET /{size}/{name} HTTP/1.1\r\nHost: bench\r\n\r\n").as_bytes())?;
    let status = read_head(connection)?;
    ensure!(status.contains(" 200 "), "the node answered {status:?}");
    let read = io::copy(&mut connection.take(size as u64), &mut io::sink())?;
    ensure!(read == size as u64, "a body was cut short");
    Ok(())
}

/// Serves `/SIZE/NAME`. The name `slow` takes a second, so that all concurrent requests miss.
fn start_origin(fetches: Arc<AtomicUsize>) -> Result<u16> {
    let socket = TcpListener::bind("127.0.0.1:0")?;
    let port = socket.local_addr()?.port();
    let serve = move |stream: TcpStream| -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let mut connection = BufReader::new(stream);
        loop {
            let request = read_head(&mut connection).ok()?;
            let size: usize = request.split('/').nth(1)?.parse().ok()?;
            fetches.fetch_add(1, Ordering::Relaxed);
            if request.contains("/slow ") {
                thread::sleep(Duration::from_secs(1));
            }
            let head = format!(
                "HTTP/1.1 200 OK\r\nCache-Control: max-age=3600\r\nContent-Length: {size}\r\n\r\n"
            );
            connection.get_mut().write_all(head.as_bytes()).ok()?;
            connection.get_mut().write_all(ZEROS.get(..size)?).ok()?;
        }
    };
    thread::spawn(move || {
        for stream in socket.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    Ok(port)
}

struct Node {
    process: Child,
    address: String,
    _folder: tempfile::TempDir,
}

impl Node {
    /// The binary is `MENSHEN`, or the `dist` build.
    fn start(origin: u16) -> Result<Self> {
        let built = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/dist/menshen");
        let binary = env::var_os("MENSHEN").map_or_else(built, PathBuf::from);
        let folder = tempfile::tempdir()?;
        let config = format!(
            r#"workers = 2
               admin.address = "127.0.0.1:0"
               cache.memory = {MEMORY}
               listener = [{{ address = "127.0.0.1:0", tls = false }}]
               [[site]]
               hosts = ["*"]
               route = [{{ path = "/", origins = ["http://127.0.0.1:{origin}"], cache = true }}]"#
        );
        fs::write(folder.path().join("bench.toml"), config)?;
        let mut command = Command::new(&binary);
        command
            .args(["serve", "--json", "--config", "bench.toml"])
            .current_dir(&folder)
            .stdout(Stdio::piped());
        let mut process = command
            .spawn()
            .with_context(|| format!("cannot run {}", binary.display()))?;
        let mut banner = String::new();
        BufReader::new(process.stdout.take().context("no output")?).read_line(&mut banner)?;
        let banner: serde_json::Value = serde_json::from_str(&banner)?;
        let address = banner["listeners"][0]["address"]
            .as_str()
            .context("no address")?
            .to_owned();
        Ok(Self {
            process,
            address,
            _folder: folder,
        })
    }

    fn connect(&self) -> Result<BufReader<TcpStream>> {
        Ok(BufReader::with_capacity(
            64 << 10,
            TcpStream::connect(&self.address)?,
        ))
    }

    fn peak_memory(&self) -> Result<usize> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .context("no VmHWM")?;
        Ok(line.trim().trim_end_matches(" kB").parse::<usize>()? << 10)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
