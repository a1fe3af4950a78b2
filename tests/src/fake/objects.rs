//! Files to download: path-style S3, and a plain web server.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use cfn_agent::for_tests::fake_aws::http::Response;
use cfn_agent::for_tests::fake_aws::query::{self, Refusal};
use md5::{Digest, Md5};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::{Exchange, hang_up, signature};

const CHUNK: u64 = 1 << 18;

pub fn s3(exchange: &mut Exchange) -> io::Result<()> {
    let (folder, request) = (exchange.folder, exchange.request);
    let name = signature::decoded_path(request);
    let region = folder.world()?.region;
    let caller = match request.header("authorization") {
        Some(header) if header.split('/').nth(2) != Some(&region) => Err(Refusal::new(
            400,
            "AuthorizationHeaderMalformed",
            format!("The region is wrong; expecting '{region}'"),
        )),
        Some(_) => signature::check_v4(request, "s3", &region, folder.now()),
        None if name.starts_with("/public/") && request.method != "PUT" => Ok("anonymous"),
        None => Err(Refusal::new(403, "AccessDenied", "Access Denied")),
    };
    let (who, range) =
        (caller.as_ref().map_or("refused", |who| who), request.header("range").unwrap_or_default());
    let fault = exchange.arrive("s3", &format!("{who} {} {name} {range}", request.method))?;
    let has_checksum = || {
        request.header("content-md5") == Some(&BASE64_STANDARD.encode(Md5::digest(&request.body)))
    };
    let refusal = match (fault.or(caller.err()), below(&folder.path("s3"), &name)) {
        (Some(refusal), _) => refusal,
        // As in a bucket with Object Lock.
        (None, _) if request.method == "PUT" && !has_checksum() => {
            Refusal::new(400, "InvalidRequest", "Content-MD5 is missing or wrong")
        }
        (None, Some(path)) if request.method == "PUT" => {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, &request.body)?;
            return exchange.reply(Response::new(200, ""));
        }
        (None, Some(path)) if path.is_file() => {
            let mut response = Response::new(200, "").with("Server", "AmazonS3");
            if let Some(encryption) = folder.optional("encryption", "") {
                response = response.with("x-amz-server-side-encryption", encryption);
            }
            return send_file(exchange, &path, response);
        }
        (None, _) => Refusal::new(404, "NoSuchKey", "The specified key does not exist."),
    };
    let error = json!({"Error": {"Code": refusal.code, "Message": refusal.message}});
    exchange.reply(query::xml_response(refusal.status, &error).with("x-amz-bucket-region", region))
}

pub fn web(exchange: &mut Exchange) -> io::Result<()> {
    let request = exchange.request;
    let name = percent_decode_str(&request.path).decode_utf8_lossy();
    let authorization = request.header("authorization");
    let who = if authorization.is_some() { "authorized" } else { "anonymous" };
    let password = format!("Basic {}", BASE64_STANDARD.encode("reader:open sesame"));
    let fault = exchange
        .arrive("web", &format!("{who} {name} {}", request.header("range").unwrap_or_default()))?;
    let response = match (fault, below(&exchange.folder.path("web"), &name)) {
        (Some(refusal), _) => Response::new(refusal.status, refusal.message),
        _ if name == "/redirect" => Response::new(302, "").with("Location", &request.query),
        _ if name.starts_with("/private/") && authorization != Some(&password) => {
            Response::new(401, "Unauthorized")
        }
        (None, Some(path)) if path.is_file() => {
            return send_file(exchange, &path, Response::new(200, ""));
        }
        (None, _) => Response::new(404, "Not Found"),
    };
    exchange.reply(response)
}

fn below(folder: &Path, name: &str) -> Option<PathBuf> {
    name.split('/').all(|part| part != "..").then(|| folder.join(name.trim_start_matches('/')))
}

fn send_file(exchange: &mut Exchange, path: &Path, response: Response) -> io::Result<()> {
    let request = exchange.request;
    let file = File::open(path)?;
    let (size, etag) = (file.metadata()?.len(), exchange.folder.etag(&file)?);
    let mut response = response.with("ETag", &etag).with("Accept-Ranges", "bytes");
    let differs = |header| request.header(header).is_some_and(|theirs| theirs != etag);
    let asked = request
        .header("range")
        .filter(|_| !differs("if-range"))
        .and_then(|header| parse_range(header, size));
    let (status, range) = match asked {
        _ if differs("if-match") => (412, 0..0),
        _ if request.header("if-none-match") == Some(&etag) => (304, 0..0),
        Some(range) if range.is_empty() => (416, 0..0),
        Some(range) => (206, range),
        None => (200, 0..size),
    };
    response.status = status;
    match status {
        206 => {
            response = response
                .with("Content-Range", format!("bytes {}-{}/{size}", range.start, range.end - 1))
        }
        416 => response = response.with("Content-Range", format!("bytes */{size}")),
        _ => {}
    }
    exchange.send_head(&exchange.dated(response), range.end - range.start)?;
    if request.method == "HEAD" { Ok(()) } else { send_body(exchange, &file, range) }
}

fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => size.saturating_sub(count.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1)),
    })
}

fn send_body(exchange: &mut Exchange, file: &File, range: Range<u64>) -> io::Result<()> {
    let broken = exchange.fault_is("cut-body") || exchange.fault_is("stall-body");
    let end = if broken { range.start.midpoint(range.end) } else { range.end };
    let (rate, began) = (exchange.folder.number("mb-per-second"), Instant::now());
    let mut buffer = Vec::new();
    for offset in (range.start..end).step_by(CHUNK as usize) {
        let length = CHUNK.min(end - offset);
        buffer.resize(length as usize, 0);
        file.read_exact_at(&mut buffer, offset)?;
        buffer[0] ^= u8::from(exchange.fault_is("corrupt"));
        // A megabyte a second is a byte a microsecond.
        let due =
            Duration::from_micros((offset + length - range.start).checked_div(rate).unwrap_or(0));
        thread::sleep(due.saturating_sub(began.elapsed()));
        exchange.send(&buffer, "drip")?;
    }
    match broken {
        true if exchange.fault_is("stall-body") => Err(exchange.stall()),
        true => Err(hang_up()),
        false => Ok(()),
    }
}
