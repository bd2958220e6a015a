//! The request target sent to an origin matches the same route as the original request.

#![no_main]

use menshen_proxy::route::Routes;

libfuzzer_sys::fuzz_target!(|path: &str| {
    let routes = Routes::new(["/", "/a/", "/a/b/"].map(|prefix| (prefix.to_owned(), ())));
    let Ok(mut target) = format!("/{path}").parse() else {
        return;
    };
    if let Ok((prefix, ())) = routes.select(&mut target, |()| true) {
        let forwarded = target.clone();
        assert!(prefix != "/" || !forwarded.path().starts_with("/a/"));
        assert_eq!(routes.select(&mut target, |()| true), Ok((prefix, &())));
        assert_eq!(target, forwarded);
    }
});
