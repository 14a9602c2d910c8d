// Draws `movement` from the right and from the front, and plays it.

const [canvas, button, slider, clock] = document.querySelectorAll(
  ".viewer :is(canvas, button, input, output)",
);
const style = getComputedStyle(document.body);
let [low, high, reach] = [Infinity, -Infinity, 40]; // in cm, over all frames
for (const points of movement.frames) {
  for (let i = 0; i < points.length; i += 3) {
    [low, high] = [Math.min(low, points[i + 2]), Math.max(high, points[i + 2])];
    reach = Math.max(reach, Math.abs(points[i]), Math.abs(points[i + 1]));
  }
}

function show() {
  const width = (canvas.width = 2 * canvas.clientWidth);
  const height = (canvas.height = 2 * canvas.clientHeight);
  const scale = 0.92 * Math.min(height / (high - low), width / 4 / reach);
  const ground = (height + scale * (high - low)) / 2;
  const points = movement.frames[slider.value];
  const pen = canvas.getContext("2d");
  pen.fillStyle = style.getPropertyValue("--line");
  pen.fillRect(0, ground + 4, width, 3);
  Object.assign(pen, { lineWidth: 8, lineCap: "round", lineJoin: "round" });
  for (const axis of [0, 1]) {
    const middle = width * (0.25 + 0.5 * axis);
    let at = 0;
    for (const [side, count] of movement.outlines) {
      pen.beginPath();
      for (const end = at + 3 * count; at < end; at += 3) {
        pen.lineTo(middle + scale * points[at + axis], ground - scale * (points[at + 2] - low));
      }
      pen.strokeStyle = style.getPropertyValue(`--${side}`);
      pen.stroke();
    }
  }
  clock.value = `${(movement.start + slider.value * movement.step).toFixed(1)} s`;
}

let timer = null;
function toggle() {
  clearInterval(timer);
  timer = timer ? null : setInterval(() => {
    slider.value = (Number(slider.value) + 1) % movement.frames.length;
    show();
  }, 1000 * movement.step);
  button.textContent = timer ? "Pause" : "Play";
}

slider.max = movement.frames.length - 1;
slider.value = movement.first;
slider.addEventListener("input", show);
button.addEventListener("click", toggle);
new ResizeObserver(show).observe(canvas);
show();
