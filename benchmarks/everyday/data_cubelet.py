"""The programs of `data`, in Cubelet."""

import math

import numpy as np

import cubelet as cb
from benchmarks.workloads.program import Program, kernel


@kernel
def multiply_rows(starts, columns, values, x, out):
    row = cb.ABSOLUTE_POS
    total = 0.0
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    out[row] = total


def csr_product(starts, columns, values, x):
    out = np.empty(len(starts) - 1, x.dtype)
    return Program(out, (multiply_rows.forall(len(out)), starts, columns, values, x, out))


@kernel
def descend(alpha, p, q, x, r):
    i = cb.ABSOLUTE_POS
    x[i] += alpha * p[i]
    r[i] -= alpha * q[i]


@kernel
def turn(beta, r, p):
    i = cb.ABSOLUTE_POS
    p[i] = r[i] + beta * p[i]


def dot(a, b):
    return cb.sum(cb.map(lambda u, v: u * v, a, b))


def solve(starts, columns, values, b, steps, x, r, p, q):
    x[:], r[:], p[:] = 0, b, b
    before = dot(r, r)
    for _ in range(steps):
        multiply_rows.forall(len(b))(starts, columns, values, p, q)
        descend.forall(len(b))(before / dot(p, q), p, q, x, r)
        after = dot(r, r)
        turn.forall(len(b))(after / before, r, p)
        before = after


def conjugate_gradients(starts, columns, values, b, steps):
    x, r, p, q = np.empty((4, len(b)))
    return Program(x, (solve, starts, columns, values, b, steps, x, r, p, q))


@kernel
def nearest_centre(points, centres, labels):
    i = cb.ABSOLUTE_POS
    best, least = 0, math.inf
    for k in range(len(centres)):
        distance = 0.0
        for d in range(points.shape[1]):
            distance += (points[i, d] - centres[k, d]) ** 2
        if distance < least:
            best, least = k, distance
    labels[i] = best


def kmeans_assign(points, centres):
    labels = np.empty(len(points), np.int32)
    return Program(labels, (nearest_centre.forall(len(points)), points, centres, labels))


@kernel
def add_to_centres(points, labels, sums, counts):
    i = cb.ABSOLUTE_POS
    k = labels[i]
    for d in range(points.shape[1]):
        cb.atomic_add(sums, (k, d), points[i, d])
    cb.atomic_add(counts, k, 1)


def kmeans_update(points, labels, clusters):
    sums, counts = np.empty((clusters, points.shape[1]), np.float32), np.empty(clusters, np.int32)
    return Program(
        sums,
        (sums.fill, 0),
        (counts.fill, 0),
        (add_to_centres.forall(len(points)), points, labels, sums, counts),
        (np.divide, sums, counts[:, None], sums),
    )


@kernel
def filter_channels(x, b, a, y):
    channel = cb.ABSOLUTE_POS
    b0, b1, b2, a1, a2 = b[0], b[1], b[2], a[1], a[2]
    z1, z2 = 0.0, 0.0
    for t in range(x.shape[1]):
        sample = x[channel, t]
        out = b0 * sample + z1
        z1 = b1 * sample - a1 * out + z2
        z2 = b2 * sample - a2 * out
        y[channel, t] = out


def biquad(x, b, a):
    y = np.empty_like(x)
    return Program(y, (filter_channels.forall(len(x)), x, b, a, y))


@kernel
def warp(a, b, cost):
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + best


def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    return Program(cost[1:, 1:], (warp.forall(1), a, b, cost))


@kernel
def add_to_groups(keys, values, sums, counts):
    i = cb.ABSOLUTE_POS
    sums[keys[i]] += values[i]
    counts[keys[i]] += 1


@kernel
def divide_groups(sums, counts):
    group = cb.ABSOLUTE_POS
    sums[group] /= max(counts[group], 1)


def group_mean(keys, values, groups):
    sums, counts = np.empty(groups), np.empty(groups, np.int64)
    return Program(
        sums,
        (sums.fill, 0),
        (counts.fill, 0),
        (add_to_groups.forall(len(keys)), keys, values, sums, counts),
        (divide_groups.forall(groups), sums, counts),
    )


@kernel
def roll_down(x, window, out):
    column = cb.ABSOLUTE_POS
    total = 0.0
    for t in range(x.shape[0]):
        total += x[t, column]
        if t >= window:
            total -= x[t - window, column]
        out[t, column] = total / min(t + 1, window)


@kernel
def roll_along(x, window, out):
    row = cb.ABSOLUTE_POS
    total = 0.0
    for t in range(x.shape[1]):
        total += x[row, t]
        if t >= window:
            total -= x[row, t - window]
        out[row, t] = total / min(t + 1, window)


def rolling_mean(x, window, axis):
    out = np.empty_like(x)
    roll = roll_along if axis else roll_down
    return Program(out, (roll.forall(x.shape[1 - axis]), x, window, out))


@kernel
def describe_rows(x, out):
    row = cb.ABSOLUTE_POS
    total, count = 0.0, 0
    for value in x[row]:
        if not math.isnan(value):
            total += value
            count += 1
    mean, squares = total / count, 0.0
    for value in x[row]:
        if not math.isnan(value):
            squares += (value - mean) ** 2
    out[row, 0], out[row, 1] = mean, math.sqrt(squares / count)


def nan_statistics(x):
    out = np.empty((len(x), 2))
    return Program(out, (describe_rows.forall(len(x)), x, out))


@kernel
def predict(x, left, right, feature, threshold, value, out):
    i = cb.ABSOLUTE_POS
    total = 0.0
    for tree in range(len(left)):
        node = 0
        while left[tree, node] != -1:
            if x[i, feature[tree, node]] <= threshold[tree, node]:
                node = left[tree, node]
            else:
                node = right[tree, node]
        total += value[tree, node]
    out[i] = total / len(left)


def decision_forest(x, *forest):
    out = np.empty(len(x), np.float32)
    return Program(out, (predict.forall(len(x)), x, *forest, out))


@kernel
def levenshtein(words, lengths, query, out):
    w = cb.ABSOLUTE_POS
    row = cb.local(cb.i32, 32)
    for j in range(lengths[w] + 1):
        row[j] = j
    for i in range(len(query)):
        diagonal, row[0] = row[0], i + 1
        for j in range(lengths[w]):
            replaced = diagonal + (1 if words[w, j] != query[i] else 0)
            diagonal = row[j + 1]
            row[j + 1] = min(replaced, diagonal + 1, row[j] + 1)
    out[w] = row[lengths[w]]


def edit_distance(words, lengths, query):
    out = np.empty(len(words), np.int32)
    return Program(out, (levenshtein.forall(len(words)), words, lengths, query, out))


@kernel
def american_put(spot, strike, up, p, discount, steps: cb.Comptime[int], out):
    i = cb.ABSOLUTE_POS
    price, value = cb.local(cb.f64, steps + 1), cb.local(cb.f64, steps + 1)
    for j in range(steps + 1):
        price[j] = spot[i] * up ** (2.0 * j - steps)
        value[j] = max(strike[i] - price[j], 0.0)
    for step in range(steps, 0, -1):
        for j in range(step):
            price[j] *= up
            held = discount * (p * value[j + 1] + (1 - p) * value[j])
            value[j] = max(held, strike[i] - price[j])
    out[i] = value[0]


def binomial_tree(spot, *terms):
    out = np.empty_like(spot)
    return Program(out, (american_put.forall(len(spot)), spot, *terms, out))


@kernel
def great_circles(latitude, longitude, out):
    i, j = cb.grid_index()
    across = math.sin((longitude[i] - longitude[j]) / 2) ** 2
    h = math.sin((latitude[i] - latitude[j]) / 2) ** 2
    h += math.cos(latitude[i]) * math.cos(latitude[j]) * across
    out[i, j] = 12742 * math.asin(math.sqrt(h))


def haversine(latitude, longitude):
    out = np.empty((len(latitude), len(latitude)))
    return Program(out, (great_circles.forall(out.shape), latitude, longitude, out))


@kernel
def cast_rays(points, polygon, out):
    i = cb.ABSOLUTE_POS
    x, y, inside = points[i, 0], points[i, 1], False
    x0, y0 = polygon[-1, 0], polygon[-1, 1]
    for k in range(len(polygon)):
        x1, y1 = polygon[k, 0], polygon[k, 1]
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
            inside = not inside
        x0, y0 = x1, y1
    out[i] = inside


def point_in_polygon(points, polygon):
    out = np.empty(len(points), bool)
    return Program(out, (cast_rays.forall(len(points)), points, polygon, out))
