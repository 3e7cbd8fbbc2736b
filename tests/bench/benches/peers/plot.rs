//! Bandwidth by size, one panel a verb.

use std::path::Path;

use plotters::prelude::*;

use crate::measure::{Measure, SIZES, Verb};
use crate::report::Report;
use crate::testbed::Contender;

/// Okabe and Ito's, which people with any kind of colour vision can tell apart.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
];
const FONT: (&str, u32) = ("sans-serif", 15);

pub fn draw(report: &Report, path: &Path) -> anyhow::Result<()> {
    let canvas = SVGBackend::new(path, (1080, 400)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let sizes = SIZES.map(|size| f64::from(size >> 10));
    let (smallest, largest) = (sizes[0], sizes[sizes.len() - 1]);
    for (panel, verb) in canvas.split_evenly((1, 3)).iter().zip(Verb::ALL) {
        let mut chart = ChartBuilder::on(panel)
            .caption(verb.to_string(), FONT)
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(55)
            .build_cartesian_2d(
                (smallest / 1.5..largest * 1.5).log_scale().with_key_points(sizes.into()),
                (0.5..report.copy_ceiling * 2.0).log_scale(),
            )?;
        let whole = |value: &f64| format!("{value:.0}");
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("message, KiB").y_desc("MiB/s").x_label_formatter(&whole).y_label_formatter(&whole);
        mesh.label_style(FONT).max_light_lines(0).draw()?;

        let line = |colour: RGBColor| move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2));
        let ceiling = [smallest, largest].map(|size| (size, report.copy_ceiling));
        chart.draw_series(LineSeries::new(ceiling, BLACK))?.label("a guest's copy").legend(line(BLACK));
        for (contender, colour) in Contender::USUAL.into_iter().zip(COLOURS) {
            let points =
                report.rows.iter().filter(|row| row.contender == contender).filter_map(|row| match row.measure {
                    Measure::Bandwidth(its, size) if its == verb => Some((f64::from(size >> 10), row)),
                    _ => None,
                });
            let medians = LineSeries::new(points.clone().map(|(size, row)| (size, row.median)), colour.stroke_width(2));
            chart.draw_series(medians)?.label(contender.to_string()).legend(line(colour));
            chart.draw_series(points.map(|(size, row)| {
                ErrorBar::new_vertical(size, row.spread().0, row.median, row.spread().1, colour.filled(), 6)
            }))?;
        }
        if verb == Verb::Write {
            chart.configure_series_labels().position(SeriesLabelPosition::LowerRight).label_font(FONT).draw()?;
        }
    }
    Ok(canvas.present()?)
}
