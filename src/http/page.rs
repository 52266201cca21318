//! The dashboard's files, which are part of the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

/// The page runs only its own scripts, reaches only its own server, and can turn no text into markup.
pub const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Each file's path on the server, its type and its text.
macro_rules! files {
    ($($media_type:literal: $($name:literal),+;)+) => {
        [$($((concat!("/page/", $name), $media_type, include_str!(concat!("page/", $name))),)+)+]
    };
}

pub fn routes() -> Router {
    let index = ("/", "text/html; charset=utf-8", include_str!("page/index.html"));
    let parts = files! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "panels.css", "theme.css";
        "text/javascript; charset=utf-8": "api.js", "calendar.js", "canvas.js", "chart.js", "detail.js", "dom.js", "fleet.js",
            "format.js", "grid.js", "heatmap.js", "history.js", "host.js", "instance.js", "main.js", "overview.js",
            "panel.js", "place.js", "search.js", "topology.js", "trends.js", "zones.js";
    };
    parts.into_iter().chain([index]).fold(Router::new(), |routes, (path, media_type, text)| {
        routes.route(path, get(([(CONTENT_TYPE, media_type)], text)))
    })
}
