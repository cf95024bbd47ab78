"""The DCT against SciPy, flattening against NumPy's SVD, and bodies and `combine` against docs/updates.md.

The functions before the tests are a second implementation of that page, so it must stay complete and true.
"""

import math
import subprocess

import numpy as np
import pytest
import scipy.fft

LR, EVERY, ROUND_TOKENS, UNIT, FULL = 1e-3, 100, 12800, 2.0**-20, 2**20
GAINS = {"default": 1 / (1 - 0.7), "thrifty": 1 / (1 - 0.6), "demo": 0.7}


def bands_of(rows, columns):
    """Each band as its tiles, and each tile as the flat indices of its parameters."""
    matrix = np.arange(rows * columns).reshape(rows, columns)
    height = 64 * max(1, 1024 // columns)
    parts = [matrix[top : top + height] for top in range(0, rows, height)]
    bands = [[p[y : y + 64, x : x + 64] for y in range(0, len(p), 64) for x in range(0, columns, 64)] for p in parts]
    vector = matrix.size + np.arange(columns)
    return [*bands, [vector[x : x + 4096] for x in range(0, columns, 4096)]]


class Bits:
    def __init__(self, data):
        self.bits, self.at = "".join(f"{byte:08b}"[::-1] for byte in data), 0

    def take(self, width):
        self.at += width
        return int(self.bits[self.at - width : self.at][::-1] or "0", 2)

    def unary(self):
        start, self.at = self.at, self.bits.index("1", self.at) + 1
        return self.at - start - 1

    def align(self):
        self.at += -self.at % 8


def read_layer(stream, size):
    """Maps positions to values."""
    layer, count = {}, stream.take(13)
    if count:
        bits, low = stream.take(5) + 1, stream.take(32)
        step = stream.take(32) if bits > 1 else 0
        rice = next(r for r in range(13) if 25 * count << r > 6 * (2 * size - count))
        fields = [(stream.take(rice), stream.take(1), stream.take(bits - 1)) for _ in range(count)]
        stream.align()
        position = -1
        for remainder, sign, level in fields:
            position += 1 + remainder + (stream.unary() << rice if count < size else 0)
            layer[position] = ((low + step * level) * (-1) ** sign + 2**31) % 2**32 - 2**31
    stream.align()
    return layer


def read_body(body, bands):
    """Indexed by band, tile and layer."""
    ends = np.frombuffer(body[-8 * len(bands) :], "<u8").tolist()
    assert body[0] == 1
    streams = [Bits(body[start:end]) for start, end in zip([1, *ends], ends, strict=False)]
    return [[[read_layer(s, t.size) for _ in range(2)] for t in band] for s, band in zip(streams, bands, strict=True)]


def noise_among(updates, tokens):
    count = len(updates[0])
    samples = min(count, 16) if len(updates) > 2 else 0
    votes, variances = np.zeros(len(updates), int), np.zeros(len(updates), int)
    for sample in range(samples):
        signs = np.zeros((len(updates), 4096), int)
        for row, update in zip(signs, updates, strict=True):
            layer = update[(2 * sample + 1) * count // (2 * samples)][0][1]
            row[list(layer)] = np.sign(list(layer.values()))
        each = signs * (signs.sum(0) - signs)
        votes, variances = votes + each.sum(1), variances + (each**2).sum(1)
    clear = sum(t for t, v, s in zip(tokens, votes, variances, strict=True) if v * v > 144 * s)
    return (2 * clear > sum(tokens)) & (votes**2 <= 16 * variances) & (2 * np.array(tokens) >= max(tokens))


def weights_of(updates, stated, params, gain):
    tokens = [min(count, ROUND_TOKENS) for count in stated]
    norms = [math.isqrt(sum(v * v for b in u for t in b for layer in t for v in layer.values())) for u in updates]
    voters = [(norm, count) for norm, count in zip(norms, tokens, strict=True) if norm]
    total = sum(count for _, count in voters)
    median = min(norm for norm, _ in voters if 2 * sum(c for n, c in voters if n <= norm) >= total)
    limit = min(4 * median, 4 * math.ceil(LR / UNIT * EVERY * gain) * math.isqrt(params))
    weights = [count * FULL // max(tokens) for count in tokens]
    weights = [w if n <= limit else w * limit // n * limit // n for w, n in zip(weights, norms, strict=True)]
    return [0 if noise else w for w, noise in zip(weights, noise_among(updates, tokens), strict=True)]


def combine(updates, weights, bands, over_carriers):
    shares = weights if over_carriers else [(w << 30) // max(sum(weights), FULL) for w in weights]
    for b, band in enumerate(bands):
        for t, tile in enumerate(band):
            sums, carried = np.zeros(tile.size, np.int64), np.zeros(tile.size, np.int64)
            for update, share in zip(updates, shares, strict=True):
                for layer in update[b][t]:
                    sums[list(layer)] += share * np.array(list(layer.values()), np.int64)
                    carried[list(layer)] += share
            yield np.sign(sums) * (abs(sums) // np.maximum(carried, FULL)) if over_carriers else (sums + 2**29) >> 30


@pytest.fixture
def probe(build, tmp_path):
    def run(preset, shape, values, tokens):
        for index, array in enumerate(values):
            array.astype(np.float32).tofile(tmp_path / f"values-{index}")
        words = [str(word) for word in (build / "tests/peers/codec_probe", preset, *shape, *tokens)]
        subprocess.run(words, cwd=tmp_path, check=True)
        return tmp_path

    return run


@pytest.mark.parametrize("shape", [(128, 64), (113, 81), (2, 4097), (1090, 3), (70, 176)])
def test_the_dct_is_scipys_in_both_directions(probe, shape):
    values = 0.01 * np.random.default_rng(0).normal(size=(shape[0] + 1) * shape[1])
    folder = probe("demo", shape, [values], [ROUND_TOKENS])
    ledger, weights = np.fromfile(folder / "ledger", np.int32) * UNIT, np.fromfile(folder / "weights", np.float32)
    for tile in (tile for band in bands_of(*shape) for tile in band):
        sent, ledger = ledger[: tile.size].reshape(tile.shape[::-1]).T, ledger[tile.size :]
        exact = scipy.fft.dctn(values[tile], norm="ortho") if tile.ndim == 2 else values[tile]
        kept = abs(exact) >= np.sort(abs(exact), None)[-math.ceil(tile.size / 128) if tile.ndim == 2 else 0]
        np.testing.assert_allclose(sent, exact * kept, rtol=0, atol=0.6 * UNIT)
        inverse = scipy.fft.idctn(sent, norm="ortho") if tile.ndim == 2 else sent
        np.testing.assert_allclose(-weights[tile], inverse, rtol=0, atol=1e-8)


@pytest.mark.parametrize("shape", [(64, 300), (300, 70), (17, 1024)])
@pytest.mark.parametrize("dominance", [0.3, 30])
def test_the_filters_are_the_stated_functions_of_the_singular_values(probe, shape, dominance):
    random = np.random.default_rng(1)
    matrix = 1e-4 * (random.normal(size=shape) + dominance * random.normal(size=shape[1]))
    move = random.normal(size=shape)
    folder = probe("default", shape, [np.append(one, np.zeros(shape[1])) for one in (matrix, move)], [ROUND_TOKENS] * 2)
    left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    flat = singular / (1 + 2 * singular**2 / np.mean(singular**2))
    wanted = left * flat * min(4.25, np.linalg.norm(singular) / np.linalg.norm(flat)) @ right
    assert np.linalg.norm(np.fromfile(folder / "flat", np.float32) - wanted.ravel()) < 1e-3 * np.linalg.norm(wanted)
    passed = 1 / (1 + singular**2 / (4 * np.mean(singular**2)))
    weak = move @ right.T * passed @ right if shape[0] > shape[1] else left * passed @ left.T @ move
    np.testing.assert_allclose(np.fromfile(folder / "weak", np.float32), weak.ravel(), atol=1e-3)


@pytest.mark.parametrize("preset", GAINS)
@pytest.mark.parametrize("scale", [0.01, 3], ids=["usual", "past the ceiling"])
def test_the_manual_gives_the_same_ledger(probe, preset, scale):
    shape, tokens = (200, 600), [ROUND_TOKENS, 2**63, 11111, 3000, ROUND_TOKENS, 5000, 9]
    params, bands = (shape[0] + 1) * shape[1], bands_of(*shape)
    random = np.random.default_rng(2)
    common = random.normal(size=params) + 3 * np.tile(random.normal(size=shape[1]), shape[0] + 1)
    parts = [(1, 1), (1, 1), (1, 1), (0.3, 0.5), (0, 3), (20, 20), (0, 0)]
    values = [scale * (shared * common + own * random.normal(size=params)) for shared, own in parts]
    folder = probe(preset, shape, values, tokens)
    updates = [read_body((folder / f"body-{i}").read_bytes(), bands) for i in range(len(tokens))]
    weights = weights_of(updates, tokens, params, GAINS[preset])
    assert weights[4] == 0 or preset != "default"
    wanted = np.concatenate(list(combine(updates, weights, bands, over_carriers=preset == "demo")))
    assert np.count_nonzero(wanted) > params / 200
    np.testing.assert_array_equal(np.fromfile(folder / "ledger", np.int32), wanted)
