"""The learners once more, from their formulas: one cell and one example at a time, in NumPy.

Each function maps weights, the first memory and one episode to logits `[T, B, classes]`.
"""

import itertools

import numpy as np
from scipy.special import expit, softmax


def affine(layer, *parts):
    return np.concatenate(parts) @ layer["kernel"] + layer["bias"]


def normalized(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


def lstm(gates, c, forget_offset=1, input_offset=0):
    i, g, r, o = np.split(gates, 4)
    c = expit(r + forget_offset) * c + expit(i + input_offset) * np.tanh(g)
    return expit(o) * np.tanh(c), c


def scored(outputs, labels):
    logits = 100 * np.tanh(np.array(outputs) / 100)
    return logits, (softmax(logits, axis=-1) - labels) / len(labels)


def convolved(layers, image, activation=lambda x: np.maximum(x, 0)):
    for layer, squash in zip(layers, (activation, activation, np.tanh), strict=False):
        padded = np.pad(image, [(n % 2, 1) for n in image.shape[:2]] + [(0, 0)])
        rows, columns = (range(0, n, 2) for n in image.shape[:2])
        image = squash(
            np.array(
                [
                    [affine(layer, padded[r : r + 3, c : c + 3].ravel()) for c in columns]
                    for r in rows
                ]
            )
        )
    return image.ravel()


def message(head, h):
    sent = affine(head, h)
    return normalized(sent) * head["scale"] + head["offset"] if "scale" in head else sent


def vsml_layer(cell, grid, conv):
    """One tick. Changes the grid's states, and returns the messages sent up and down."""
    below, above = grid["from_below"], grid["from_above"]
    n_read, n_outputs, _ = grid["h"].shape
    new_h, new_c, up, down = (np.zeros_like(a) for a in (grid["h"], grid["c"], above, below))
    positions = list(np.ndindex(above.shape[:-2]))
    for p, a, o in itertools.product(positions, range(n_read), range(n_outputs)):
        if conv:
            _, k, stride = conv
            row, column, channel = np.unravel_index(a, (k, k, below.shape[2]))
            source = p[0] * stride + row - k // 2, p[1] * stride + column - k // 2, channel
        else:
            k, source = 1, np.unravel_index(a, below.shape[:-1])
        is_inside = all(0 <= i < n for i, n in zip(source, below.shape, strict=False))
        read = below[source] if is_inside else np.zeros(below.shape[-1])
        gates = affine(cell["gates"], read, above[*p, o], grid["h"][a, o])
        h, c = lstm(gates, grid["c"][a, o], 5, -5)
        new_h[a, o] += h / len(positions)
        new_c[a, o] += c / len(positions)
        up[*p, o] += message(cell["up"], h) / n_read
        if is_inside:
            down[source] += message(cell["down"], h) / (k * k * n_outputs)
    grid.update(h=new_h, c=new_c)
    return up, down


def vsml(weights, memory, xs, ys, conv_layers=(), **options):
    def sweep(grids, backward):
        name = "backward_cell" if backward and options.get("separate_backward_rnn") else "cell"
        for i in sorted(range(len(grids)), reverse=backward):
            cell = weights[f"{name}_{i}" if options.get("layerwise_rnns") else name]
            for _ in range(2):
                up, down = vsml_layer(cell, grids[i], conv_layers[i] if conv_layers[i:] else None)
            if i + 1 < len(grids):
                grids[i + 1]["from_below"] = up
            if i:
                grids[i - 1]["from_above"] = down
        return up[..., 1]

    members = [
        [{name: np.array(value[b]) for name, value in grid._asdict().items()} for grid in memory]
        for b in range(xs.shape[1])
    ]
    for x, y in zip(xs, ys, strict=True):
        for same_layer, name in itertools.product(zip(*members, strict=True), "hc"):
            mean = np.mean([grid[name] for grid in same_layer], axis=0)
            for grid in same_layer:
                grid[name][..., : mean.shape[-1] // 2] = mean[..., : mean.shape[-1] // 2]
        for grids, example in zip(members, x, strict=True):
            grids[0]["from_below"][..., 0] = example
        logits, errors = scored([sweep(grids, False) for grids in members], y)
        for grids, error, label in zip(members, errors, y, strict=True):
            grids[-1]["from_above"][:, 0] = error
            grids[-1]["from_above"][:, 1] = label * options.get("feed_label", False)
            if options.get("backward_pass"):
                sweep(grids, True)
                grids[-1]["from_above"][:] = 0
        yield logits


def meta_rnn(weights, memory, xs, ys, slow_size, **options):
    h, c = np.zeros((2, xs.shape[1], slow_size))
    errors = labels = np.zeros_like(ys[0])
    for x, y in zip(xs, ys, strict=True):
        for b, _ in itertools.product(range(len(x)), range(2)):
            features = convolved(weights["stem"], x[b])
            h[b], c[b] = lstm(affine(weights["gates"], features, errors[b], labels[b], h[b]), c[b])
        (logits, errors), labels = scored([affine(weights["output"], row) for row in h], y), y
        yield logits


def hebbian(weights, memory, xs, ys, use_oja=False, **options):
    def out(v):
        return affine(weights["layer"], v) + v @ (weights["plasticity"] * fast)

    def updated(v):
        p = softmax(out(v))
        if use_oja:
            return fast + eta * p * (v[:, None] - p * fast)
        return (1 - eta) * fast + eta * np.outer(v, p)

    fast, eta = np.zeros_like(weights["plasticity"]), expit(weights["rate_logit"])
    for x, y in zip(xs, ys, strict=True):
        x = [convolved(weights["stem"], example) for example in x]
        logits, errors = scored([out(np.append(row, np.zeros(2 * y.shape[1]))) for row in x], y)
        fast = np.mean([updated(v) for v in np.hstack([x, errors, y])], axis=0)
        yield logits


def two_layer_sgd(weights, memory, xs, ys, learning_rate, **options):
    _, [first], last = memory[0]
    parameters = first["kernel"], first["bias"], last["kernel"], last["bias"]
    for x, y in zip(xs.reshape(*xs.shape[:2], -1), ys, strict=True):
        w1, b1, w2, b2 = parameters
        hidden = np.tanh(x @ w1 + b1)
        outputs = hidden @ w2 + b2
        errors = (softmax(outputs, axis=1) - y) / len(y)
        back = errors @ w2.T * (1 - hidden**2)
        gradients = x.T @ back, back.sum(0), hidden.T @ errors, errors.sum(0)
        parameters = [p - learning_rate * g for p, g in zip(parameters, gradients, strict=True)]
        yield scored(outputs, y)[0]


def fwp(weights, memory, xs, ys, fast_size, normalize=True):
    fast, logits, errors, labels = memory[0], *np.zeros((3, *ys[0].shape))
    for x, y in zip(xs, ys, strict=True):
        written, queries = 0, []
        for b in range(len(x)):
            program = affine(weights["programmer"], x[b].ravel(), logits[b], errors[b], labels[b])
            k, v, q, beta = np.split(program, np.cumsum([fast_size, y.shape[1], fast_size]))
            if normalize:
                k, q = (vector / np.sqrt(vector @ vector + 1e-6) for vector in (k, q))
            written += np.outer(k, expit(beta) * (v - k @ fast))
            queries.append(q)
        fast = fast + written
        (logits, errors), labels = scored(np.array(queries) @ fast, y), y
        yield logits


def fw_memory(weights, memory, xs, ys, slow_size, memory_size):
    h, c = np.zeros((2, slow_size))
    fast, errors, labels = np.zeros((memory_size, memory_size**2)), *np.zeros((2, *ys[0].shape))
    for x, y in zip(xs, ys, strict=True):
        h, c = lstm(affine(weights["gates"], x.ravel(), errors[0], labels[0], h), c)
        *write, beta = affine(weights["write"], h)
        k1, k2, v = np.tanh(write).reshape(3, -1)
        fast = fast + expit(beta) * np.outer(v - fast @ np.kron(k1, k2), np.kron(k1, k2))
        fast = fast / max(1, np.linalg.norm(fast))
        read = normalized(fast @ np.kron(*np.tanh(affine(weights["query"], h)).reshape(2, -1)))
        outputs = affine(weights["output"], h + affine(weights["read"], read))
        (logits, errors), labels = scored([outputs], y), y
        yield logits
