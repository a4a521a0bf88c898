//! Copies `lua/` without its comments and indentation, which would be compiled into every build and sent to Redis.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=lua");
    copy_stripped(Path::new("lua"), Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")))
}

/// This does not parse Lua, so no string may contain `--`, and no string or comment may span lines.
fn copy_stripped(source: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir_all(target)?;
    for entry in fs::read_dir(source)? {
        let name = entry?.file_name();
        let (source, target) = (source.join(&name), target.join(&name));
        if source.is_dir() {
            copy_stripped(&source, &target)?;
        } else if source.extension().is_some_and(|extension| extension == "lua") {
            let text = fs::read_to_string(source)?;
            let code = text.lines().map(|line| line.split_once("--").map_or(line, |(code, _)| code).trim());
            fs::write(
                target,
                code.filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect::<String>(),
            )?;
        }
    }
    Ok(())
}
