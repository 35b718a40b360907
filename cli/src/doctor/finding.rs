//! What a check found, and how findings are printed.

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    Ok,
    /// nearwire works, but more slowly or in fewer cases than it could.
    Warning,
    /// A job would fail.
    Failure,
}

impl Level {
    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failure => "failure",
        }
    }
}

pub struct Finding {
    pub level: Level,
    detail: String,
    fixes: Vec<String>,
}

impl Finding {
    pub fn new(level: Level, detail: impl Into<String>) -> Self {
        Self { level, detail: detail.into(), fixes: Vec::new() }
    }

    pub fn ok(detail: impl Into<String>) -> Self {
        Self::new(Level::Ok, detail)
    }

    pub fn warning(detail: impl Into<String>) -> Self {
        Self::new(Level::Warning, detail)
    }

    pub fn failure(detail: impl Into<String>) -> Self {
        Self::new(Level::Failure, detail)
    }

    /// Adds a remedy, as the user would type it.
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fixes.push(fix.into());
        self
    }

    pub fn text(&self, check: &str) -> String {
        let indent = format!("\n{:30}", "");
        let fixes: String = self.fixes.iter().map(|fix| format!("{indent}fix: {fix}")).collect();
        format!("{:9}{check:21}{}{fixes}\n", self.level.name(), self.detail.replace('\n', &indent))
    }

    pub fn json(&self, check: &str) -> Value {
        json!({ "check": check, "level": self.level.name(), "detail": self.detail, "fixes": self.fixes })
    }
}
