// One joint's curves over time, on a canvas.

const MARGIN = { left: 50, right: 22, top: 8, bottom: 24 };
const STYLES = {
  angle: { name: "angle", hue: "estimate", width: 1.3 },
  offAxis: { name: "off the axis", hue: "off-axis", width: 1.3 },
  truth: { name: "truth", hue: "true-angle", width: 4 },
  uncertainty: { name: "uncertainty", hue: "estimate", width: 1.3 },
  error: { name: "error in 3-D", hue: "true-angle", width: 1.3 },
};

// Round values from low to high, about `count` of them.
function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, i) => Number(((first + i) * step).toPrecision(10)));
}

class Chart {
  // Draws those of `keys` that `curves` has, and shades the `band` between two more.
  // `view` has the time of the `start`, the `frame`, the `first` and `last` in sight, and the
  // methods `seek` and `zoom`.
  constructor(canvas, curves, keys, band, step, view) {
    Object.assign(this, { canvas, curves, band, step, view, drag: null, image: null });
    this.keys = keys.filter((key) => key in curves);
    this.legend = canvas.nextElementSibling;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.drag = [event.offsetX, event.offsetX];
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!this.drag) return;
      this.drag[1] = event.offsetX;
      this.draw();
    });
    canvas.addEventListener("pointerup", () => {
      if (!this.drag) return;
      const [from, to] = this.drag.sort((a, b) => a - b);
      this.drag = null;
      if (to - from < 5) view.seek(this.frameAt(to));
      else view.zoom(this.frameAt(from), this.frameAt(to));
    });
    canvas.addEventListener("pointercancel", () => (this.drag = null));
    canvas.addEventListener("dblclick", () => view.zoom(0, Infinity));
  }

  get span() {
    return this.canvas.clientWidth - MARGIN.left - MARGIN.right;
  }

  frameAt(x) {
    const { first, last } = this.view;
    return Math.round(first + clamp((x - MARGIN.left) / this.span, 0, 1) * (last - first));
  }

  xOf(frame) {
    const { first, last } = this.view;
    return MARGIN.left + ((frame - first) / Math.max(last - first, 1)) * this.span;
  }

  // [x, lowest, highest] for each column of pixels, so that drawing is quick and keeps the peaks.
  columns(curve) {
    const { first, last } = this.view;
    const stride = Math.max(Math.floor((last - first) / this.span), 1);
    const result = [];
    for (let frame = first; frame <= last; frame += stride) {
      const values = curve.subarray(frame, frame + stride);
      result.push([this.xOf(frame), Math.min(...values), Math.max(...values)]);
    }
    return result;
  }

  // Draws all that does not move with the time slider, and keeps it.
  paint() {
    const { pen, width, height } = prepare(this.canvas);
    const lines = this.keys.map((key) => [STYLES[key], this.columns(this.curves[key])]);
    const [under, over] = this.band.map((curve) => this.columns(curve));
    const columns = [...under, ...over, ...lines.flatMap(([, each]) => each)];
    const values = columns.flatMap(([, ...pair]) => pair).filter(isFinite);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    const padding = 0.04 * (most - least) + 0.1;
    const [low, high, bottom] = [least - padding, most + padding, height - MARGIN.bottom];
    const yOf = (value) => bottom - ((value - low) / (high - low)) * (bottom - MARGIN.top);

    for (const value of ticks(low, high, height / 28)) {
      line(pen, [[MARGIN.left, yOf(value)], [width - MARGIN.right, yOf(value)]], color("line"), 1);
      label(pen, `${value}°`, MARGIN.left - 6, yOf(value), color("muted"), "right");
    }
    const { start, first, last } = this.view;
    const [from, to] = [first, Math.max(last, 1)].map((frame) => start + frame * this.step);
    for (const time of ticks(from, to, this.span / 70)) {
      const x = this.xOf((time - start) / this.step);
      line(pen, [[x, MARGIN.top], [x, bottom]], color("line"), 1);
      label(pen, `${time} s`, x, bottom + 13, color("muted"), "center");
    }
    pen.beginPath();
    const corner = ([x, ...values], which) => pen.lineTo(x, yOf(values[which]));
    for (let from = 0, to = 0; to <= under.length; to++) {
      if (to < under.length && !Number.isNaN(under[to][1] + over[to][2])) continue;
      if (from < to) pen.moveTo(under[from][0], yOf(under[from][1])); // each piece between gaps
      for (const column of under.slice(from, to)) corner(column, 0);
      for (const column of over.slice(from, to).toReversed()) corner(column, 1);
      from = to + 1;
    }
    pen.fillStyle = `${color("estimate")}40`;
    pen.fill();
    for (const [style, each] of lines.toReversed()) {
      const points = each.flatMap(([x, a, b]) => [[x, yOf(a)], [x, yOf(b)]]);
      line(pen, points, color(style.hue), style.width);
    }
    this.image = new OffscreenCanvas(this.canvas.width, this.canvas.height);
    this.image.getContext("2d").drawImage(this.canvas, 0, 0);
  }

  draw() {
    const { pen, width, height } = prepare(this.canvas);
    const { frame, first, last } = this.view;
    const bottom = height - MARGIN.bottom;
    pen.drawImage(this.image, 0, 0, width, height);
    if (first <= frame && frame <= last) {
      line(pen, [[this.xOf(frame), MARGIN.top], [this.xOf(frame), bottom]], color("text"), 1);
    }
    if (this.drag) {
      pen.fillStyle = `${color("muted")}30`;
      pen.fillRect(this.drag[0], MARGIN.top, this.drag[1] - this.drag[0], bottom - MARGIN.top);
    }
    this.legend.replaceChildren(...this.keys.map((key) => this.reading(key)));
  }

  reading(key) {
    const value = this.curves[key][this.view.frame];
    const reading = document.createElement("span");
    reading.style.setProperty("--swatch", color(STYLES[key].hue));
    const text = Number.isNaN(value) ? "unknown" : `${value.toFixed(1)}°`;
    reading.textContent = `${STYLES[key].name} ${text}`;
    return reading;
  }
}
