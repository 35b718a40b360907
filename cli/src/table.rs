//! Text in columns.

/// Pads each column to its widest cell. `alignments` has a `<` or a `>` for each column.
pub fn format(alignments: &str, rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let columns: Vec<_> = alignments.chars().enumerate().map(|(at, side)| (side, width(at).unwrap_or(0))).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&columns).map(|(cell, &(side, width))| match side {
            '<' => format!("{cell:<width$}  "),
            _ => format!("{cell:>width$}  "),
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn heading(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}
