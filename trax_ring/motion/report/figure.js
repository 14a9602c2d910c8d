// The stick figure: forward kinematics and a parallel projection, on a 2-D canvas.

const add = (a, b, k = 1) => a.map((value, i) => value + k * b[i]);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [
  a[1] * b[2] - a[2] * b[1],
  a[2] * b[0] - a[0] * b[2],
  a[0] * b[1] - a[1] * b[0],
];

function rotate([w, ...axis], vector) {
  return add(vector, cross(axis, add(cross(axis, vector), vector, w)), 2);
}

const SENSOR_AXES = [
  [[1, 0, 0], "#e5484d"],
  [[0, 1, 0], "#30a46c"],
  [[0, 0, 1], "#4f46e5"],
];
const TREE_SPACING = 1.5;

class Figure {
  constructor(canvas, data, poses, redraw) {
    Object.assign(this, { canvas, data, poses, overlaid: false, elevation: 0.3 });
    this.azimuth = this.broadside() + 0.35;
    this.measure();
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      this.azimuth -= event.movementX / 100;
      this.elevation = clamp(this.elevation + event.movementY / 100, -1.5, 1.5);
      redraw();
    });
  }

  // Where each stick of a pose lies in one frame. A body whose pose is unknown has none.
  sticks(pose, frame) {
    const { parents, bones } = this.data;
    const result = [];
    const place = (body, from) => {
      const at = 4 * (frame * parents.length + body);
      const quaternion = [...pose.subarray(at, at + 4)];
      if (Number.isNaN(quaternion[0])) return;
      bones.filter((bone) => bone.body === body).forEach(({ direction, child }, i) => {
        const to = add(from, rotate(quaternion, direction));
        result.push({ body, from, to, quaternion, first: i === 0 });
        if (child >= 0) place(child, to);
      });
    };
    const roots = [...parents.keys()].filter((body) => parents[body] < 0);
    roots.forEach((root, i) => place(root, [0, TREE_SPACING * i, 0]));
    return result;
  }

  // The compass direction from which the sticks look longest in the first seconds.
  broadside() {
    const { frames, step } = this.data;
    let [cosine, sine] = [0, 0];
    for (let frame = 0; frame < Math.min(frames, 6 / step); frame += Math.ceil(0.1 / step)) {
      for (const { from, to } of this.sticks(this.poses.estimate, frame)) {
        const [x, y] = add(to, from, -1);
        cosine += x * x - y * y;
        sine += 2 * x * y;
      }
    }
    return (Math.atan2(sine, cosine) + Math.PI) / 2;
  }

  // Finds the ball that the figure stays in, so that the view need not move.
  measure() {
    const points = [];
    const stride = Math.ceil(this.data.frames / 400);
    for (let frame = 0; frame < this.data.frames; frame += stride) {
      for (const { from, to } of this.sticks(this.poses.estimate, frame)) points.push(from, to);
    }
    const [low, high] = [Math.min, Math.max].map((pick) =>
      points.reduce((a, b) => a.map((value, i) => pick(value, b[i]))));
    this.centre = add(low, high).map((value) => value / 2);
    const distances = points.map((point) => Math.hypot(...add(point, this.centre, -1)));
    this.radius = Math.max(0.8, ...distances) + 0.15;
    this.floor = low[2] - 0.1;
  }

  draw(frame) {
    const { pen, width, height } = prepare(this.canvas);
    const kinds = Object.keys(this.poses);
    const views = this.overlaid ? [kinds.toReversed()] : kinds.map((kind) => [kind]);
    const share = width / views.length;
    views.forEach((view, i) => {
      const middle = [share * (i + 0.5), height / 2];
      const size = Math.min(1.1 * share, 0.92 * height);
      const project = this.projection(middle, size / 2 / this.radius);
      this.drawFloor(pen, project);
      for (const kind of view) {
        this.drawPose(pen, project, this.sticks(this.poses[kind], frame), kind, view.length > 1);
      }
      if (views.length > 1) label(pen, view[0], middle[0], 10, color(view[0]), "center");
    });
  }

  // A function from a point to its place on the canvas and its nearness to the viewer.
  projection([x, y], scale) {
    const { sin, cos } = Math;
    const level = cos(this.elevation);
    const towards = [level * cos(this.azimuth), level * sin(this.azimuth), sin(this.elevation)];
    const right = [-sin(this.azimuth), cos(this.azimuth), 0];
    const up = cross(towards, right);
    return (point) => {
      const offset = add(point, this.centre, -1);
      return [x + scale * dot(offset, right), y - scale * dot(offset, up), dot(offset, towards)];
    };
  }

  drawFloor(pen, project) {
    const reach = 0.68 * this.radius;
    const at = (x, y) => project([this.centre[0] + x, this.centre[1] + y, this.floor]);
    for (let i = -3; i <= 3; i++) {
      const across = (reach * i) / 3;
      line(pen, [at(across, -reach), at(across, reach)], color("line"), 1);
      line(pen, [at(-reach, across), at(reach, across)], color("line"), 1);
    }
  }

  drawPose(pen, project, sticks, kind, shared) {
    const ghost = shared && kind === "truth";
    const middle = ({ from, to }) => add(from, add(to, from, -1), 0.5);
    sticks.sort((a, b) => project(middle(a))[2] - project(middle(b))[2]);
    pen.globalAlpha = 0.12;
    for (const { from, to } of sticks) {
      line(pen, [from, to].map(([x, y]) => project([x, y, this.floor])), color("text"), 6);
    }
    pen.globalAlpha = ghost ? 0.35 : 1;
    for (const stick of sticks) {
      const ends = [stick.from, stick.to].map(project);
      line(pen, ends, color(kind), ghost ? 16 : 9);
      if (ghost) continue;
      for (const [x, y] of ends) line(pen, [[x, y], [x + 0.01, y]], color("card"), 4);
      if (!stick.first) continue;
      const sensor = middle(stick);
      for (const [axis, hue] of SENSOR_AXES) {
        line(pen, [sensor, add(sensor, rotate(stick.quaternion, axis), 0.2)].map(project), hue, 2.5);
      }
    }
    pen.globalAlpha = 1;
    for (const stick of kind === "estimate" ? sticks.filter(({ first }) => first) : []) {
      const [x, y] = project(middle(stick));
      label(pen, this.data.names[stick.body], x + 16, y - 16, color("text"), "left");
    }
  }
}
