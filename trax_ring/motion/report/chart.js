// One joint's curves over time, on a canvas.

const MARGIN = { left: 50, right: 14, top: 8, bottom: 24 };
const LINES = { truth: "truth", offAxis: "off-axis", angle: "estimate" }; // and their colours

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
  // `view` has the frames in sight, `first` and `last`, and the methods `seek` and `zoom`.
  constructor(section, curves, step, view) {
    const canvas = section.querySelector("canvas");
    Object.assign(this, { canvas, curves, step, view, drag: null, picture: null });
    this.legend = section.querySelector(".legend");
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
    const lines = Object.keys(LINES).filter((key) => key in this.curves);
    const columns = Object.fromEntries(
      [...lines, "low", "high"].map((key) => [key, this.columns(this.curves[key])]));
    const values = Object.values(columns).flat().flatMap(([, ...pair]) => pair).filter(isFinite);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    const room = 0.04 * (most - least) + 0.5;
    const [low, high, bottom] = [least - room, most + room, height - MARGIN.bottom];
    const yOf = (value) => bottom - ((value - low) / (high - low)) * (bottom - MARGIN.top);

    for (const value of ticks(low, high, 7)) {
      line(pen, [[MARGIN.left, yOf(value)], [width - MARGIN.right, yOf(value)]], color("line"), 1);
      label(pen, `${value}°`, MARGIN.left - 6, yOf(value), color("muted"), "right");
    }
    const { first, last } = this.view;
    for (const time of ticks(first * this.step, Math.max(last, 1) * this.step, this.span / 70)) {
      const x = this.xOf(time / this.step);
      line(pen, [[x, MARGIN.top], [x, bottom]], color("line"), 1);
      label(pen, `${time} s`, x, bottom + 13, color("muted"), "center");
    }
    pen.beginPath();
    for (const [x, value] of columns.low) pen.lineTo(x, yOf(value));
    for (const [x, , value] of columns.high.toReversed()) pen.lineTo(x, yOf(value));
    pen.fillStyle = `${color("estimate")}40`;
    pen.fill();
    for (const key of lines) {
      const points = columns[key].flatMap(([x, a, b]) => [[x, yOf(a)], [x, yOf(b)]]);
      line(pen, points, color(LINES[key]), 1.3);
    }
    this.picture = new OffscreenCanvas(this.canvas.width, this.canvas.height);
    this.picture.getContext("2d").drawImage(this.canvas, 0, 0);
  }

  draw() {
    const { pen, width, height } = prepare(this.canvas);
    const { frame, first, last } = this.view;
    const bottom = height - MARGIN.bottom;
    pen.drawImage(this.picture, 0, 0, width, height);
    if (first <= frame && frame <= last) {
      line(pen, [[this.xOf(frame), MARGIN.top], [this.xOf(frame), bottom]], color("text"), 1);
    }
    if (this.drag) {
      pen.fillStyle = `${color("muted")}30`;
      pen.fillRect(this.drag[0], MARGIN.top, this.drag[1] - this.drag[0], bottom - MARGIN.top);
    }
    this.legend.replaceChildren(...this.readings(frame));
  }

  readings(frame) {
    const at = (key) => this.curves[key]?.[frame];
    const readings = [
      ["angle", at("angle"), color("estimate")],
      ["uncertainty ±", Math.abs(at("high") - at("low")) / 2, `${color("estimate")}40`],
      ["off the axis", at("offAxis"), color("off-axis")],
      ["truth", at("truth"), color("truth")],
      ["error in 3-D", at("error"), "transparent"],
    ];
    return readings.filter(([, value]) => value !== undefined).map(([name, value, swatch]) => {
      const reading = document.createElement("span");
      reading.style.setProperty("--swatch", swatch);
      reading.textContent = `${name} ${Number.isNaN(value) ? "unknown" : `${value.toFixed(1)}°`}`;
      return reading;
    });
  }
}
