//! Static files.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::SystemTime;

use http_body_util::BodyExt;

use super::*;

fn site(keys: &str) -> NodeBuilder {
    Node::routing(&format!("files = 'www'\n{keys}")).file("www/index.html", "home")
}

#[apply(every_protocol)]
async fn files_come_with_their_type_validators_and_ranges(protocol: Protocol) {
    let film = noise(3 << 20);
    let setup = site("")
        .file("www/说 明.JS", "script")
        .file("www/film.mp4", &film);
    let node = setup
        .file("www/docs/index.html", "docs")
        .file("www/empty", "")
        .start()
        .await;
    let client = node.client(protocol);

    let home = client.get("/").await;
    assert_eq!(
        (home.text(), home.header("cache-control")),
        ("home", "no-cache")
    );
    let script = client.get("/%E8%AF%B4%20%E6%98%8E.JS?v=1").await;
    assert_eq!(script.text(), "script");
    assert_eq!(
        script.header("content-type"),
        "text/javascript; charset=utf-8"
    );
    assert_eq!(client.get("/empty").await.status, 200);
    assert_eq!(
        client.get("//docs?a=1").await.header("location"),
        "/docs/?a=1"
    );
    assert_eq!(client.get("/docs/").await.text(), "docs");
    assert_eq!(client.post("/", "").await.status, 405);

    for (path, bytes) in [("/", &b"home"[..]), ("/film.mp4", &film)] {
        let whole = client.get(path).await;
        assert!(whole.body == bytes);
        let head = client.call(Method::HEAD, path, empty()).await;
        assert_eq!(head.header("content-length"), bytes.len().to_string());
        for (condition, validator) in [
            ("if-none-match", "etag"),
            ("if-modified-since", "last-modified"),
        ] {
            let asking = client.with_header(condition, whole.header(validator));
            assert_eq!(asking.get(path).await.status, 304);
        }
        let ranged = client.with_header("range", "bytes=-3");
        let end = ranged
            .with_header("if-range", whole.header("etag"))
            .get(path)
            .await;
        assert_eq!(
            (end.status.as_u16(), &end.body[..]),
            (206, &bytes[bytes.len() - 3..])
        );
        assert_eq!(
            ranged
                .with_header("if-range", "\"old\"")
                .get(path)
                .await
                .status,
            200
        );
        assert_eq!(
            client
                .with_header("range", "bytes=9999999-")
                .get(path)
                .await
                .status,
            416
        );
        assert_eq!(
            client
                .with_header("if-match", "\"old\"")
                .get(path)
                .await
                .status,
            412
        );
    }
}

#[tokio::test]
async fn no_dot_file_listing_or_outside_link_is_served() {
    let node = site("")
        .file("www/.env", "secret")
        .file("www/.git/config", "secret")
        .file("www/bare/a.txt", "a")
        .file("www/.well-known/security.txt", "contact")
        .file("outside.txt", "secret")
        .start()
        .await;
    for (to, name) in [
        ("../outside.txt", "link"),
        ("..", "up"),
        ("bare/a.txt", "inside"),
        ("../data", "data"),
    ] {
        symlink(to, node.path("www").join(name)).unwrap();
    }
    let client = node.h2();
    for path in [
        "/.env",
        "/%2eenv",
        "/.git/config",
        "/bare/../.env",
        "/bare%2f..%2f.env",
        "/bare/",
        "/link",
        "/up/outside.txt",
        "/../outside.txt",
        "/%2e%2e/outside.txt",
        "/..%2foutside.txt",
        "/..%5coutside.txt",
        "/index.html%00",
        "/data/admin.token",
    ] {
        let reply = client.get(path).await;
        assert!(
            [400, 404].contains(&reply.status.as_u16()),
            "{path}: {reply:?}"
        );
    }
    assert_eq!(client.get("/inside").await.text(), "a");
    assert_eq!(
        client.get("/.well-known/security.txt").await.text(),
        "contact"
    );

    node.reload(
        "files = 'www'",
        "files = 'www'\ndot_files = true\noutside_links = true",
    )
    .await;
    for path in ["/.env", "/link"] {
        assert_eq!(client.get(path).await.text(), "secret");
    }
    assert_eq!(client.get("/data/admin.token").await.status, 404);
    node.edit_config("files = 'www'", "files = '.'");
    refuses(&node, "reload", "this would serve the config").await;
}

#[tokio::test]
async fn a_guarded_folder_is_not_reached_through_the_one_above_it() {
    let guarded = route("/staff/", "files = 'www/staff'\napi_keys = {}");
    let node = site(&guarded)
        .file("www/staff/pay.txt", "secret")
        .start()
        .await;
    for path in [
        "/staff/pay.txt",
        "//staff/pay.txt",
        "/%73taff/pay.txt",
        "/staff%2fpay.txt",
        "/a/../staff/pay.txt",
        "/./staff/pay.txt",
    ] {
        let reply = node.h2().get(path).await;
        assert!(
            [400, 401].contains(&reply.status.as_u16()),
            "{path}: {reply:?}"
        );
    }
}

#[tokio::test]
async fn an_application_gets_its_page_for_any_path_but_a_missing_script() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("index.html"), "app").unwrap();
    let node = serve(&[
        "--files",
        folder.path().to_str().unwrap(),
        "--fallback",
        "/index.html",
    ])
    .await;
    assert_eq!(node.h3().get("/orders/7").await.text(), "app");
    let script = node.h3().with_header("sec-fetch-dest", "script");
    assert_eq!(script.get("/gone.js").await.status, 404);
}

#[tokio::test]
async fn a_precompressed_copy_is_served_unless_it_is_older_than_its_file() {
    let mut setup = site("").file("www/a.css", "plain text");
    for (name, text) in [("br", "b"), ("zst", "zz"), ("gz", "ggg")] {
        setup = setup.file(&format!("www/a.css.{name}"), text);
    }
    let node = setup.start().await;
    let get = async |accepted| {
        node.h2()
            .with_header("accept-encoding", accepted)
            .get("/a.css")
            .await
    };
    for (accepted, coding, text) in [
        ("gzip, br, zstd", "br", "b"),
        ("zstd", "zstd", "zz"),
        ("gzip, br;q=0", "gzip", "ggg"),
    ] {
        let reply = get(accepted).await;
        assert_eq!(
            (reply.header("content-encoding"), reply.text()),
            (coding, text)
        );
        assert_eq!(reply.header("content-type"), "text/css; charset=utf-8");
        assert_eq!(reply.header("vary"), "accept-encoding");
    }
    assert_eq!(get("identity").await.text(), "plain text");
    let copy = File::options()
        .write(true)
        .open(node.path("www/a.css.br"))
        .unwrap();
    copy.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(get("br").await.text(), "plain text");
}

#[tokio::test]
async fn a_replaced_file_is_never_served_half_old() {
    let [old, new] = [b'o', b'n'].map(|byte| vec![byte; 48 << 20]);
    let node = site("").file("www/big", &old).start().await;
    let open = async || soon(node.h2().start_get("/big")).await.unwrap().into_body();

    let body = open().await;
    node.write("next", &new);
    fs::rename(node.path("next"), node.path("www/big")).unwrap();
    assert!(body.collect().await.unwrap().to_bytes() == old);

    let body = open().await;
    node.write("www/big", &old);
    assert!(body.collect().await.is_err());

    assert_eq!(node.h2().get("/").await.text(), "home");
    node.write("www/index.html", "HOME");
    assert_eq!(node.h2().get("/").await.text(), "HOME");
}

#[tokio::test]
async fn a_busy_file_follows_the_disk() {
    let node = site("").start().await;
    let client = node.h2();
    let all_are = async |text| {
        let replies = futures_util::future::join_all((0..90).map(|_| client.get("/"))).await;
        replies.iter().all(|it| it.text().contains(text))
    };
    for _ in 0..5 {
        assert!(all_are("home").await);
    }
    node.write("www/index.html", "next");
    eventually(async || all_are("next").await).await;
    fs::remove_file(node.path("www/index.html")).unwrap();
    eventually(async || all_are("no such file").await).await;
}

#[tokio::test]
async fn an_origin_hands_over_an_internal_file() {
    let internal = route("/protected/", "files = 'uploads'\ninternal = true");
    let (mut origin, node) =
        proxy_with(|it| it.route(&internal).file("uploads/a b.txt", "report")).await;
    let client = node.h2().with_header("range", "bytes=2-");
    assert_eq!(client.get("/protected/a%20b.txt").await.status, 404);

    let fields = [
        ("x-accel-redirect", "/protected/a b.txt"),
        ("content-disposition", "attachment"),
    ];
    let (_, reply) = through(&client, "/download", &mut origin, &fields).await;
    assert_eq!(
        (reply.text(), reply.header("content-disposition")),
        ("port", "attachment")
    );
    assert!(!reply.headers.contains_key("x-accel-redirect"));
    let (_, reply) = through(&client, "/", &mut origin, &[("x-accel-redirect", "/other")]).await;
    assert_eq!(reply.status, 502);
}

#[tokio::test]
async fn a_guarded_file_is_not_served_as_an_index_a_compressed_copy_or_by_another_route() {
    let guarded = "files = 'www'\napi_keys = {}";
    let mut setup = site(&route("/staff/", "files = 'www/staff'\napi_keys = {}"))
        .route(&route("/report.txt", &format!("exact = true\n{guarded}")))
        .route(&format!(
            "[[site.route]]\nregex = '^/members/.*html$'\n{guarded}"
        ))
        .route(&route("/sent/", "files = 'www/uploads'\ninternal = true"))
        .route(&route("/again/", "files = 'www'\nclean_urls = true"));
    for name in [
        "staff/a",
        "report.txt",
        "report.txt.gz",
        "members/index.html",
        "uploads/a",
    ] {
        setup = setup.file(&format!("www/{name}"), "secret");
    }
    let node = setup.start().await;
    symlink("staff", node.path("www/link")).unwrap();
    let client = node.h2();
    for path in [
        "/report.txt.gz",
        "/report.txt.%67z",
        "/again/report.txt",
        "/again/staff/a",
        "/again/report.txt.gz",
        "/again/members/index.html",
        "/again/members/",
        "/again/members/index",
        "/link/a",
        "/uploads/a",
    ] {
        assert_eq!(client.get(path).await.status, 404, "{path}");
    }
    for path in ["/members/", "/members/.", "/members//", "/members/a/.."] {
        assert_eq!(
            client.get(path).await.header("location"),
            "/members/index.html",
            "{path}"
        );
    }
    assert_ne!(client.get("/members%2f").await.text(), "secret");
    assert_eq!(client.get("/again/").await.text(), "home");
}

#[tokio::test]
async fn a_missing_file_does_not_get_the_lifetime_of_the_files() {
    let node = site("response_headers.set = { cache-control = 'max-age=999', x-a = '1' }")
        .start()
        .await;
    assert_eq!(
        node.h2().get("/").await.header("cache-control"),
        "max-age=999"
    );
    let missing = node.h2().get("/gone.js").await;
    assert_eq!(
        (missing.header("cache-control"), missing.header("x-a")),
        ("no-store", "1")
    );
}

#[tokio::test]
async fn explain_names_the_file_and_the_password_check() {
    let hash = format!("ann:$2b$04${}", ".".repeat(53));
    let node = site(&route("/staff/", "files = 'www'\nbasic_auth = 'users'"))
        .file("users", hash)
        .start()
        .await;
    for text in ["www/a.txt", "basic_auth"] {
        prints(&node, "explain https://localhost/staff/a.txt", text).await;
    }
}

#[tokio::test]
async fn a_clean_url_gets_its_page_or_meets_the_pages_guard() {
    let node = site("clean_urls = true")
        .route("[[site.route]]\nregex = '^/hr/open'\nfiles = 'www'")
        .route("[[site.route]]\nregex = '^/hr/.*html$'\nfiles = 'www'\napi_keys = {}")
        .file("www/v1.2.html", "notes")
        .file("www/hr/pay.html", "secret")
        .file("www/hr/v1.2.html", "secret")
        .file("www/hr/open.html", "open")
        .start()
        .await;
    let client = node.h2();

    assert_eq!(client.get("/v1.2").await.text(), "notes");
    assert_eq!(client.get("/hr/open.html").await.text(), "open");
    assert_eq!(
        client.get("/hr/pay").await.header("location"),
        "/hr/pay.html"
    );
    assert_eq!(client.get("/hr/v1.2").await.status, 404);
}

#[tokio::test]
async fn a_file_that_is_rolled_back_is_no_longer_the_clients_copy() {
    let node = site("").start().await;
    let date = node.h2().get("/").await.header("last-modified").to_owned();
    let client = node.h2().with_header("if-modified-since", &date);
    assert_eq!(client.get("/").await.status, 304);

    let file = File::options()
        .write(true)
        .open(node.path("www/index.html"));
    file.unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();

    assert_eq!(client.get("/").await.status, 200);
}

#[tokio::test]
async fn a_reload_does_not_publish_internal_files() {
    let internal = route("/sent/", "files = 'www/uploads'\ninternal = true");
    let node = site("")
        .route(&internal)
        .file("www/uploads/a", "secret")
        .start()
        .await;

    for (old, new) in [
        ("internal = true", "# open"),
        (
            "path = \"/sent/\"\nfiles = 'www/uploads'\n# open",
            "path = '/x'\nreply = ''",
        ),
    ] {
        node.edit_config(old, new);
        let refusal = node.admin().post("/v1/reload", "").await;
        assert_contains(refusal.text(), "would now be open to anyone");
    }
}
