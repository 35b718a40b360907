//! Reads as much of Markdown as the manual uses.

use std::fs;
use std::path::{Path, PathBuf};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub struct Block {
    /// What follows the opening fence, such as `rust`.
    pub language: String,
    pub code: String,
}

pub struct Page {
    /// From the root of the repository.
    pub name: String,
    /// Everything outside the blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let in_folder = |folder: &'static str| {
            let names = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().file_name());
            names.map(move |name| format!("{folder}{}", name.display())).filter(|name| name.ends_with(".md"))
        };
        in_folder("").chain(in_folder("docs/")).map(|name| Self::read(&name)).collect()
    }

    pub fn read(name: &str) -> Self {
        let mut page = Self { name: name.into(), prose: String::new(), blocks: Vec::new() };
        let text = fs::read_to_string(root().join(name)).unwrap();
        let mut lines = text.split_inclusive('\n');
        while let Some(line) = lines.next() {
            match line.trim().strip_prefix("```") {
                Some(language) => {
                    let code = lines.by_ref().take_while(|line| line.trim() != "```").collect();
                    page.blocks.push(Block { language: language.into(), code });
                }
                None => page.prose += line,
            }
        }
        page
    }

    pub fn folder(&self) -> PathBuf {
        root().join(&self.name).parent().unwrap().into()
    }

    /// The prose under a heading of the second level.
    pub fn section(&self, heading: &str) -> &str {
        let mut sections = self.prose.split("\n## ").filter_map(|section| section.split_once('\n'));
        sections.find(|(title, _)| *title == heading).unwrap_or_else(|| panic!("{} lacks {heading}", self.name)).1
    }

    /// What follows `#` in a link to each heading.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.lines().filter(|line| line.starts_with('#')).map(|line| {
            let title = line.trim_start_matches('#').trim().to_lowercase();
            title.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        })
    }

    /// Each span of code in the prose, and each line of a block.
    pub fn code(&self) -> impl Iterator<Item = &str> {
        spans(&self.prose).chain(self.blocks.iter().flat_map(|block| block.code.lines()))
    }
}

/// The text between backticks.
pub fn spans(prose: &str) -> impl Iterator<Item = &str> {
    prose.split('`').skip(1).step_by(2)
}

/// The targets of links and images.
pub fn links(prose: &str) -> impl Iterator<Item = &str> {
    let outside_spans = prose.split('`').step_by(2);
    outside_spans.flat_map(|text| text.split("](").skip(1)).map(|rest| rest.split(')').next().unwrap())
}

/// The runs of letters, digits and underscores.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
