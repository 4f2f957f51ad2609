//! The report as one page that needs no network: markup, style, scripts and the data that they draw.

mod data;

use std::io::{self, Write};

use fastreport_profile::Profile;

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("style.css");
const SCRIPTS: [&str; 6] = [
    include_str!("common.js"),
    include_str!("flame.js"),
    include_str!("functions.js"),
    include_str!("activity.js"),
    include_str!("trust.js"),
    include_str!("main.js"),
];

pub fn write_html(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    // In JSON, `<` occurs only inside strings. Without it, no name can end the element or open a comment.
    let data = serde_json::to_string(&data::Page::new(profile))?.replace('<', "\\u003c");
    let (head, body) = PAGE.split_once("<!-- style -->").unwrap_or(("", PAGE));
    write!(out, "{head}<style>\n{STYLE}</style>{body}")?;
    writeln!(out, "<script type=\"application/json\" id=\"data\">{data}</script>")?;
    writeln!(out, "<script>\n\"use strict\";\n{}</script>", SCRIPTS.concat())
}
