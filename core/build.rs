//! Copies `lua/` without its comments and indentation, which would be compiled into every build and sent to Redis.
//! A line `--include <file>` is replaced by that file.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=lua");
    copy_stripped(Path::new("lua"), Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")))
}

fn copy_stripped(source: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir_all(target)?;
    for entry in fs::read_dir(source)? {
        let name = entry?.file_name();
        let (source, target) = (source.join(&name), target.join(&name));
        if source.is_dir() {
            copy_stripped(&source, &target)?;
        } else if source.extension().is_some_and(|extension| extension == "lua") {
            fs::write(target, stripped(&source)?)?;
        }
    }
    Ok(())
}

/// This does not parse Lua, so no string may contain `--`, and no string or comment may span lines.
fn stripped(source: &Path) -> io::Result<String> {
    let mut output = String::new();
    for line in fs::read_to_string(source)?.lines() {
        let (code, comment) = line.split_once("--").unwrap_or((line, ""));
        if let Some(file) = comment.strip_prefix("include ") {
            output += &stripped(&Path::new("lua").join(file).with_extension("lua"))?;
        } else if !code.trim().is_empty() {
            output.extend([code.trim(), "\n"]);
        }
    }
    Ok(output)
}
