"""The programs of `data`, in Numba."""

import math

import numpy as np
from numba import prange

from benchmarks.workloads.jit import FINITE_OR_NOT, jit, parallel
from benchmarks.workloads.program import Program


@parallel
def multiply_rows(starts, columns, values, x, out):
    for row in prange(len(out)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        out[row] = total


def csr_product(starts, columns, values, x):
    out = np.empty(len(starts) - 1, x.dtype)
    return Program(out, (multiply_rows, starts, columns, values, x, out))


@parallel
def dot(a, b):
    total = 0.0
    for i in prange(len(a)):
        total += a[i] * b[i]
    return total


@parallel
def solve(starts, columns, values, b, steps, x, r, p, q):
    for i in prange(len(b)):
        x[i], r[i], p[i] = 0, b[i], b[i]
    before = dot(r, r)
    for _ in range(steps):
        multiply_rows(starts, columns, values, p, q)
        alpha = before / dot(p, q)
        for i in prange(len(b)):
            x[i] += alpha * p[i]
            r[i] -= alpha * q[i]
        after = dot(r, r)
        beta = after / before
        for i in prange(len(b)):
            p[i] = r[i] + beta * p[i]
        before = after


def conjugate_gradients(starts, columns, values, b, steps):
    x, r, p, q = np.empty((4, len(b)))
    return Program(x, (solve, starts, columns, values, b, steps, x, r, p, q))


@parallel
def nearest_centre(points, centres, labels):
    for i in prange(len(points)):
        best, least = 0, np.float32(1e30)
        for k in range(len(centres)):
            distance = np.float32(0)
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[k, d]) ** 2
            if distance < least:
                best, least = k, distance
        labels[i] = best


def kmeans_assign(points, centres):
    labels = np.empty(len(points), np.int32)
    return Program(labels, (nearest_centre, points, centres, labels))


@jit
def add_to_centres(points, labels, sums, counts):
    for i in range(len(points)):
        k = labels[i]
        for d in range(points.shape[1]):
            sums[k, d] += points[i, d]
        counts[k] += 1


def kmeans_update(points, labels, clusters):
    sums, counts = np.empty((clusters, points.shape[1]), np.float32), np.empty(clusters, np.int32)
    return Program(
        sums,
        (sums.fill, 0),
        (counts.fill, 0),
        (add_to_centres, points, labels, sums, counts),
        (np.divide, sums, counts[:, None], sums),
    )


@parallel
def filter_channels(x, b, a, y):
    b0, b1, b2, a1, a2 = b[0], b[1], b[2], a[1], a[2]
    for channel in prange(len(x)):
        z1, z2 = 0.0, 0.0
        for t in range(x.shape[1]):
            sample = x[channel, t]
            out = b0 * sample + z1
            z1 = b1 * sample - a1 * out + z2
            z2 = b2 * sample - a2 * out
            y[channel, t] = out


def biquad(x, b, a):
    y = np.empty_like(x)
    return Program(y, (filter_channels, x, b, a, y))


@jit(fastmath=FINITE_OR_NOT)
def warp(a, b, cost):
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + best


def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    return Program(cost[1:, 1:], (warp, a, b, cost))


@jit
def average_groups(keys, values, sums, counts):
    for i in range(len(keys)):
        sums[keys[i]] += values[i]
        counts[keys[i]] += 1
    for group in range(len(sums)):
        sums[group] /= max(counts[group], 1)


def group_mean(keys, values, groups):
    sums, counts = np.empty(groups), np.empty(groups, np.int64)
    return Program(
        sums, (sums.fill, 0), (counts.fill, 0), (average_groups, keys, values, sums, counts)
    )


@parallel
def roll_down(x, window, out):
    """Each thread takes a band of columns, so that its inner loop follows memory."""
    band = 256
    for number in prange((x.shape[1] + band - 1) // band):
        first = number * band
        source, means = x[:, first : first + band], out[:, first : first + band]
        totals = np.zeros(source.shape[1])
        for t in range(x.shape[0]):
            for column in range(len(totals)):
                totals[column] += source[t, column]
                if t >= window:
                    totals[column] -= source[t - window, column]
                means[t, column] = totals[column] / min(t + 1, window)


@parallel
def roll_along(x, window, out):
    for row in prange(x.shape[0]):
        total = 0.0
        for t in range(x.shape[1]):
            total += x[row, t]
            if t >= window:
                total -= x[row, t - window]
            out[row, t] = total / min(t + 1, window)


def rolling_mean(x, window, axis):
    out = np.empty_like(x)
    return Program(out, (roll_along if axis else roll_down, x, window, out))


@parallel(fastmath=FINITE_OR_NOT)
def describe_rows(x, out):
    for row in prange(len(x)):
        total, count = 0.0, 0
        for t in range(x.shape[1]):
            if not math.isnan(x[row, t]):
                total += x[row, t]
                count += 1
        mean, squares = total / count, 0.0
        for t in range(x.shape[1]):
            if not math.isnan(x[row, t]):
                squares += (x[row, t] - mean) ** 2
        out[row, 0], out[row, 1] = mean, math.sqrt(squares / count)


def nan_statistics(x):
    out = np.empty((len(x), 2))
    return Program(out, (describe_rows, x, out))


@parallel
def predict(x, left, right, feature, threshold, value, out):
    for i in prange(len(x)):
        total = np.float32(0)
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
    return Program(out, (predict, x, *forest, out))


@parallel
def levenshtein(words, lengths, query, out):
    for w in prange(len(words)):
        row = np.empty(32, np.int32)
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
    return Program(out, (levenshtein, words, lengths, query, out))


@parallel
def american_put(spot, strike, up, p, discount, steps, out):
    for i in prange(len(spot)):
        price, value = np.empty(steps + 1), np.empty(steps + 1)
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
    return Program(out, (american_put, spot, *terms, out))


@parallel
def great_circles(latitude, longitude, out):
    for i in prange(len(latitude)):
        for j in range(len(latitude)):
            across = math.sin((longitude[i] - longitude[j]) / 2) ** 2
            h = math.sin((latitude[i] - latitude[j]) / 2) ** 2
            h += math.cos(latitude[i]) * math.cos(latitude[j]) * across
            out[i, j] = 12742 * math.asin(math.sqrt(h))


def haversine(latitude, longitude):
    out = np.empty((len(latitude), len(latitude)))
    return Program(out, (great_circles, latitude, longitude, out))


@parallel
def cast_rays(points, polygon, out):
    for i in prange(len(points)):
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
    return Program(out, (cast_rays, points, polygon, out))
