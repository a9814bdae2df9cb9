//! The chart of read capacity against shards.

use crate::report::Row;
use crate::scaling::{ONE_KEY, SHARDS, TEN_COPIES, read_case};

pub fn capacity(rows: &[Row]) -> Option<String> {
    let figures = |shards: usize| {
        let beside = |name| rows.iter().find(|row| row.case == read_case(shards) && row.beside == name);
        let (plain, recipe) = (beside(ONE_KEY)?, beside(TEN_COPIES)?);
        Some((shards as f64, [plain.ratio, plain.ratio / recipe.ratio, 1.0]))
    };
    let points: Vec<_> = SHARDS.into_iter().filter_map(figures).collect();
    let &(most_shards, last) = points.last()?;
    let top = (last[0].max(most_shards) / 6.0).ceil() * 6.0;
    let (x, y) =
        (|shards: f64| 50.0 + shards / most_shards * 430.0, |times: f64| 290.0 - times / top * 240.0);
    let text = |x: f64, y: f64, style: &str, text: String| {
        format!("<text x='{x:.0}' y='{y:.0}' {style}>{text}</text>\n")
    };

    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' width='680' height='340' font-family='sans-serif' font-size='13'>\n",
    );
    svg += "<rect width='680' height='340' fill='white'/>\n";
    svg += &text(
        50.0,
        26.0,
        "font-size='15'",
        "Read capacity of one hot key, as a multiple of plain Redis".into(),
    );
    svg += &text(265.0, 330.0, "text-anchor='middle'", "shards".into());
    for times in (0..=top as u32).step_by(6).map(f64::from) {
        svg += &format!("<path d='M50 {:.0}H480' stroke='#ddd'/>\n", y(times));
        svg += &text(42.0, y(times) + 4.0, "text-anchor='end'", format!("{times}x"));
    }
    svg.extend(
        points.iter().map(|&(shards, _)| text(x(shards), 309.0, "text-anchor='middle'", shards.to_string())),
    );
    for (series, (name, colour)) in
        [("hotsplit", "#c0392b"), (TEN_COPIES, "#2471a3"), (ONE_KEY, "#555")].into_iter().enumerate()
    {
        let line: Vec<_> = points
            .iter()
            .map(|(shards, times)| format!("{:.0},{:.0}", x(*shards), y(times[series])))
            .collect();
        svg += &format!(
            "<polyline points='{}' fill='none' stroke='{colour}' stroke-width='2.5'/>\n",
            line.join(" ")
        );
        svg += &text(
            488.0,
            y(last[series]) + 4.0,
            &format!("fill='{colour}'"),
            format!("{name}: {:.1}x", last[series]),
        );
    }
    Some(svg + "</svg>\n")
}
