//! Charts as inline SVG. Their colours stay apart for colour-blind readers.

use itertools::Itertools;
use maud::{Markup, PreEscaped, html};
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use shakedown_backend::{Error, Result};

use crate::printable;

const BLUE: RGBColor = RGBColor(0, 114, 178);
const ORANGE: RGBColor = RGBColor(213, 94, 0);
const PALE: RGBColor = RGBColor(222, 227, 232);
const INK: RGBColor = RGBColor(28, 37, 48);
const COLOURS: [RGBColor; 6] =
    [BLUE, ORANGE, RGBColor(0, 158, 115), RGBColor(204, 121, 167), RGBColor(230, 159, 0), RGBColor(86, 180, 233)];

/// A name, and its points.
pub type Curve = (String, Vec<(f64, f64)>);
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

fn font() -> TextStyle<'static> {
    ("sans-serif", 16).into_font().color(&INK)
}

fn drawing<'a>(
    size: (u32, u32),
    legend: impl IntoIterator<Item = (&'a str, RGBColor)>,
    draw: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> Drawn,
) -> Result<Markup> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        draw(&area)
            .and_then(|()| area.present())
            .map_err(|error| Error::runtime(format!("cannot draw a chart: {error}")))?;
    }
    Ok(html! { figure {
        figcaption { @for (name, RGBColor(r, g, b)) in legend { span { i style={ "background: rgb(" (r) "," (g) "," (b) ")" } {} (name) } } }
        (PreEscaped(svg))
    } })
}

/// An axis's title, and how it writes a value.
pub type Axis<'a> = (&'a str, &'a dyn Fn(&f64) -> String);

/// With no digits that rounding has added.
pub fn plain(value: &f64) -> String {
    format!("{}", *value as f32)
}

fn lines<X, Y>(curves: &[Curve], size: (u32, u32), (xs, x): (X, Axis), (ys, y): (Y, Axis)) -> Result<Markup>
where
    X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    /// With more, the marks would hide the line.
    const MOST_MARKS: usize = 30;
    let coloured = || curves.iter().zip(COLOURS.into_iter().cycle());
    drawing(size, coloured().map(|((name, _), colour)| (name.as_str(), colour)), |area| {
        let mut chart = ChartBuilder::on(area);
        let mut chart =
            chart.margin(8).margin_right(28).x_label_area_size(42).y_label_area_size(72).build_cartesian_2d(xs, ys)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x.0).y_desc(y.0).x_label_formatter(x.1).y_label_formatter(y.1).y_labels(7).label_style(font());
        mesh.light_line_style(TRANSPARENT).bold_line_style(PALE).axis_style(PALE).draw()?;
        coloured().try_for_each(|((_, points), colour)| {
            let line = LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2));
            chart.draw_series(line.point_size(if points.len() > MOST_MARKS { 0 } else { 3 })).map(drop)
        })
    })
}

/// The least and the greatest of one coordinate, within what an axis can take.
fn extent(curves: &[Curve], coordinate: fn(&(f64, f64)) -> f64) -> (f64, f64) {
    let values = curves.iter().flat_map(|(_, points)| points).map(|point| coordinate(point).clamp(1e-12, 1e15));
    values.filter(|value| value.is_finite()).minmax().into_option().unwrap_or((1.0, 1.0))
}

/// A logarithmic axis with a tick at the points, or at some if they are many.
fn through_points(curves: &[Curve]) -> impl AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>> {
    let (least, most) = extent(curves, |point| point.0);
    let all = curves.iter().flat_map(|(_, points)| points).map(|point| point.0).sorted_by(f64::total_cmp);
    let apart = (most / least).powf(1.0 / 8.0);
    let ticks = all.coalesce(|kept, next| if next <= kept * apart { Ok(kept) } else { Err((kept, next)) });
    (least / 1.1..most * 1.1).log_scale().with_key_points(ticks.collect())
}

/// Whole decades.
fn decades(curves: &[Curve]) -> impl AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>> {
    let (least, most) = extent(curves, |point| point.1);
    let (first, last) = (least.log10().floor() as i32, most.log10().floor() as i32 + 1);
    (10f64.powi(first)..10f64.powi(last))
        .log_scale()
        .with_key_points((first..=last).map(|power| 10f64.powi(power)).collect())
}

pub fn logarithmic(curves: &[Curve], x: Axis, y: Axis) -> Result<Markup> {
    lines(curves, (525, 320), (through_points(curves), x), (decades(curves), y))
}

pub fn efficiency(curves: &[Curve], title: &str) -> Result<Markup> {
    let (whole, top) = (|value: &f64| format!("{value:.0}"), extent(curves, |point| point.1).1.max(100.0) * 1.08);
    lines(curves, (380, 220), (through_points(curves), ("ranks", &whole)), (0.0..top, (title, &whole)))
}

/// Both axes start at zero.
pub fn linear(curves: &[Curve], x: Axis, y: Axis) -> Result<Markup> {
    let (right, top) = (extent(curves, |point| point.0).1, extent(curves, |point| point.1).1);
    lines(curves, (525, 300), (0.0..right, x), (0.0..top * 1.05, y))
}

pub struct Bar {
    pub label: String,
    pub remark: String,
    pub ours: f64,
    pub vendor: Option<f64>,
    pub ceiling: Option<f64>,
}

/// Our speed and the vendor's, in front of the ceiling. Each has its label above it, so a long one costs no room.
pub fn bars(bars: &[Bar], axis: Axis, ceiling: &str) -> Result<Markup> {
    const ROW: u32 = 46;
    let right =
        bars.iter().flat_map(|bar| [Some(bar.ours), bar.vendor, bar.ceiling]).flatten().fold(1e-12, f64::max).min(1e15);
    let legend = [
        Some(("ours", BLUE)),
        bars.iter().find_map(|bar| bar.vendor).map(|_| ("the reference library", ORANGE)),
        bars.iter().find_map(|bar| bar.ceiling).map(|_| (ceiling, PALE)),
    ];
    drawing((1080, ROW * bars.len() as u32 + 44), legend.into_iter().flatten(), |area| {
        let mut chart = ChartBuilder::on(area);
        let mut chart = chart
            .margin_left(6)
            .margin_right(24)
            .x_label_area_size(42)
            .build_cartesian_2d(0.0..right, -(bars.len() as f64)..0.0)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh()
            .disable_y_axis()
            .x_desc(axis.0)
            .x_label_formatter(axis.1)
            .label_style(font())
            .axis_style(PALE)
            .draw()?;
        for (bar, top) in bars.iter().zip((0..).map(|row| -f64::from(row))) {
            let middle = if bar.vendor.is_some() { 0.70 } else { 0.86 };
            let parts = [
                (bar.ceiling, 0.44, 0.90, PALE),
                (Some(bar.ours), 0.48, middle, BLUE),
                (bar.vendor, 0.72, 0.86, ORANGE),
            ];
            chart.draw_series(parts.into_iter().filter_map(|(length, from, to, colour)| {
                Some(Rectangle::new([(0.0, top - from), (length?.min(right), top - to)], colour.filled()))
            }))?;
            // A bar can cover its ceiling.
            chart.draw_series(
                bar.ceiling.map(|x| PathElement::new([0.42, 0.92].map(|down| (x.min(right), top - down)), INK)),
            )?;
            let texts = [(&bar.label, 0.0, HPos::Left), (&bar.remark, right, HPos::Right)];
            chart.draw_series(texts.map(|(text, x, side)| {
                Text::new(printable(text), (x, top - 0.24), font().pos(Pos::new(side, VPos::Center)))
            }))?;
        }
        Ok(())
    })
}
